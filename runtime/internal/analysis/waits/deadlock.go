package waits

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/ktrace/ktrace/runtime/internal/kernel/tasks"
)

// secondLook is how long a cycle must stand still. A wake-up that is on its way has come by then.
const secondLook = 200 * time.Millisecond

// markCycles numbers the sets of threads that wait for each other, and returns those in which all that could help is stuck too.
func markCycles(threads []*thread) (stuck []*thread) {
	waiters := map[*thread][]*thread{}
	var free []*thread
	isFree := map[*thread]bool{}
	for _, t := range threads {
		for _, other := range t.waitsFor {
			waiters[other] = append(waiters[other], t)
		}
		if t.cycle = 0; !t.wait.certain || len(t.waitsFor) == 0 {
			free, isFree[t] = append(free, t), true
		}
	}
	// Any one holder may end a wait.
	for i := 0; i < len(free); i++ {
		for _, t := range waiters[free[i]] {
			if !isFree[t] {
				free, isFree[t] = append(free, t), true
			}
		}
	}
	for number, cycle := range cycles(threads, waiters) {
		for _, t := range cycle {
			t.cycle = number + 1
		}
		if !isFree[cycle[0]] {
			stuck = append(stuck, cycle...)
		}
	}
	return stuck
}

// cycles returns the strongly connected components that have an edge, by Kosaraju's two searches.
func cycles(threads []*thread, waiters map[*thread][]*thread) (found [][]*thread) {
	seen := map[*thread]bool{}
	var order []*thread
	var visit func(t *thread, next func(*thread) []*thread)
	visit = func(t *thread, next func(*thread) []*thread) {
		if seen[t] {
			return
		}
		seen[t] = true
		for _, other := range next(t) {
			visit(other, next)
		}
		order = append(order, t)
	}
	for _, t := range threads {
		visit(t, func(t *thread) []*thread { return t.waitsFor })
	}
	finished := order
	clear(seen)
	for _, t := range slices.Backward(finished) {
		order = nil
		visit(t, func(t *thread) []*thread { return waiters[t] })
		if len(order) > 1 || len(order) == 1 && slices.Contains(t.waitsFor, t) {
			found = append(found, order)
		}
	}
	return found
}

// findDeadlocks confirms each by a second look. The waits are read again between two looks that find
// that none of the threads has run, so they all held at one moment.
func (s *survey) findDeadlocks() error {
	suspects := markCycles(s.sorted())
	if len(suspects) == 0 {
		return nil
	}
	time.Sleep(secondLook)
	involved := reachable(suspects)
	again, now, err := s.readAgain(involved)
	for range maxPolls {
		if err != nil || !catchUpPollers(involved, now) {
			break
		}
		time.Sleep(secondLook / maxPolls)
		again, now, err = s.readAgain(involved)
	}
	for i, t := range involved {
		stands := now[t.TID] != nil && now[t.TID].StillAt(t.Task) && (!t.wait.polls || again[i].object == t.wait.object)
		t.wait.certain = stands && again[i].certain && slices.Equal(again[i].holders, t.wait.holders) && maps.Equal(again[i].references, t.wait.references)
	}
	// A thread that has started since may be able to help.
	for _, task := range now {
		if s.threads[task.TID] != nil {
			continue
		}
		for _, t := range involved {
			t.wait.certain = t.wait.certain && !slices.ContainsFunc(t.wait.holders, func(h holder) bool { return h.tid == 0 && h.pid == task.PID })
		}
	}
	for _, t := range markCycles(s.sorted()) {
		t.deadlocked = true
	}
	return cmp.Or(err, s.failure)
}

// readAgain reads what some threads wait for, and then looks at them.
func (s *survey) readAgain(threads []*thread) (waits []wait, now map[uint32]*tasks.Task, err error) {
	s.files, s.everyTask = nil, nil
	var earlier []*tasks.Task
	for _, t := range threads {
		t.process.forget()
		earlier = append(earlier, t.Task)
	}
	for _, t := range threads {
		waits = append(waits, s.waitOf(t))
	}
	now, err = s.lookAgain(earlier)
	return waits, now, err
}

// maxPolls bounds how often the look is repeated for threads that wake by themselves.
const maxPolls = 8

// catchUpPollers takes the latest look as the first one for each such thread that has run, and reports whether there was any.
func catchUpPollers(threads []*thread, now map[uint32]*tasks.Task) (found bool) {
	for _, t := range threads {
		if task := now[t.TID]; t.wait.polls && task != nil && !task.StillAt(t.Task) {
			t.Task, found = task, true
		}
	}
	return found
}

// reachable returns some threads, and all that they wait for.
func reachable(from []*thread) []*thread {
	found, seen := slices.Clone(from), map[*thread]bool{}
	for _, t := range from {
		seen[t] = true
	}
	for i := 0; i < len(found); i++ {
		for _, other := range found[i].waitsFor {
			if !seen[other] {
				found, seen[other] = append(found, other), true
			}
		}
	}
	return found
}
