package trace

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// lastAllowedCPU returns the highest CPU that this process may run on, or -1.
func lastAllowedCPU() int {
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil {
		return -1
	}
	cpu := -1
	for left := allowed.Count(); left > 0; {
		if cpu++; allowed.IsSet(cpu) {
			left--
		}
	}
	return cpu
}

// onCPU calls run on that CPU if the system allows, and else wherever it is.
func onCPU(cpu int, run func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed, only unix.CPUSet
	if cpu < 0 || unix.SchedGetaffinity(0, &allowed) != nil {
		return run()
	}
	only.Set(cpu)
	if unix.SchedSetaffinity(0, &only) == nil {
		defer unix.SchedSetaffinity(0, &allowed) //nolint:errcheck // the thread had this set a moment ago
	}
	return run()
}
