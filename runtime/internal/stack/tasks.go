package stack

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// numberedEntries lists the processes or threads in a folder of /proc.
func numberedEntries(folder string) (ids []int) {
	entries, _ := os.ReadDir(folder) // a process that is gone has none
	for _, entry := range entries {
		if id, err := strconv.Atoi(entry.Name()); err == nil {
			ids = append(ids, id)
		}
	}
	return ids
}

func threadsOf(pid int) []int { return numberedEntries(fmt.Sprintf("/proc/%d/task", pid)) }

// family lists a process and the descendants that it has now.
func family(pid int) []int {
	pids := []int{pid}
	for i := 0; i < len(pids); i++ {
		for _, tid := range threadsOf(pids[i]) {
			children, err := os.Open(fmt.Sprintf("/proc/%d/task/%d/children", pids[i], tid))
			for child := 0; err == nil; {
				if _, err = fmt.Fscan(children, &child); err == nil {
					pids = append(pids, child)
				}
			}
			children.Close()
		}
	}
	return pids
}

// processesIn lists the processes of a run that follows pid, or the whole system if that is 0.
func processesIn(pid int) []int {
	if pid == 0 {
		return numberedEntries("/proc")
	}
	return family(pid)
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
		for _, tid := range threadsOf(process) {
			if err := open(tid); errors.Is(err, unix.EMFILE) {
				return fmt.Errorf("there are more threads than ktrace may open files: raise the limit with ulimit -n: %w", err)
			} else if err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
	}
	return nil
}
