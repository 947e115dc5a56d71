package maps

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/runtime/event"
)

// newEntries returns room for so many entries. A large one starts the garbage collector, which reads
// each new page before it is written, so that it faults twice. One system call gets them all for less.
func newEntries(count int) []event.Entry {
	const large = 1 << 20
	entries := make([]event.Entry, 0, count)
	if size := count * int(unsafe.Sizeof(event.Entry{})); size >= large {
		memory := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(entries))), size)
		_ = unix.Madvise(memory, unix.MADV_POPULATE_WRITE) // which changes no byte
	}
	return entries
}
