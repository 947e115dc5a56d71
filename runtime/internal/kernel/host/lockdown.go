package host

import (
	"errors"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/features"

	"github.com/ktrace/ktrace/internal/system/machine"
)

// CheckLockdown fails in lockdown=confidentiality, which takes away the helpers that read the kernel's memory.
// securityfs would tell too, but is often not mounted.
func CheckLockdown() error {
	// Not bpf_probe_read_kernel: where that is missing the loader puts this in its place, and misreads the answer.
	if errors.Is(features.HaveProgramHelper(ebpf.Kprobe, asm.FnProbeRead), ebpf.ErrNotSupported) {
		return machine.ErrLockdown
	}
	return nil
}
