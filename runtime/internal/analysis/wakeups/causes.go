package wakeups

import (
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/internal/words"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis/frames"
)

// A cause is where a path ends. Recordings and JSON keep these names.
type cause string

const (
	onCPU        cause = "cpu"
	runQueue     cause = "runqueue"
	goScheduler  cause = "go_scheduler"
	disk         cause = "disk"
	network      cause = "network"
	timer        cause = "timer"
	interrupt    cause = "interrupt"
	kernelThread cause = "kernel_thread"
	wasStopped   cause = "stopped"
	notTraced    cause = "not_traced"
	lostEvents   cause = "lost_events"
	tooOld       cause = "too_old"
	unexplained  cause = "unexplained"
)

// A link is how one actor waited for another.
type link string

const (
	byLock    link = "lock"
	byGIL     link = "gil"
	byChannel link = "channel"
	bySocket  link = "socket"
	byPipe    link = "pipe"
	byEnd     link = "end"
	bySignal  link = "signal"
	byStart   link = "start"
	byWakeUp  link = "wake-up"
	// byQueue is a request's wait for the actor that then read it.
	byQueue link = "queue"
)

// A verdict says who or what ended a block. It has either a link to a thread, or a cause.
type verdict struct {
	cause cause
	link  link
	// thread is the waker, also where the path ends at it. The wake-up ran there at a time.
	thread *actor
	at     uint64
}

// A judge reads stacks to tell what ended a block.
type judge struct {
	names event.Names
	// calls names the system calls by their numbers.
	calls []string
}

func newJudge(names event.Names) judge { return judge{names, probe.SyscallNames()} }

func (j judge) frames(tag typetag.Kind, blob string) []event.Frame {
	if blob == "" {
		return nil
	}
	return j.names.Stack(tag, []byte(blob)).Frames
}

const pageFault = "a page fault"

// callOf returns the system call in which a thread was away, or "".
func (j judge) callOf(s stacks) string {
	if s.call > 0 && int(s.call) <= len(j.calls) {
		return j.calls[s.call-1]
	}
	kernel := j.frames(typetag.Kstack, s.kernel)
	for _, frame := range slices.Backward(kernel) {
		for _, prefix := range []string{probe.Host().SyscallPrefix + "sys_", "__se_sys_", "__do_sys_"} {
			if name, has := strings.CutPrefix(frame.Symbol, prefix); has {
				return name
			}
		}
	}
	if frames.Has(kernel, "handle_mm_fault") {
		return pageFault
	}
	return ""
}

func isSleep(call string) bool { return words.Has("nanosleep clock_nanosleep", call) }

// ofThread judges a thread's block.
func (j judge) ofThread(a *absence) verdict {
	s := a.details()
	call, waker := j.callOf(s), j.frames(typetag.Kstack, s.waker)
	found := verdict{thread: a.waker, at: a.woken}
	switch {
	case a.waker == nil:
		return verdict{cause: unexplained}
	case a.state == stopped:
		return verdict{cause: wasStopped}
	case a.isIO && a.state == uninterruptible:
		return verdict{cause: disk}
	case isSleep(call): // even if a signal cut it short
		return verdict{cause: timer}
	case a.state == unborn:
		found.link = byStart
	case a.level != event.InTask && (a.wakerIsInKernel || !isSendersOwn(a.level, waker)):
		return verdict{cause: ofInterrupt(waker, interrupt)}
	case a.wakerIsInKernel && (words.Has("fsync fdatasync sync syncfs msync", call) || strings.HasPrefix(string(a.waker.Comm), "jbd2/")):
		return verdict{cause: disk}
	case a.wakerIsInKernel: // it may be doing an interrupt's work
		if found.cause = ofInterrupt(waker, kernelThread); found.cause != kernelThread {
			found.thread = nil
		}
		return found
	default:
		found.link = j.linkOf(waker, s.user)
	}
	if !a.wakerIsTraced {
		found.cause = notTraced
	}
	return found
}

// isSendersOwn reports whether a softirq delivers a packet that the current thread is just sending within the machine.
func isSendersOwn(level event.Context, stack []event.Frame) bool {
	backlog := slices.IndexFunc(stack, func(f event.Frame) bool { return f.Symbol == "process_backlog" })
	return level == event.InSoftIRQ && backlog >= 0 && frames.Has(stack[backlog:], "dev_queue_xmit", "_finish_output") &&
		!frames.Has(stack[backlog:], "irq_exit", "sysvec_", "_interrupt")
}

// ofInterrupt goes by the innermost frame that says whose work a wake-up is.
func ofInterrupt(stack []event.Frame, otherwise cause) cause {
	for i := range stack {
		switch frame := stack[i : i+1]; {
		case frames.Has(frame, "sock_def_", "sk_stream_write_space", "tcp_", "udp_", "net_rx_action"):
			return network
		case frames.Has(frame, "bio_endio", "blk_", "end_writeback", "end_page_writeback", "_end_io"):
			return disk
		case frames.Has(frame, "hrtimer_wakeup", "hrtimer_run", "call_timer_fn", "process_timeout", "timerfd_", "it_real_fn", "posix_timer"):
			return timer
		}
	}
	return otherwise
}

func (j judge) linkOf(waker []event.Frame, user string) link {
	switch {
	case frames.Has(waker, "sock_def_", "unix_write_space", "sk_stream_write_space"):
		return bySocket
	case frames.Has(waker, "pipe_"):
		return byPipe
	case frames.Has(waker, "do_notify_parent", "mm_release"):
		return byEnd
	case frames.Has(waker, "send_signal", "signal_wake_up", "complete_signal"):
		return bySignal
	case frames.Has(waker, "mutex_unlock", "rwsem_", "locks_", "flock"):
		return byLock
	case !frames.Has(waker, "futex"):
		return byWakeUp
	}
	const innermost = 8
	own := j.frames(typetag.Ustack, user)
	switch own = own[:min(len(own), innermost)]; {
	case frames.Has(own, "take_gil", "PyEval_RestoreThread", "PyEval_AcquireThread"):
		return byGIL
	case frames.Has(own, "pthread_cond_", "Condvar"):
		return byWakeUp
	}
	return byLock
}

// ofGoroutine judges a goroutine's block. One that no goroutine woke was woken by the scheduler, for a timer or a socket.
func (j judge) ofGoroutine(a *absence) verdict {
	if a.state == stopped {
		return verdict{cause: goScheduler}
	} else if a.waker == nil {
		return verdict{cause: unexplained}
	}
	own := j.frames(typetag.Ustack, a.details().user)
	waker, known := a.waker.running(a.woken)
	found := verdict{link: byWakeUp, thread: a.waker, at: a.woken}
	switch {
	case frames.Has(own, "netpollblock"):
		return j.ofPoll(a)
	case frames.Has(own[:min(len(own), 3)], "time.Sleep"):
		return verdict{cause: timer}
	case a.state == unborn:
		found.link = byStart
	case frames.Has(own, "runtime.chan", "runtime.selectgo"):
		if found.link = byChannel; known && waker == nil {
			return verdict{cause: timer}
		}
	case frames.Has(own, "Mutex"):
		found.link = byLock
	}
	if waker == nil {
		return verdict{cause: unexplained}
	}
	return found
}

// ofPoll knows a sender that is traced. Any other is known only if it has just woken the thread that polled.
func (j judge) ofPoll(a *absence) verdict {
	if a.sender != nil {
		return verdict{link: bySocket, thread: a.sender, at: a.sent}
	}
	const justBefore = 500_000
	poller := a.waker.absences[:a.waker.firstEndingAfter(a.woken)]
	if goroutine, _ := a.waker.running(a.woken); goroutine == nil && len(poller) > 0 {
		if last := &poller[len(poller)-1]; a.woken-last.resumed < justBefore && last.woken > a.left {
			if found := j.ofThread(last); found.cause == notTraced || found.link == byPipe {
				return found
			}
		}
	}
	return verdict{cause: network}
}
