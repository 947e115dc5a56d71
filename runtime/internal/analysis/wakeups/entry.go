package wakeups

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/runtime/event"
)

// An entry is the Data of a finding. Each unit's parts come before it. Recordings keep these names.
type entry struct {
	Kind kind   `json:"kind"`
	NS   uint64 `json:"ns,omitempty"`

	// These are a part's. Waker is where the path ends, if it cannot go on there.
	Cause cause        `json:"cause,omitempty"`
	On    event.Thread `json:"on,omitzero"`
	Call  string       `json:"call,omitempty"`
	Path  []step       `json:"path,omitempty"`
	Waker *step        `json:"waker,omitempty"`

	// These are a unit's. A minor one is in the table of causes, and is not printed as text.
	Label       event.Text `json:"label,omitempty"`
	IsPipelined bool       `json:"pipelined,omitempty"`
	IsMinor     bool       `json:"minor,omitempty"`

	// Units is how many were timed in all.
	Units uint64 `json:"units,omitempty"`
}

type kind string

const (
	kindPart kind = "part"
	kindUnit kind = "unit"
	kindEnd  kind = "end"
)

// A step is a hop as it is reported.
type step struct {
	Link link `json:"link,omitempty"`
	event.Thread
	IsGoroutine bool `json:"goroutine,omitempty"`
}

type part struct {
	entry
	user, kernel string
}

// An explanation is a unit's parts. It holds nothing of the history.
type explanation struct {
	entry
	start  uint64
	parts  []part
	slices []event.Slice
}

func (e *explanation) bytes() int {
	const each = 256
	size := each + len(e.slices)*each/2
	for i := range e.parts {
		size += each + len(e.parts[i].user) + len(e.parts[i].kernel)
	}
	return size
}

func stepsOf(path *hop) (steps []step) {
	for ; path != nil; path = path.parent {
		steps = append(steps, step{path.link, path.to.Thread, path.to.isGoroutine})
	}
	slices.Reverse(steps)
	return steps
}

// summarise adds up the stretches that are alike.
func summarise(u *unit, w *walk) *explanation {
	e := &explanation{entry: entry{Kind: kindUnit, NS: u.to - u.from, Label: event.Text(u.label), IsPipelined: u.isPipelined, On: u.thread.Thread}, start: u.from}
	type key struct {
		cause        cause
		actor, waker *actor
		path         *hop
		call         int32
		user, kernel *event.Stack
	}
	// Stacks that are alike differ in their blobs' times.
	distinct := map[string]*event.Stack{}
	stack := func(tag typetag.Kind, blob string) *event.Stack {
		const time = 8
		if len(blob) <= time {
			return nil
		}
		if distinct[blob[time:]] == nil {
			distinct[blob[time:]] = w.names.Stack(tag, []byte(blob))
		}
		return distinct[blob[time:]]
	}
	index := map[key]int{}
	for _, s := range w.stretches {
		k := key{s.cause, s.actor, s.waker, s.path, s.stacks.call, stack(typetag.Ustack, s.stacks.user), stack(typetag.Kstack, s.stacks.kernel)}
		if _, known := index[k]; !known {
			p := part{entry{Kind: kindPart, Cause: s.cause, On: s.actor.Thread, Path: stepsOf(s.path)}, s.stacks.user, s.stacks.kernel}
			if s.cause != runQueue {
				p.Call = w.callOf(s.stacks)
			}
			if s.waker != nil {
				p.Waker = &step{Link: s.link, Thread: s.waker.Thread}
			}
			index[k], e.parts = len(e.parts), append(e.parts, p)
		}
		e.parts[index[k]].NS += s.to - s.from
	}
	slices.SortStableFunc(e.parts, func(a, b part) int { return cmp.Compare(b.NS, a.NS) })
	e.slices = slicesOf(u, w)
	return e
}

// slicesOf draws the unit, and the longest of its waits and stretches.
func slicesOf(u *unit, w *walk) []event.Slice {
	var drawn []event.Slice
	for _, held := range w.waits {
		by := held.hop.to.Thread
		name := step{held.link, by, held.hop.to.isGoroutine}.sentence()
		drawn = append(drawn, event.Slice{Name: event.Text(name), Start: held.from, End: held.interval.to, On: held.actor.Thread, EndedBy: &by})
	}
	for i, s := range w.stretches {
		if last := len(drawn) - 1; i > 0 && s.cause == w.stretches[i-1].cause && drawn[last].On == s.actor.Thread && drawn[last].End == s.from {
			drawn[last].End = s.to
		} else {
			drawn = append(drawn, event.Slice{Name: event.Text((&entry{Cause: s.cause}).sentence()), Start: s.from, End: s.to, On: s.actor.Thread})
		}
	}
	const most = 200
	slices.SortStableFunc(drawn, func(a, b event.Slice) int { return cmp.Compare(b.End-b.Start, a.End-a.Start) })
	whole := event.Slice{Name: event.Text(u.label), Start: u.taken, End: u.to, On: u.thread.Thread}
	return append([]event.Slice{whole}, drawn[:min(len(drawn), most)]...)
}

// send writes findings that all have the unit's thread, so that a filter keeps all of them or none.
func (a *analyser) send(e *explanation, isMinor bool) error {
	whole := event.Finding{Time: e.start + e.NS, PID: e.On.PID, TID: e.On.TID, Comm: e.On.Comm}
	for i := range e.parts {
		p, f := &e.parts[i], whole
		labels := []event.Text{e.Label}
		for _, s := range p.Path {
			labels = append(labels, event.Text(s.sentenceWith(string(s.Comm))))
		}
		f.Sample = &event.Sample{Labels: append(labels, event.Text(p.sentence())), Measure: "slow", Unit: "nanoseconds", Weight: int64(p.NS)}
		f.UserStack, f.KernelStack = []byte(p.user), []byte(p.kernel)
		if err := a.write(&f, &p.entry); err != nil {
			return err
		}
	}
	whole.Slices, e.IsMinor = e.slices, isMinor
	return a.write(&whole, &e.entry)
}

func (a *analyser) write(f *event.Finding, e *entry) (err error) {
	if f.Data, err = json.Marshal(e); err != nil {
		return err
	}
	f.Tool = toolName
	return a.run.Write(f)
}

func nameOf(t event.Thread) string { return fmt.Sprintf("%s/%d", t.Comm, t.TID) }

func (s step) sentence() string { return s.sentenceWith(nameOf(s.Thread)) }

var linkSentences = map[link]string{
	byLock: "waiting for a lock, which %s released", byGIL: "waiting for the GIL, which %s held", byChannel: "waiting on a channel for %s",
	bySocket: "waiting on a socket for %s", byPipe: "waiting on a pipe for %s", byEnd: "waiting for the end of %s",
	bySignal: "waiting for a signal from %s", byStart: "waiting to be started by %s", byQueue: "in the socket's queue, until %s read it",
}

func (s step) sentenceWith(name string) string {
	if s.IsGoroutine {
		name = "a goroutine of " + string(s.Comm)
	}
	return fmt.Sprintf(cmp.Or(linkSentences[s.Link], "waiting to be woken by %s"), name)
}

var causeSentences = map[cause]string{
	onCPU: "on a CPU", runQueue: "waiting for a CPU", goScheduler: "waiting for Go's scheduler",
	disk: "waiting for the disk", network: "waiting for the network", timer: "waiting for a timer", interrupt: "waiting for an interrupt",
	kernelThread: "waiting for a kernel thread", wasStopped: "stopped or frozen", notTraced: "waiting for a process that is not traced",
	lostEvents: "not explained, since events were lost", tooOld: "not explained, since it is older than the history",
}

// sentence says what a part's actor did, without the ids that differ from one unit to the next.
func (e *entry) sentence() string {
	text := cmp.Or(causeSentences[e.Cause], "not explained")
	if e.Waker != nil {
		text += ", " + cmp.Or(string(e.Waker.Comm), "unnamed")
	}
	if e.Call != "" {
		return "in " + e.Call + ", " + text
	}
	return text
}
