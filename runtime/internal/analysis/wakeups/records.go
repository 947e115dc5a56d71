package wakeups

import (
	"fmt"

	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/event"
)

// A reader takes one kind of the records of slow.kt. Its first value is a thread's id in the first pid namespace.
type reader struct {
	// shape has each value's number of members, or 0 for one that is no tuple.
	shape []int
	take  func(a *analyser, r *event.Record, fields decode.Value)
}

var readers = map[string]reader{
	"tick":     {[]int{0}, func(*analyser, *event.Record, decode.Value) {}},
	"call":     {[]int{0, 0}, (*analyser).takeCall},
	"request":  {[]int{0, 0, 0, 6, 3}, (*analyser).takeRequest},
	"leaving":  {[]int{0, 0, 0}, (*analyser).takeLeaving},
	"waking":   {[]int{0, 0}, (*analyser).takeWaking},
	"resumed":  {[]int{0, 4, 8, 0}, (*analyser).takeResumed},
	"waited":   {[]int{0, 0, 0}, (*analyser).takeWaited},
	"sample":   {[]int{0, 0}, (*analyser).takeSample},
	"received": {[]int{0, 5}, (*analyser).takeReceived},
	"parking":  {[]int{0, 0}, (*analyser).takeParking},
	"changing": {[]int{0, 0, 0, 0}, (*analyser).takeChanging},
}

// readerOf checks the record's shape, since a script may be a changed copy.
func readerOf(schema *event.Schema) (reader, error) {
	members := schema.Plan.Root.Members
	var r reader
	if len(members) > 0 {
		r = readers[members[0].Name]
	}
	fits := r.take != nil && len(members) == len(r.shape)
	for i := 0; fits && i < len(members); i++ {
		fits = r.shape[i] == 0 || len(members[i].Type.Members) == r.shape[i]
	}
	if !fits {
		return r, fmt.Errorf("%s:%d: the tool %s has no use for such a record: in its script, print with printf", schema.Place.File, schema.Place.Line, toolName)
	}
	return r, nil
}

func keyOf(fields decode.Value) uint32 { return uint32(fields.Member(0).Uint()) }

func blobOf(v decode.Value) string { return string(v.Bytes().Data) }

func (t *actor) rename(pid, tid uint32, comm []byte) {
	if t.PID, t.TID = pid, tid; string(t.Comm) != string(comm) {
		t.Comm = event.Text(comm)
	}
}

// current returns the thread that sent a record about itself.
func (a *analyser) current(r *event.Record, fields decode.Value) *actor {
	t := a.history.thread(keyOf(fields), r.Time())
	t.rename(r.PID(), r.TID(), r.Comm())
	return t
}

func (a *analyser) takeLeaving(r *event.Record, fields decode.Value) {
	t := a.current(r, fields)
	t.leaving, t.leavingKernel = sample{r.Time(), blobOf(fields.Member(1))}, blobOf(fields.Member(2))
}

func (a *analyser) takeWaking(r *event.Record, fields decode.Value) {
	a.history.thread(keyOf(fields), r.Time()).wakerStack = sample{r.Time(), blobOf(fields.Member(1))}
}

// stateOf takes the kernel's bits.
func stateOf(bits uint64) state {
	const interruptible, notInterruptible, idle = 1, 2, 0x400
	switch {
	case bits == 0:
		return preempted
	case bits&(interruptible|idle) != 0:
		return sleeping
	case bits&notInterruptible != 0:
		return uninterruptible
	}
	return stopped
}

func (a *analyser) takeResumed(r *event.Record, fields decode.Value) {
	h, left, woken := a.history, fields.Member(1), fields.Member(2)
	t := h.thread(keyOf(fields), r.Time())
	away := absence{left: left.Member(0).Uint(), resumed: r.Time(), state: stateOf(left.Member(1).Uint()), isIO: left.Member(2).Uint() != 0}
	var previous absence
	if n := len(t.absences); n > 0 {
		previous = t.absences[n-1]
	}
	switch {
	case fields.Member(3).Uint() != 0:
		away.left, away.state = 0, unborn
		if previous.resumed != 0 || t.Comm != "" { // its id was another's
			wakerStack := t.wakerStack
			t, previous = h.newActor(r.Time()), absence{}
			h.threads[keyOf(fields)], t.wakerStack = t, wakerStack
		}
	case away.left == 0: // it has been away since before the trace
		away.state = sleeping
	}
	// A wake-up may come just before its thread has left, but not before it last ran.
	if away.woken = woken.Member(0).Uint(); away.state == preempted {
		away.woken = away.left
	} else if away.woken > previous.resumed {
		comm, _ := woken.Member(7).Text()
		away.waker = h.thread(uint32(woken.Member(1).Uint()), r.Time())
		away.waker.rename(uint32(woken.Member(5).Uint()), uint32(woken.Member(6).Uint()), comm)
		away.level, away.wakerIsTraced, away.wakerIsInKernel = event.Context(woken.Member(2).Uint()), woken.Member(3).Uint() != 0, woken.Member(4).Uint() != 0
	} else {
		away.woken, away.state = away.resumed, unseen
	}
	away.stacks = t.stacksOf(&away)
	h.add(t, away)
}

// stacksOf takes those that were sent during an absence. A softirq has none if it is like the last one.
func (t *actor) stacksOf(away *absence) *stacks {
	var s stacks
	if t.leaving.time >= away.left {
		s.user, s.kernel = t.leaving.blob, t.leavingKernel
	}
	if away.waker != nil && (t.wakerStack.time >= away.woken || away.level == event.InSoftIRQ && !away.wakerIsInKernel) {
		s.waker = t.wakerStack.blob
	}
	if s == (stacks{}) {
		return nil
	}
	return &s
}

// longWait is as in the script.
const longWait = 200_000

// takeWaited gives a stack to the long sleep, or those of the system call, that has just ended.
func (a *analyser) takeWaited(r *event.Record, fields decode.Value) {
	t, blob := a.current(r, fields), blobOf(fields.Member(1))
	// One call may have been preempted, or have slept briefly, since.
	const lookBack = 64
	for i := len(t.absences) - 1; i >= max(len(t.absences)-lookBack, 0); i-- {
		away := &t.absences[i]
		s := away.details()
		if s.call != 0 {
			break
		}
		if away.state == sleeping && away.resumed-away.left >= longWait {
			s.user, s.call = blob, int32(fields.Member(2).Int())+1
			away.stacks, a.history.bytes = &s, a.history.bytes+stacksBytes+len(blob)
		}
	}
}

func (a *analyser) takeSample(r *event.Record, fields decode.Value) {
	t, s := a.current(r, fields), sample{r.Time(), blobOf(fields.Member(1))}
	t.samples, a.history.bytes = append(t.samples, s), a.history.bytes+sampleBytes+len(s.blob)
}

func (a *analyser) takeParking(r *event.Record, fields decode.Value) {
	a.current(r, fields).parking = sample{r.Time(), blobOf(fields.Member(1))}
}

// takeReceived gives a goroutine's last absence the sender of what it has then read.
func (a *analyser) takeReceived(r *event.Record, fields decode.Value) {
	g, _ := a.current(r, fields).running(r.Time())
	if g == nil {
		return
	}
	// It may have been preempted since, and a packet takes a moment to arrive.
	const onItsWay = 1_000_000
	i, sent := len(g.absences)-1, fields.Member(1)
	for i > 0 && g.absences[i].state != sleeping {
		i--
	}
	if time := sent.Member(0).Uint(); i >= 0 && g.absences[i].sender == nil && time <= g.absences[i].woken && time+onItsWay >= g.absences[i].left {
		sender := a.history.thread(uint32(sent.Member(1).Uint()), r.Time())
		comm, _ := sent.Member(4).Text()
		sender.rename(uint32(sent.Member(2).Uint()), uint32(sent.Member(3).Uint()), comm)
		g.absences[i].sender, g.absences[i].sent = sender, time
	}
}

// The states of a goroutine.
const (
	goRunnable, goRunning, goInCall, goWaiting, goDead = 1, 2, 3, 4, 6
)

func (a *analyser) takeChanging(r *event.Record, fields decode.Value) {
	h, t, now := a.history, a.current(r, fields), r.Time()
	key, from, to := goroutineKey{r.PID(), fields.Member(1).Uint()}, fields.Member(2).Uint(), fields.Member(3).Uint()
	g := h.goroutines[key]
	if g == nil || from == goDead {
		g = h.newActor(now)
		g.isGoroutine, h.goroutines[key] = true, g
	}
	g.seen = now
	setRunning := func(g *actor) { t.runs, h.bytes = append(t.runs, run{now, g}), h.bytes+sampleBytes }
	if from == goRunning || from == goInCall {
		if len(t.runs) == 0 { // it has had the thread for as long as anything is known
			t.runs = []run{{0, g}}
		}
		setRunning(nil)
		g.Thread, g.away = t.Thread, &absence{left: now, state: preempted, from: t}
		if to == goWaiting && t.parking.blob != "" {
			g.away.state, g.away.stacks = sleeping, &stacks{user: t.parking.blob}
		} else if to == goWaiting {
			g.away.state = stopped
		}
		t.parking = sample{}
		return
	}
	if g.away == nil { // it left before the trace began, or the runtime stopped it without a word
		g.away = &absence{state: sleeping}
		if n := len(g.absences); n > 0 {
			g.away.state = unseen
		}
	}
	switch to {
	case goRunnable:
		if g.away.woken, g.away.waker, g.away.wakerIsTraced = now, t, true; from == goDead {
			g.away.state = unborn
		}
	case goRunning:
		setRunning(g)
		if g.Thread, g.away.resumed = t.Thread, now; g.away.state != preempted && g.away.waker == nil {
			g.away.woken, g.away.state = now, unseen
		}
		if from == goWaiting && g.away.from == t { // it has only worked for the collector
			g.away.left = now
		}
		h.add(g, *g.away)
		g.away = nil
	}
}
