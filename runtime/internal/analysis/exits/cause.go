package exits

import (
	"cmp"
	"slices"
	"syscall"

	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis/frames"
)

// A cause is where a signal came from. JSON and recordings have these names.
type cause string

const (
	byFault       cause = "fault"
	bySeccomp     cause = "seccomp"
	byItself      cause = "itself"
	byProcess     cause = "process"
	byCgroupLimit cause = "oom_cgroup"
	byNoMemory    cause = "oom_system"
	byOOMKiller   cause = "oom"
	byBrokenPipe  cause = "broken_pipe"
	byFileLimit   cause = "file_size_limit"
	byCPULimit    cause = "cpu_limit"
	byTimer       cause = "timer"
	byTerminal    cause = "terminal"
	byHangup      cause = "hangup"
	byParentsEnd  cause = "parent_death"
	byInitsEnd    cause = "namespace_end"
	byCgroupKill  cause = "cgroup_kill"
	byKernel      cause = "kernel"
	unseen        cause = "unseen"
	inDoubt       cause = "ambiguous"
)

// Values of si_code.
const (
	codeTimer   = -2
	codeSeccomp = 1
	codeKernel  = 128
)

// isInNameOfProcess reports whether the receiver is told that the running process sent the signal.
func (s *sending) isInNameOfProcess() bool { return s.inProcess && s.code <= 0 && s.code != codeTimer }

// isByCall reports whether a process sent a signal with kill or the like. The kernel sends its own, such as SIGPIPE,
// without details, but so does kill in newer kernels.
func (a *analyser) isByCall(s *sending) bool {
	if !s.isInNameOfProcess() || s.isExiting {
		return false
	}
	if s.hasInfo {
		return true
	}
	stack := a.kernelStack(s)
	isNamed := slices.ContainsFunc(stack, func(f event.Frame) bool { return f.Symbol != "" })
	return !isNamed || frames.Has(stack, "sys_kill", "sys_tkill", "sys_tgkill", "pidfd_send_signal")
}

func (a *analyser) kernelStack(s *sending) []event.Frame {
	if len(s.kernel) == 0 {
		return nil
	}
	return a.run.Names.Stack(typetag.Kstack, s.kernel).Frames
}

// explain says where a signal to a process came from.
func (a *analyser) explain(receiver identity, s *signal) *explanation {
	e := &explanation{account: account{Number: s.number, Cause: unseen}}
	d, sent := s.delivery, s.sending
	if d != nil {
		e.TID, e.stack = d.tid, d.user
	}
	switch {
	case d != nil && d.isFault && s.number == syscall.SIGSYS && d.label.code == codeSeccomp:
		e.Cause, e.Call = bySeccomp, d.call
	case d != nil && d.isFault:
		// A general protection fault has no address.
		if e.Cause, e.Code = byFault, d.label.code; e.Code != codeKernel {
			e.Address = &d.address
		}
	case s.isInDoubt:
		e.Cause = inDoubt
	case sent == nil:
	case !a.isByCall(sent):
		a.explainKernels(e, receiver, sent)
	case sent.by == receiver:
		e.Cause, e.stack = byItself, firstOf(sent.user, e.stack)
	default:
		e.Cause, e.Sender, e.senderStack = byProcess, &sent.sender, sent.user
	}
	return e
}

func firstOf(blob, other []byte) []byte {
	if len(blob) > 0 {
		return blob
	}
	return other
}

// explainKernels explains a signal that the kernel sent of its own accord.
func (a *analyser) explainKernels(e *explanation, receiver identity, sent *sending) {
	e.Cause, e.kernelStack = kernelsCause(e.Number, sent, a.kernelStack(sent)), sent.kernel
	switch e.Cause {
	case byBrokenPipe, byFileLimit:
		e.stack = firstOf(sent.user, e.stack)
	case byCgroupLimit, byNoMemory, byOOMKiller:
		if e.Cause == byCgroupLimit {
			e.Limits = limitsOf(sent.cgroups)
		}
		if e.Cgroup = cgroupOf(sent.cgroups); sent.by == receiver {
			e.stack = sent.user
		} else if sent.inProcess {
			e.Sender, e.senderStack = &sent.sender, sent.user
		}
	case byParentsEnd, byInitsEnd, byCgroupKill:
		e.Sender, e.senderStack = &sent.sender, sent.user
	}
}

// kernelsCause goes by the kernel's functions where the signal does not tell. If it knows none of them, it says only byKernel.
func kernelsCause(number syscall.Signal, sent *sending, stack []event.Frame) cause {
	in := func(words ...string) bool { return frames.Has(stack, words...) }
	isOnBehalf := sent.isInNameOfProcess()
	isKill := number == syscall.SIGKILL
	switch {
	case isKill && in("oom_kill_process", "out_of_memory"):
		return shortageOf(stack)
	case isKill && in("zap_pid_ns_processes"):
		return byInitsEnd
	case isKill && in("cgroup_kill"):
		return byCgroupKill
	case isOnBehalf && sent.isExiting && (in("forget_original_parent", "exit_notify") || isCalledBy(stack, "do_exit")):
		return byParentsEnd
	case number == syscall.SIGPIPE && isOnBehalf:
		return byBrokenPipe
	case number == syscall.SIGXFSZ && isOnBehalf:
		return byFileLimit
	case number == syscall.SIGXCPU && sent.code == codeKernel, isKill && in("posix_cpu_timers"):
		return byCPULimit
	case sent.code == codeTimer || in("it_real_fn", "posix_cpu_timers"):
		return byTimer
	case number == syscall.SIGHUP && in("tty_hangup", "tty_vhangup", "tty_signal_session_leader", "disassociate_ctty"):
		return byHangup
	case in("n_tty_receive"):
		return byTerminal
	}
	return byKernel
}

// isCalledBy reports whether a function itself sent a signal to a process.
func isCalledBy(stack []event.Frame, function string) bool {
	i := slices.IndexFunc(stack, func(f event.Frame) bool { return f.Symbol == function })
	return i > 0 && frames.Has(stack[i-1:i], "send_sig_info")
}

// shortageOf goes by the innermost caller of the OOM killer that tells.
func shortageOf(stack []event.Frame) cause {
	for i := range stack {
		switch frame := stack[i : i+1]; {
		case frames.Has(frame, "mem_cgroup_out_of_memory", "mem_cgroup_oom", "try_charge", "memory_max_write"):
			return byCgroupLimit
		case frames.Has(frame, "__alloc_pages", "__alloc_frozen_pages"):
			return byNoMemory
		}
	}
	return byOOMKiller
}

// pathOf returns the path of the first of some cgroups, of which each lies in the next. It is empty if one is missing.
func pathOf(cgroups []cgroup) (path event.Text) {
	for i, c := range cgroups {
		if c.level != cgroups[0].level+i {
			break
		}
		if c.isRoot {
			return cmp.Or(path, "/")
		}
		path = "/" + c.name + path
	}
	return ""
}

// cgroupOf returns the path of a process's own memory cgroup, or "" if a record of it was lost.
func cgroupOf(cgroups []cgroup) event.Text {
	if len(cgroups) == 0 || cgroups[0].level != 0 {
		return ""
	}
	return pathOf(cgroups)
}

// limitsOf returns the cgroups whose limit may have been the one, fullest first. The kernel does not tell the probes
// which it was, but it counts the shortage in that cgroup before it kills.
func limitsOf(cgroups []cgroup) (limits []limit) {
	if cgroupOf(cgroups) == "" {
		return nil
	}
	const none = 1 << 62
	for i, c := range cgroups {
		if c.hasRunOut && c.limit < none {
			limits = append(limits, limit{pathOf(cgroups[i:]), c.limit, c.used})
		}
	}
	room := func(l limit) int64 { return int64(l.Bytes) - int64(l.Used) }
	slices.SortStableFunc(limits, func(a, b limit) int { return cmp.Compare(room(a), room(b)) })
	return limits
}
