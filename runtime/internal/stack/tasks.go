package stack

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/proc"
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
