package stack

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/kernel/ring"
	"github.com/ktrace/ktrace/runtime/internal/stack/symbol"
)

// sideband reads the kernel's sideband records of new code and processes. A goroutine of
// its own does so at once, since a file is best opened while its process lives.
type sideband struct {
	kernel    *symbol.Kernel
	processes *symbol.Processes
	records   uint64 // bits of perf_event_attr
	pid       int    // as in Options
	lost      atomic.Uint64

	perThread events
	stop      int // an eventfd
	stopped   chan struct{}

	mu      sync.Mutex
	rings   []*ring.Ring
	pending []sidebandRecord
	// mapped, if set, is told of each mapping of a file.
	mapped func(pid uint32, path string, address, time uint64)
	// cpus holds the CPU of each ring, and resumed the events of the processes that have run a setuid program.
	cpus    []int
	resumed events
}

// Bits of perf_event_attr that x/sys does not name.
const (
	bitKsymbol  = 1 << 29
	bitBPFEvent = 1 << 30

	kernelNotices = bitKsymbol | bitBPFEvent
)

func noticesFor(use object.StackUse) (bits uint64) {
	if use&(object.UsesKernelAddresses|object.UsesBranches) != 0 {
		bits |= kernelNotices
	}
	if use&(object.UsesUserAddresses|object.UsesUserStack) != 0 {
		bits |= unix.PerfBitMmap | unix.PerfBitMmap2 | unix.PerfBitComm | unix.PerfBitCommExec | unix.PerfBitTask
	}
	return bits
}

func sidebandAttr(bits uint64) unix.PerfEventAttr {
	return unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Sample_type: unix.PERF_SAMPLE_TIME,
		Bits:    bits | unix.PerfBitSampleIDAll | unix.PerfBitUseClockID | unix.PerfBitWatermark,
		Clockid: unix.CLOCK_BOOTTIME, Wakeup: 1,
	}
}

func openSideband(use object.StackUse, pid int, kernel *symbol.Kernel, processes *symbol.Processes) (*sideband, error) {
	s := &sideband{kernel: kernel, processes: processes, records: noticesFor(use), pid: pid}
	if err := s.open(); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *sideband) open() (err error) {
	s.mu.Lock()
	err = s.openEvents(s.records, s.pid)
	s.mu.Unlock()
	if err == nil {
		s.stop, err = unix.Eventfd(0, unix.EFD_CLOEXEC)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("cannot follow new code and processes: %w", err), s.release())
	}
	// Only changes are announced, so what is there already is read after the events are open.
	if s.records&unix.PerfBitMmap != 0 {
		for _, process := range processesIn(s.pid) {
			s.processes.Scan(uint32(process))
		}
	}
	s.stopped = make(chan struct{})
	go s.listen()
	return nil
}

// reopen starts over. What was not announced meanwhile has to come from /proc.
func (s *sideband) reopen() error {
	s.drain()
	err := errors.Join(s.close(), s.open())
	s.processes.MarkStale(proc.Now())
	return err
}

func (s *sideband) openEvents(records uint64, pid int) error {
	cpus, err := ring.OnlineCPUs()
	if err != nil {
		return err
	}
	// To follow one process, each thread gets events that write to these rings. The
	// kernel's code is another matter: it can be in a stack whoever has loaded it.
	attr, owner, perThread := sidebandAttr(records), -1, records&^kernelNotices
	if pid != 0 {
		attr = sidebandAttr(records & kernelNotices)
		if records == perThread {
			owner = os.Getpid()
		}
	}
	size := 512 << 10
	if len(cpus) > 16 {
		size = 128 << 10
	}
	for _, cpu := range cpus {
		r, err := ring.Open(&attr, owner, cpu, max(size/os.Getpagesize(), 1))
		if err != nil {
			return err
		}
		s.rings = append(s.rings, r)
	}
	if pid == 0 || perThread == 0 {
		return nil
	}
	s.cpus = cpus
	return s.follow(pid, &s.perThread)
}

// follow gives each thread of a process and of its descendants events that write to the rings.
func (s *sideband) follow(pid int, into *events) error {
	return eachThread(pid, func(tid int) error {
		for i, cpu := range s.cpus {
			fd, err := into.open(sidebandAttr(s.records&^kernelNotices|unix.PerfBitInherit), tid, cpu)
			if err == nil {
				err = unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_OUTPUT, s.rings[i].FD())
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// resume is for a process that is still running after the notice of its exit. The kernel ends a
// thread's events when it runs a setuid program, and would tell no more of it or of its children.
func (s *sideband) resume(pid uint32, time uint64) {
	s.resumed.closeEnded()
	if s.follow(int(pid), &s.resumed) != nil {
		s.lost.Add(1)
	}
	s.processes.Restart(pid, time)
}

func (s *sideband) onMap(mapped func(pid uint32, path string, address, time uint64)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mapped = mapped
}

func (s *sideband) listen() {
	// A burst of sideband records is read as it comes. A flood is read once in each pause.
	const pause, burst = time.Millisecond, 64
	var due time.Time
	defer close(s.stopped)
	waits := []unix.PollFd{{Fd: int32(s.stop), Events: unix.POLLIN}}
	for _, r := range s.rings {
		waits = append(waits, unix.PollFd{Fd: int32(r.FD()), Events: unix.POLLIN})
	}
	for timeout := -1; waits[0].Revents == 0; time.Sleep(time.Until(due)) {
		if _, err := unix.Poll(waits, timeout); err != nil && !errors.Is(err, unix.EINTR) {
			return // Poll goes on draining
		}
		if timeout = -1; s.drain() {
			timeout = 0
		}
		if earliest := time.Now().Add(-burst * pause); due.Before(earliest) {
			due = earliest
		}
		due = due.Add(pause)
	}
}

// drain applies the sideband records in time order, and reports whether some have to wait.
// Those newer than its start do, since another CPU may yet give an older one.
func (s *sideband) drain() (waiting bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	horizon := proc.Now()
	for _, r := range s.rings {
		r.Read(func(kind uint32, misc uint16, body []byte) {
			s.pending = append(s.pending, newSidebandRecord(kind, misc, bytes.Clone(body)))
		})
	}
	slices.SortStableFunc(s.pending, func(a, b sidebandRecord) int { return cmp.Compare(a.time, b.time) })
	applied := 0
	for ; applied < len(s.pending) && s.pending[applied].time <= horizon; applied++ {
		s.apply(s.pending[applied])
	}
	s.pending = slices.Delete(s.pending, 0, applied)
	return len(s.pending) > 0
}

func (s *sideband) close() error {
	if s.stopped == nil {
		return nil
	}
	_, err := unix.Write(s.stop, []byte{1, 0, 0, 0, 0, 0, 0, 0})
	if err == nil {
		<-s.stopped
	}
	s.stopped = nil
	return errors.Join(err, unix.Close(s.stop), s.release())
}

func (s *sideband) release() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.perThread.close()
	s.resumed.close()
	for _, r := range s.rings {
		err = errors.Join(err, r.Close())
	}
	s.rings = nil
	return err
}
