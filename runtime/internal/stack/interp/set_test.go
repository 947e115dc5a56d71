package interp

import (
	"testing"
	"unsafe"

	"github.com/ktrace/ktrace/bpf/cctest"
	"github.com/ktrace/ktrace/bpf/object"
)

func TestLayoutsAgreeWithC(t *testing.T) {
	values := cctest.Values{
		"KT_INTERP_RECORD": recordType, "KT_PARTS": MaxParts, "KT_PIECE": pieceSize, "KT_MAX_PART": MaxTable, "KT_FUNCTION_ID_BITS": idBits,
		"KT_BUILD_BIT": buildBit, "KT_JIT_WORD": object.StackJIT, "KT_POSITION_BITS": PositionBits, "1ULL << KT_LATE_BIT": object.StackLate,
		"KT_INTERP_BUILDS":                         MaxBuilds,
		cctest.Offset("kt_interp_shared", "hints"): uint64(unsafe.Offsetof(shared{}.hints)), cctest.Offset("kt_interp_shared", "memos"): uint64(unsafe.Sizeof(shared{})),
	}
	cctest.Struct[Description](values, "kt_interp_build", "code_start", "code_end", "file_size", "runtime", "layout")
	cctest.Struct[functionRecord](values, "kt_function", "type", "pid", "found", "id", "address", "number", "kind", "unread", "failed", "parts")
	cctest.Struct[partRecord](values, "kt_part", "address", "size", "width")
	cctest.Agree(t, values, "stack_mixed.h")
}

func TestTwoFunctionsWithOneDigestGetNoName(t *testing.T) {
	var functions Functions
	named := func(name string) Function { return Function{Parts: [MaxParts]Part{{name, 1}}} }
	functions.Add(1, named("same"))
	functions.Add(1, named("same"))
	functions.Add(3, named("one"))
	functions.Add(3, named("other"))
	lookup := functions.Lookup(func() { functions.Add(5, named("late")) })
	if lookup(1) != named("same") || lookup(3) != (Function{}) || lookup(5) != named("late") {
		t.Error(lookup(1), lookup(3), lookup(5))
	}
}

func TestALaterReadingMustAgreeWithTheProbe(t *testing.T) {
	seen := Function{Number: 7, Parts: [MaxParts]Part{{"name", 1}}}
	whole := Function{Number: 7, Parts: [MaxParts]Part{{"name", 1}, {"file", 1}}}
	other := Function{Number: 7, Parts: [MaxParts]Part{{"successor", 1}, {"file", 1}}}
	if complete(seen, whole) != whole || complete(seen, other) != seen || complete(seen, Function{}) != seen {
		t.Error(complete(seen, whole), complete(seen, other), complete(seen, Function{}))
	}
}
