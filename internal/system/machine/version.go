package machine

import (
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// Uname describes the running kernel.
var Uname = sync.OnceValue(func() (name unix.Utsname) {
	_ = unix.Uname(&name) // it fails only for a bad address
	return name
})

// Version returns the three numbers of the kernel's release. One that is missing is 0.
func Version() (version [3]int) {
	release := Uname().Release
	_, _ = fmt.Sscanf(unix.ByteSliceToString(release[:]), "%d.%d.%d", &version[0], &version[1], &version[2])
	return version
}

// IsFrom reports whether the kernel has this version or a later one.
func IsFrom(major, minor int) bool {
	version := Version()
	return slices.Compare(version[:2], []int{major, minor}) >= 0
}
