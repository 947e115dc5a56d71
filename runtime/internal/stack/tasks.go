package stack

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/system/proc"
)

// processesIn lists the processes of a run that follows pid, or the whole system if that is 0.
func processesIn(pid int) []int {
	if pid == 0 {
		return proc.All()
	}
	pids := []int{pid}
	_ = proc.VisitDescendants(pid, func(child int) { pids = append(pids, child) }) // --follow warns of it
	return pids
}

// events is a set of perf events that are only held open.
type events []int

func (e *events) open(attr unix.PerfEventAttr, tid, cpu int) (int, error) {
	attr.Size = uint32(unsafe.Sizeof(attr))
	fd, err := unix.PerfEventOpen(&attr, tid, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err == nil {
		*e = append(*e, fd)
	}
	return fd, err
}

// anyInError reports whether a pinned event has lost its hardware to another. It opens all the same, and then reads as empty.
func (e *events) anyInError() bool {
	return slices.ContainsFunc(*e, func(fd int) bool {
		var count [8]byte
		n, err := unix.Read(fd, count[:])
		return n == 0 && err == nil
	})
}

// closeEnded closes the events whose threads, and all that have inherited from them, are gone.
func (e *events) closeEnded() {
	*e = slices.DeleteFunc(*e, func(fd int) bool {
		state := []unix.PollFd{{Fd: int32(fd)}}
		if _, err := unix.Poll(state, 0); err != nil || state[0].Revents&unix.POLLHUP == 0 {
			return false
		}
		unix.Close(fd)
		return true
	})
}

func (e *events) close() {
	for _, fd := range *e {
		unix.Close(fd)
	}
	*e = nil
}

// eachThread calls open for every thread of a run, but for those that exit meanwhile.
// Threads that start later inherit their events.
func eachThread(pid int, open func(tid int) error) error {
	for _, process := range processesIn(pid) {
		for _, tid := range proc.Threads(process) {
			if err := open(tid); errors.Is(err, unix.EMFILE) {
				return fmt.Errorf("there are more threads than ktrace may open files: raise the limit with ulimit -n: %w", err)
			} else if err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
	}
	return nil
}
