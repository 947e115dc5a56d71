// Package waits finds what the threads of running processes wait for, and for whom.
//
// It never stops or wakes a thread. It takes a look at the kernel's tasks, reads the stacks and the
// objects of those that are blocked, and then takes another look. What it has read of a thread counts
// only if that has not run in between. A holder is named only where the kernel, or a lock whose type
// the stack proves, has a record of one.
package waits

import (
	"fmt"

	"github.com/ktrace/ktrace/runtime/internal/kernel/tasks"
)

// A wait is what one thread is waiting for. Its sentence is the verb, the object, and then the detail.
type wait struct {
	// reason is a word for programs, such as "mutex".
	reason string
	// verb goes with one subject, as "waits for" does.
	verb string
	// object is the very thing, such as "mutex ledger", and class is what stands for it among several, such as "a mutex".
	object, class string
	detail        string

	// holders can each end the wait.
	holders []holder
	// certain is set if nothing but those, or a signal, can.
	certain bool
	// polls is set if the thread wakes now and then to look again, and never gives up.
	polls bool
	// references counts, for each open file of the holders, those that are not their descriptors'.
	references map[uint64]int64
}

// A holder is one thread or, without a tid, every thread of a process that has some table of descriptors, or any.
type holder struct {
	pid, tid uint32
	files    uint64
}

func waitingFor(reason, object string) wait {
	return wait{reason: reason, verb: "waits for", object: object, class: object}
}

func being(state tasks.State, verb string) wait { return wait{reason: string(state), verb: verb} }

func label(t *tasks.Task) string { return fmt.Sprintf("%s/%d", t.Comm(), t.TID) }

// waitOf works out a thread's wait.
func (s *survey) waitOf(t *thread) wait {
	switch state := t.State(); state {
	case tasks.Running:
		return being(state, "is running")
	case tasks.Runnable:
		return waitingFor("cpu", "a CPU")
	case tasks.Exited:
		return being(state, "has exited")
	case tasks.Frozen:
		return being(state, "is frozen")
	case tasks.Stopped:
		return being(state, "is stopped by a signal")
	case tasks.Traced:
		return s.tracerWait(t)
	case tasks.Uninterruptible:
		return s.uninterruptibleWait(t)
	}
	switch t.call.name {
	case "":
		return waitingFor("kernel", "the kernel")
	case "futex":
		return s.futexWait(t)
	case "wait4", "waitid":
		return s.childWait(t)
	case "flock", "fcntl":
		return s.lockWait(t)
	case "poll", "ppoll", "select", "pselect6":
		return s.pollWait(t)
	case "epoll_wait", "epoll_pwait", "epoll_pwait2", "io_uring_enter", "io_getevents", "io_pgetevents":
		return waitingFor("events", "events")
	case "nanosleep", "clock_nanosleep":
		return wait{reason: "sleep", verb: "sleeps"}
	case "pause", "rt_sigsuspend", "rt_sigtimedwait":
		return waitingFor("signal", "a signal")
	}
	if w, isTransfer := s.transferWait(t); isTransfer {
		return w
	}
	return inCall(t)
}

// inCall is for a wait of which no more is known.
func inCall(t *thread) wait {
	return wait{reason: "call", verb: "waits in", object: t.call.name, class: t.call.name}
}

func (s *survey) tracerWait(t *thread) wait {
	w := being(tasks.Traced, "is stopped by a debugger")
	if tracer := s.anyTask(t.Tracer); tracer != nil {
		w.detail, w.holders = ", "+label(tracer), []holder{{pid: tracer.PID, tid: tracer.TID}}
	}
	return w
}

func (s *survey) uninterruptibleWait(t *thread) wait {
	if w, isVfork := s.vforkWait(t); isVfork {
		return w
	}
	w := waitingFor("kernel", "the kernel")
	if t.InIOWait {
		w = waitingFor("disk", "the disk")
	}
	if w.detail = ", uninterruptibly"; t.call.name != "" {
		w.detail += ", in " + t.call.name
	}
	if fd, has := t.call.descriptor(); has && t.process.describe(t.TID, fd) != "" {
		w.detail += " of " + t.process.describe(t.TID, fd)
	}
	return w
}
