package wakeups

import (
	"slices"
	"sort"

	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/runtime/event"
)

// A hop is one actor's wait for the next. Hops that are alike are the same value.
type hop struct {
	parent *hop
	link   link
	to     *actor
	depth  int
}

// A stretch is a time on the critical path that has one cause.
type stretch struct {
	interval
	cause cause
	// actor is who spent it, at the end of path. waker is who ended it, if the path cannot go on to that one.
	actor, waker *actor
	path         *hop
	link         link
	stacks       stacks
}

// A wait is a time for which an actor was held up by another.
type wait struct {
	interval
	actor *actor
	*hop
}

// A walk splits a time into stretches that do not overlap. It follows each block to the actor that ended it.
type walk struct {
	*history
	judge
	stretches []stretch
	waits     []wait
	hops      map[hop]*hop
	// blocked holds the actors on the path. returned is set if the walk has come to one of them again.
	blocked  []*actor
	returned bool
}

// A longer chain is not followed.
const maxHops = 64

func newWalk(h *history, j judge) *walk { return &walk{history: h, judge: j, hops: map[hop]*hop{}} }

func (w *walk) extend(path *hop, by link, to *actor) *hop {
	next := hop{parent: path, link: by, to: to}
	if path != nil {
		next.depth = path.depth + 1
	}
	if w.hops[next] == nil {
		w.hops[next] = &next
	}
	return w.hops[next]
}

func (w *walk) keep(s stretch) {
	if s.to > s.from {
		w.stretches = append(w.stretches, s)
	}
}

func clip(i interval, from, to uint64) interval {
	return interval{min(max(from, i.from), i.to), max(min(to, i.to), i.from)}
}

// actorOn returns the goroutine that a thread ran at a time, or else the thread.
func actorOn(thread *actor, at uint64) *actor {
	if goroutine, _ := thread.running(at); goroutine != nil {
		return goroutine
	}
	return thread
}

// explain splits what an actor did. It was running on a thread at some time after that.
func (w *walk) explain(who, thread *actor, during interval, path *hop) {
	w.keep(stretch{interval: clip(during, 0, w.forgotten), cause: tooOld, actor: who, path: path})
	if during = clip(during, w.forgotten, during.to); during.from >= during.to {
		return
	}
	if slices.Contains(w.blocked, who) || len(w.blocked) > maxHops {
		w.returned = true
		w.keep(stretch{interval: during, cause: unexplained, actor: who, path: path})
		return
	}
	w.blocked = append(w.blocked, who)
	defer func() { w.blocked = w.blocked[:len(w.blocked)-1] }()

	i := who.firstEndingAfter(during.from)
	since := w.forgotten
	if i > 0 {
		since = who.absences[i-1].resumed
	}
	for ; i < len(who.absences) && since < during.to; i++ {
		away := &who.absences[i]
		w.running(who, away.from, interval{since, away.left}, during, path)
		w.absent(who, i, during, path)
		since = away.resumed
	}
	if who.away != nil && who.away.from != nil {
		thread = who.away.from
	}
	w.running(who, thread, interval{since, max(since, during.to)}, during, path)
}

// running takes a time in which no record says that an actor was away. That proves nothing if some were lost.
func (w *walk) running(who, thread *actor, all, during interval, path *hop) {
	switch part := clip(during, all.from, all.to); {
	case part.from >= part.to:
	case w.hasGap(all.from, all.to):
		w.keep(stretch{interval: part, cause: lostEvents, actor: who, path: path})
	case who.isGoroutine && thread == nil:
		w.keep(stretch{interval: part, cause: unexplained, actor: who, path: path})
	case who.isGoroutine:
		w.explain(thread, thread, part, path)
	default:
		w.sampled(who, part, path)
	}
}

// sampled gives each sample the time that is nearest to it.
func (w *walk) sampled(thread *actor, during interval, path *hop) {
	samples := thread.samples[sort.Search(len(thread.samples), func(i int) bool { return thread.samples[i].time >= during.from }):]
	s := stretch{interval: during, cause: onCPU, actor: thread, path: path}
	for i := 0; i < len(samples) && samples[i].time <= during.to; i++ {
		if s.stacks.user = samples[i].blob; i+1 < len(samples) && samples[i+1].time <= during.to {
			s.to = samples[i].time + (samples[i+1].time-samples[i].time)/2
			w.keep(s)
			s.interval = interval{s.to, during.to}
		}
	}
	w.keep(s)
}

func (w *walk) absent(who *actor, i int, during interval, path *hop) {
	away := &who.absences[i]
	s := stretch{interval: clip(during, away.left, away.woken), actor: who, path: path, stacks: away.details()}
	if s.from < s.to {
		w.block(s, i)
	}
	if s.interval, s.cause = clip(during, away.woken, away.resumed), runQueue; who.isGoroutine {
		s.cause = goScheduler
	}
	w.keep(s)
}

// block explains a stretch of an actor's absence, in which it was not ready to run.
func (w *walk) block(s stretch, i int) {
	who, away := s.actor, &s.actor.absences[i]
	var found verdict
	switch {
	case away.state == unseen:
		found.cause = unexplained
	case w.hasGap(away.left, away.woken) && who.isGoroutine, w.hasGap(away.woken, away.woken+1): // its wake-up may be another's
		found.cause = lostEvents
	case who.isGoroutine:
		found = w.ofGoroutine(away)
	default:
		found = w.ofThread(away)
		if final, has := w.finalWaker(who, i, found); has && w.try(s, final) {
			return
		}
	}
	w.follow(s, found)
}

func (w *walk) follow(s stretch, found verdict) {
	if found.cause != "" {
		s.cause, s.waker, s.link = found.cause, found.thread, found.link
		w.keep(s)
		return
	}
	waker := actorOn(found.thread, found.at)
	next := w.extend(s.path, found.link, waker)
	w.waits = append(w.waits, wait{s.interval, s.actor, next})
	// A goroutine may learn of a packet some time after it came.
	w.explain(waker, found.thread, clip(s.interval, 0, found.at), next)
	s.interval, s.cause = clip(s.interval, found.at, s.to), goScheduler
	w.keep(s)
}

// try follows a waker unless that one was itself waiting for the path.
func (w *walk) try(s stretch, found verdict) bool {
	stretches, waits, returned := len(w.stretches), len(w.waits), w.returned
	w.returned = false
	w.follow(s, found)
	failed := w.returned
	if w.returned = returned; failed {
		w.stretches, w.waits = w.stretches[:stretches], w.waits[:waits]
	}
	return !failed
}

// finalWaker sees through a wait that timed out or was interrupted, and was at once begun again, as one for Python's GIL is.
func (w *walk) finalWaker(thread *actor, i int, found verdict) (final verdict, has bool) {
	const atOnce, mostRetries = 500_000, 4096
	first := thread.absences[i].details()
	if first.call == 0 || isSleep(w.callOf(first)) {
		return final, false
	}
	var ran uint64
	for next := i + 1; next < min(len(thread.absences), i+mostRetries) && (found.cause == timer || found.link == bySignal && found.cause == "" && !has); next++ {
		away := &thread.absences[next]
		if ran += away.left - thread.absences[next-1].resumed; ran > atOnce {
			break
		}
		s := away.details()
		if away.state == preempted {
			continue
		}
		// A brief wait has no stack to compare.
		if s.call != 0 && (s.call != first.call || !w.samePlace(s.user, first.user)) || s.call == 0 && away.state != sleeping {
			break
		}
		found, ran = w.ofThread(away), 0
		if found.link != "" && found.cause == "" && found.link != bySignal {
			return found, true
		}
		if found.link == bySignal && found.cause == "" && thread.absences[i].level != event.InTask {
			return found, true
		}
	}
	return final, false
}

func (j judge) samePlace(a, b string) bool {
	return slices.EqualFunc(j.frames(typetag.Ustack, a), j.frames(typetag.Ustack, b), func(a, b event.Frame) bool {
		return a.Address == b.Address && a.Line == b.Line
	})
}
