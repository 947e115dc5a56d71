package decode

import (
	"testing"

	"github.com/ktrace/ktrace/bpf/cctest"
)

func TestLayoutsAgreeWithC(t *testing.T) {
	chunk := func(member string) string { return cctest.Offset("kt_chunk", member) }
	byteOf := func(header uint64) (offset uint64) {
		for ; header > 1; header >>= 8 {
			offset++
		}
		return offset
	}
	values := cctest.Values{
		"KT_CAPTURE_READ": maxRead, "KT_CAPTURE_SLOTS": maxSlots, "KT_CAPTURE_MAGIC": trailerMagic,
		"KT_WHOLE": chunkWhole, "KT_FAULT": chunkFault, "KT_CUT": chunkCut, "KT_CHUNK_LAST": chunkLast,
		"sizeof(struct kt_chunk)": chunkHeader,
		chunk("from"):             byteOf(makeHeader(1, 0, 0, 0)), chunk("length"): byteOf(makeHeader(0, 1, 0, 0)),
		chunk("code"): byteOf(makeHeader(0, 0, 1, 0)), chunk("mark"): byteOf(makeHeader(0, 0, 0, 1)),
	}
	for name, code := range map[string]opCode{
		"END": opEnd, "JUMP": opJump, "READ": opRead, "STRING": opString, "COUNTED": opCounted, "ARGV": opArgv,
		"DATA_LOC": opDataLoc, "REL_LOC": opRelLoc, "PATH": opPath, "DENTRY": opDentry,
		"PEEK": opPeek, "ROOT": opRoot, "LOAD": opLoad, "COUNT": opCount, "MASK": opMask, "SKIP": opSkip, "SPAN": opSpan, "WHEN": opWhen, "UNLESS": opUnless,
		"TASK": opTask, "INDEX": opIndex,
	} {
		values["KT_OP_"+name] = uint64(code)
	}
	cctest.Struct[Op](values, "kt_capture_op", "code", "width", "parent", "slot", "offset", "size", "other")
	cctest.Struct[Origin](values, "kt_origin", "address", "inode", "device", "generation", "start", "end", "page", "size", "mark")
	cctest.Agree(t, values, "capture.h")
}
