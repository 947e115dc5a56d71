package capture

import (
	"github.com/ktrace/ktrace/btf/wire"
)

func read(offset uint32, size int) wire.Op {
	return wire.Op{Code: wire.OpIndirect, Other: int32(offset), Size: uint32(min(size, wire.MaxRead))}
}

func load(offset uint32) wire.Op { return wire.Op{Code: wire.OpLoad, Other: int32(offset)} }

func count(offset uint32, width int) wire.Op {
	return wire.Op{Code: wire.OpCount, Other: int32(offset), Width: uint8(width)}
}

func when(code wire.OpCode, value uint64) wire.Op {
	return wire.Op{Code: code, Size: uint32(value), Other: int32(value >> 32)}
}
