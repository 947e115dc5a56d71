// Package host answers questions about ktrace's own process: its privileges, its namespaces, and whether the kernel will do.
package host

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// The kernel's fixed inode numbers for its first namespaces.
const (
	firstPIDNamespace  = 0xeffffffc
	firstUserNamespace = 0xeffffffd
)

// PIDNamespace returns the inode of this process's pid namespace, or 0 for the kernel's first.
func PIDNamespace() (uint64, error) {
	var stat unix.Stat_t
	if err := unix.Stat("/proc/self/ns/pid", &stat); err != nil {
		if unix.Access("/proc/self/ns", unix.F_OK) == nil {
			return 0, nil // a kernel without pid namespaces
		}
		return 0, fmt.Errorf("cannot tell which pid namespace this is (%w): mount a /proc that belongs to it", err)
	}
	if stat.Ino == firstPIDNamespace {
		return 0, nil
	}
	return stat.Ino, nil
}

// CheckPrivileges says why this process cannot trace, if it cannot.
func CheckPrivileges() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return fmt.Errorf("read this process's capabilities: %w", err)
	}
	has := func(capability int) bool { return sets[capability/32].Effective&(1<<(capability%32)) != 0 }
	switch able := has(unix.CAP_SYS_ADMIN) || has(unix.CAP_BPF) && has(unix.CAP_PERFMON); {
	case !able && unix.Geteuid() == 0:
		return errors.New("tracing needs the capabilities CAP_BPF and CAP_PERFMON, which this root user lacks: give a container --privileged")
	case !able:
		return errors.New("tracing needs root: run ktrace with sudo (or with the capabilities CAP_BPF, CAP_PERFMON and CAP_DAC_READ_SEARCH)")
	}
	var stat unix.Stat_t
	if unix.Stat("/proc/self/ns/user", &stat) == nil && stat.Ino != firstUserNamespace {
		return errors.New("tracing needs the machine's own root, and this is a user namespace: run ktrace outside it")
	}
	return nil
}
