package proc

import (
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Now reads the clock that records are stamped with: the kernel's boot time, in nanoseconds.
func Now() uint64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // fails only for an unknown clock
	return uint64(now.Nano() - namespaceOffset())
}

// namespaceOffset is how far a time namespace moves this process's boot time. BPF programs do not see it.
var namespaceOffset = sync.OnceValue(func() int64 {
	offsets, _ := os.ReadFile("/proc/self/timens_offsets") // absent without time namespaces
	_, line, _ := strings.Cut(string(offsets), "boottime")
	var seconds, nanoseconds int64
	_, _ = fmt.Sscan(line, &seconds, &nanoseconds)
	return seconds*1e9 + nanoseconds
})
