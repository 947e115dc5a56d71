package stack

import (
	"slices"
	"testing"

	"github.com/ktrace/ktrace/runtime/event"
)

func TestTrimProbe(t *testing.T) {
	const program = "bpf_prog_0123456789abcdef_kt_fexit_1"
	jump := func(from, to string, offset uint64) event.Branch {
		return event.Branch{From: event.Frame{Symbol: from}, To: event.Frame{Symbol: to, Offset: offset}}
	}
	own := []event.Branch{
		jump(program, "intel_pmu_snapshot_branch_stack", 0),
		jump("bpf_probe_read_kernel", program, 70),
		jump("copy_from_kernel_nofault", "bpf_probe_read_kernel", 30),
		jump(program, "bpf_probe_read_kernel", 0),
		jump("bpf_trampoline_1", program, 0),
		jump("migrate_disable", "__bpf_prog_enter_recur", 20),
		jump("vfs_open", "bpf_trampoline_1", 50),
	}
	// The function's entry was probed too, and that is part of its history.
	wanted := []event.Branch{
		jump("do_dentry_open", "vfs_open", 40),
		jump("bpf_trampoline_1", "vfs_open", 5),
		jump("bpf_trampoline_1", program, 0),
	}
	if got := trimProbe(slices.Concat(own, wanted)); !slices.Equal(got, wanted) {
		t.Errorf("got %v", got)
	}
	if got := trimProbe(own); len(got) != 0 {
		t.Errorf("the probe's own branches left %v", got)
	}
}
