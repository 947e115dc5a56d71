package decode

import (
	"testing"

	"github.com/ktrace/ktrace/bpf/cctest"
	"github.com/ktrace/ktrace/btf/wire"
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
		"KT_CAPTURE_READ": wire.MaxRead, "KT_CAPTURE_SLOTS": wire.MaxSlots, "KT_CAPTURE_MAGIC": trailerMagic,
		"KT_WHOLE": chunkWhole, "KT_FAULT": chunkFault, "KT_CUT": chunkCut, "KT_CHUNK_LAST": chunkLast,
		"sizeof(struct kt_chunk)": chunkHeader,
		chunk("from"):             byteOf(makeHeader(1, 0, 0, 0)), chunk("length"): byteOf(makeHeader(0, 1, 0, 0)),
		chunk("code"): byteOf(makeHeader(0, 0, 1, 0)), chunk("mark"): byteOf(makeHeader(0, 0, 0, 1)),
	}
	for name, code := range map[string]wire.OpCode{
		"END": wire.OpEnd, "JUMP": wire.OpJump, "READ": wire.OpRead, "STRING": wire.OpString, "COUNTED": wire.OpCounted, "ARGV": wire.OpArgv,
		"DATA_LOC": wire.OpDataLoc, "REL_LOC": wire.OpRelLoc, "PATH": wire.OpPath, "DENTRY": wire.OpDentry,
		"INDIRECT": wire.OpIndirect, "ROOT": wire.OpRoot, "LOAD": wire.OpLoad, "COUNT": wire.OpCount, "MASK": wire.OpMask, "SKIP": wire.OpSkip, "SPAN": wire.OpSpan, "WHEN": wire.OpWhen, "UNLESS": wire.OpUnless,
		"TASK": wire.OpTask, "INDEX": wire.OpIndex, "SET_WALK": wire.OpSetWalk, "WALK": wire.OpWalk,
	} {
		values["KT_OP_"+name] = uint64(code)
	}
	cctest.Struct[wire.Op](values, "kt_capture_op", "code", "width", "parent", "slot", "offset", "size", "other")
	cctest.Struct[Origin](values, "kt_origin", "address", "inode", "device", "generation", "start", "end", "page", "size", "mark")
	for name, kind := range map[string]wire.WalkKind{
		"LIST": wire.WalkList, "TREE": wire.WalkTree, "BTREE": wire.WalkBTree, "HASHBROWN": wire.WalkHashbrown, "SWISS": wire.WalkSwiss, "BUCKETS": wire.WalkBuckets,
	} {
		values["KT_WALK_"+name] = uint64(kind)
	}
	values["KT_WALK_ROOM"], values["KT_WALK_PART"] = wire.WalkRoom, wire.MaxWalkPart
	cctest.Struct[wire.Walk](values, "kt_walk_plan", "kind", "links", "key", "value", "most")
	cctest.Agree(t, values, "capture_walk.h", "capture.h")
}
