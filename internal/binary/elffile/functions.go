package elffile

import (
	"bytes"
	"debug/elf"
	"sort"
)

// unwindIndex is the table of .eh_frame_hdr, which lists even the functions without a name.
type unwindIndex struct {
	entries []byte
	base    uint64
}

func (f *File) readUnwindIndex() unwindIndex {
	// Every linker writes a count of 4 bytes, and then pairs of 4-byte offsets from the section.
	const headerSize = 12
	table := f.headers.content(".eh_frame_hdr", maxTable)
	if len(table) <= headerSize || !bytes.HasPrefix(table, []byte{1, 0x1b, 3, 0x3b}) {
		return unwindIndex{}
	}
	f.hold(len(table))
	return unwindIndex{table[headerSize:], f.headers.section(".eh_frame_hdr").Addr}
}

// UnnamedFunction returns the function that holds an address by the unwind table. It is taken to reach to the next one.
func (f *File) UnnamedFunction(address uint64) (Symbol, bool) {
	index := f.unwindIndex()
	count := len(index.entries) / 8
	start := func(i int) uint64 { return index.base + uint64(int32(le.Uint32(index.entries[8*i:]))) }
	next := sort.Search(count, func(i int) bool { return start(i) > address })
	if next == 0 {
		return Symbol{}, false
	}
	function := Symbol{Start: start(next - 1), Size: longestFunction, Type: elf.STT_FUNC}
	if next < count {
		function.Size = start(next) - function.Start
	}
	return function, true
}

// Function returns the extent of the function that holds an address, even if it has no name.
func (f *File) Function(address uint64) (Symbol, bool) {
	if symbol, ok := f.Symbol(address); ok {
		return symbol, true
	}
	return f.UnnamedFunction(address)
}
