package interp

import (
	"testing"
	"unsafe"

	"github.com/ktrace/ktrace/bpf/cctest"
)

func TestLayoutsAgreeWithC(t *testing.T) {
	values := cctest.Values{
		"KT_INTERP_RECORD": RecordType, "KT_INTERP_BUILDS": MaxBuilds,
		cctest.Offset("kt_interp_shared", "hints"): uint64(unsafe.Offsetof(shared{}.hints)), cctest.Offset("kt_interp_shared", "memos"): uint64(unsafe.Sizeof(shared{})),
	}
	cctest.Struct[Description](values, "kt_interp_build", "code_start", "code_end", "file_size", "runtime", "layout")
	cctest.Agree(t, values, "stack_mixed.h")
}
