package host

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/features"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/system/machine"
)

// needed lists the newest helpers that the support code calls.
var needed = []struct {
	helper        asm.BuiltinFunc
	name, version string
}{
	{asm.FnGetCurrentTaskBtf, "bpf_get_current_task_btf", "5.11"},
	{asm.FnForEachMapElem, "bpf_for_each_map_elem", "5.13"},
	{asm.FnGetAttachCookie, "bpf_get_attach_cookie", "5.15"},
	{asm.FnTaskPtRegs, "bpf_task_pt_regs", "5.15"},
	{asm.FnFindVma, "bpf_find_vma", "5.17"},
	{asm.FnLoop, "bpf_loop", "5.17"},
}

// CheckKernel says what this kernel is too old for, if anything. An older one is asked, since vendors add helpers to theirs.
func CheckKernel() error {
	if machine.IsFrom(5, 17) {
		return nil
	}
	// Before 5.11 maps count against this; if it stays, creating them says so. Importing ebpf/rlimit would make a map at every start.
	_ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY})
	var missing []string
	for _, n := range needed {
		if errors.Is(features.HaveProgramHelper(ebpf.Kprobe, n.helper), ebpf.ErrNotSupported) {
			missing = append(missing, fmt.Sprintf("%s (Linux %s)", n.name, n.version))
		}
	}
	if missing == nil {
		return nil
	}
	return fmt.Errorf("this kernel is too old: ktrace needs Linux 5.17, or its BPF helpers, and this one lacks %s", strings.Join(missing, ", "))
}
