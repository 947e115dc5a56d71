package wakeups

import (
	"slices"
	"sort"

	"github.com/ktrace/ktrace/runtime/event"
)

// An actor is a thread or a goroutine, from its start to its end. Between its absences it runs.
type actor struct {
	event.Thread
	isGoroutine bool
	absences    []absence
	// seen is the time of the last record about it.
	seen uint64

	// These are a thread's.
	samples []sample
	// runs says which goroutine it ran from when on.
	runs []run
	// leaving and wakerStack are for the absence that is under way, and parking is for its goroutine's.
	leaving, wakerStack, parking sample
	leavingKernel                string

	// away is a goroutine's absence that is under way.
	away *absence
}

// An absence is a time off the CPU: blocked until woken, and then ready until resumed.
type absence struct {
	left, woken, resumed uint64
	state                state
	isIO                 bool
	level                event.Context
	// waker is the thread on which the wake-up ran, or nil if none was seen.
	waker                          *actor
	wakerIsTraced, wakerIsInKernel bool
	// from is the thread that a goroutine left. sender wrote what it then read from a socket, at the time sent.
	from, sender *actor
	sent         uint64
	stacks       *stacks
}

type state uint8

const (
	preempted state = iota
	sleeping
	uninterruptible
	stopped
	// unborn is the time before an actor first ran. Its creator has woken it.
	unborn
	// unseen is an absence whose start or whose wake-up has no record.
	unseen
)

// stacks holds blobs, of which a brief absence has none.
type stacks struct {
	user, kernel, waker string
	// call is the system call's number, plus one.
	call int32
}

func (a *absence) details() stacks {
	if a.stacks == nil {
		return stacks{}
	}
	return *a.stacks
}

type sample struct {
	time uint64
	blob string
}

type run struct {
	since uint64
	// goroutine is nil while the thread is in Go's scheduler.
	goroutine *actor
}

// running returns the goroutine that a thread ran at a time, if that is known.
func (t *actor) running(time uint64) (goroutine *actor, known bool) {
	if i := sort.Search(len(t.runs), func(i int) bool { return t.runs[i].since > time }); i > 0 {
		return t.runs[i-1].goroutine, true
	}
	return nil, false
}

// firstEndingAfter returns an index into absences.
func (t *actor) firstEndingAfter(time uint64) int {
	return sort.Search(len(t.absences), func(i int) bool { return t.absences[i].resumed > time })
}

type goroutineKey struct {
	pid     uint32
	address uint64
}

// A history has what the actors did lately, within a bound on its memory.
type history struct {
	threads    map[uint32]*actor
	goroutines map[goroutineKey]*actor
	// all also has the actors whose ids have been used again.
	all []*actor
	// began is when the probes were on. Nothing is known of the time before forgotten.
	began, forgotten uint64
	bytes, maxBytes  int
	// gaps are the times in which records were lost.
	gaps []interval
}

type interval struct{ from, to uint64 }

// Roughly what each takes, with its slice's room to grow.
const (
	actorBytes, absenceBytes, sampleBytes, stacksBytes = 320, 96, 40, 64

	historyBytes = 32 << 20
)

func newHistory(began uint64) *history {
	return &history{threads: map[uint32]*actor{}, goroutines: map[goroutineKey]*actor{}, began: began, forgotten: began, maxBytes: historyBytes}
}

func (h *history) newActor(time uint64) *actor {
	a := &actor{seen: time}
	h.all, h.bytes = append(h.all, a), h.bytes+actorBytes
	return a
}

func (h *history) thread(key uint32, time uint64) *actor {
	t := h.threads[key]
	if t == nil {
		t = h.newActor(time)
		h.threads[key] = t
	}
	t.seen = time
	return t
}

// add keeps the absences in order and apart, whatever the records say.
func (h *history) add(t *actor, a absence) {
	if n := len(t.absences); n > 0 {
		a.left = max(a.left, t.absences[n-1].resumed)
	}
	a.resumed = max(a.resumed, a.left)
	a.woken = min(max(a.woken, a.left), a.resumed)
	t.absences, h.bytes = append(t.absences, a), h.bytes+a.bytes()
}

func (a *absence) bytes() int {
	if a.stacks == nil {
		return absenceBytes
	}
	return absenceBytes + stacksBytes + len(a.stacks.user) + len(a.stacks.kernel) + len(a.stacks.waker)
}

func (h *history) addGap(gap interval) {
	if n := len(h.gaps); n > 0 && h.gaps[n-1].to >= gap.from {
		h.gaps[n-1].to = gap.to
	} else {
		h.gaps = append(h.gaps, gap)
	}
}

func (h *history) hasGap(from, to uint64) bool {
	i := sort.Search(len(h.gaps), func(i int) bool { return h.gaps[i].to > from })
	return i < len(h.gaps) && h.gaps[i].from < to
}

// trim forgets the oldest quarter of the time, as often as it takes.
func (h *history) trim(now uint64) {
	for h.bytes > h.maxBytes && h.forgotten+1 < now {
		h.forget(h.forgotten + (now-h.forgotten+3)/4)
	}
}

func (h *history) forget(before uint64) {
	h.forgotten, h.bytes = before, 0
	h.gaps = slices.DeleteFunc(h.gaps, func(gap interval) bool { return gap.to < before })
	isOld := func(a *actor) bool { return a.seen < before }
	for key, t := range h.threads {
		if isOld(t) {
			delete(h.threads, key)
		}
	}
	for key, g := range h.goroutines {
		if isOld(g) {
			delete(h.goroutines, key)
		}
	}
	for _, a := range h.all {
		// The copies give back the room of an actor that was busy once.
		a.absences = append([]absence(nil), a.absences[a.firstEndingAfter(before):]...)
		a.samples = append([]sample(nil), a.samples[sort.Search(len(a.samples), func(i int) bool { return a.samples[i].time >= before }):]...)
		a.runs = append([]run(nil), a.runs[max(sort.Search(len(a.runs), func(i int) bool { return a.runs[i].since > before })-1, 0):]...)
		if isOld(a) {
			a.runs, a.away = nil, nil
			continue
		}
		h.bytes += actorBytes + sampleBytes*(len(a.runs)+len(a.samples))
		for i := range a.absences {
			h.bytes += a.absences[i].bytes()
		}
		for _, s := range a.samples {
			h.bytes += len(s.blob)
		}
	}
	h.all = slices.DeleteFunc(h.all, isOld)
}

func (h *history) visitStacks(visit func(blob string)) {
	for _, a := range h.all {
		for i := range a.absences {
			visit(a.absences[i].details().user)
		}
		for _, s := range a.samples {
			visit(s.blob)
		}
		if a.away != nil {
			visit(a.away.details().user)
		}
	}
}
