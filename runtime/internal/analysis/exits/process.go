package exits

import (
	"slices"
	"syscall"

	"github.com/ktrace/ktrace/runtime/event"
)

// A queue holds the pending signals of one number, for one thread, or for the whole process if thread is 0.
type queue struct {
	number syscall.Signal
	thread uint32
}

// A label is a signal's si_code and si_pid, as its receiver gets them.
type label struct{ code, pid int32 }

// A sending is a signal as it was queued. It names whichever task was running, even in an interrupt.
type sending struct {
	label                         label
	code                          int32
	hasInfo, inProcess, isExiting bool
	by                            identity
	sender                        sender
	user, kernel                  []byte
	cgroups                       []cgroup
}

// A delivery is a signal as a thread took it.
type delivery struct {
	time    uint64
	tid     uint32
	label   label
	isFault bool
	address uint64
	call    string
	user    []byte
}

// A signal lacks its delivery if it killed at once, and its sending if that was not seen or is in doubt.
type signal struct {
	number    syscall.Signal
	sending   *sending
	delivery  *delivery
	isInDoubt bool
}

type cgroup struct {
	level             int
	name              event.Text
	isRoot, hasRunOut bool
	limit, used       uint64
}

type process struct {
	// pending may also hold signals that were taken without a delivery, as by sigwait.
	pending map[queue][]*sending
	// hasOverflowed is set once pending has lacked the room for one.
	hasOverflowed bool
	// fatal has the first of each number, since SIGKILL can overtake another during a core dump.
	fatal []*signal
	// handled is the last grave signal that a handler took.
	handled *signal
	// cgroups are for the next sending.
	cgroups []cgroup
}

const (
	firstRealTime = 32
	// maxPending bounds both the queues of a process and the length of each.
	maxPending = 256
)

func (p *process) send(q queue, s *sending, isFatal bool) {
	s.cgroups, p.cgroups = p.cgroups, nil
	if p.pending == nil {
		p.pending = map[queue][]*sending{}
	}
	earlier, exists := p.pending[q]
	switch {
	case isFatal:
		p.addFatal(&signal{number: q.number, sending: s})
	case !exists && len(p.pending) >= maxPending, len(earlier) >= maxPending:
		p.hasOverflowed = true
	case q.number < firstRealTime: // the kernel queues such a signal only once the one before it is gone
		p.pending[q] = []*sending{s}
	default:
		p.pending[q] = append(earlier, s)
	}
}

// deliver finds the sending of a signal that a thread has taken, from its own queue or from the process's.
func (p *process) deliver(own queue, d *delivery) *signal {
	matches := func(s *sending) bool { return s.label == d.label }
	var found []*sending
	var queues []queue
	for _, q := range []queue{own, {number: own.number}} {
		if i := slices.IndexFunc(p.pending[q], matches); i >= 0 {
			queues = append(queues, q)
			found = append(found, slices.DeleteFunc(slices.Clone(p.pending[q][i:]), func(s *sending) bool { return !matches(s) })...)
		}
	}
	if len(queues) == 1 { // the oldest is this one, or was gone before it
		q := queues[0]
		i := slices.Index(p.pending[q], found[0])
		if p.pending[q] = slices.Delete(p.pending[q], i, i+1); len(p.pending[q]) == 0 {
			delete(p.pending, q)
		}
	}
	s := &signal{number: own.number, delivery: d}
	switch {
	case p.hasOverflowed || slices.ContainsFunc(found, func(other *sending) bool { return other.by != found[0].by }):
		s.isInDoubt = true
	case len(found) == 1:
		s.sending = found[0]
	case len(found) > 1: // the sender is sure, but not its stack
		same := *found[0]
		same.user, s.sending = nil, &same
	}
	return s
}

func (p *process) addFatal(s *signal) {
	if !slices.ContainsFunc(p.fatal, func(earlier *signal) bool { return earlier.number == s.number }) {
		p.fatal = append(p.fatal, s)
	}
}

// addHandled keeps a signal, unless the process raised it after another: Go's runtime does so on its way to a core dump.
func (p *process) addHandled(id identity, s *signal) {
	isRaised := !s.delivery.isFault && s.sending != nil && s.sending.isInNameOfProcess() && s.sending.by == id
	if p.handled == nil || !isRaised {
		p.handled = s
	}
}

func (p *process) killedBy(number syscall.Signal) *signal {
	if i := slices.IndexFunc(p.fatal, func(s *signal) bool { return s.number == number }); i >= 0 {
		return p.fatal[i]
	}
	return &signal{number: number}
}

func (p *process) visitStacks(visit func(blob []byte)) {
	each := func(blob []byte) {
		if len(blob) > 0 {
			visit(blob)
		}
	}
	for _, sendings := range p.pending {
		for _, s := range sendings {
			each(s.user)
		}
	}
	for _, s := range append(slices.Clip(p.fatal), p.handled) {
		if s != nil && s.sending != nil {
			each(s.sending.user)
		}
		if s != nil && s.delivery != nil {
			each(s.delivery.user)
		}
	}
}
