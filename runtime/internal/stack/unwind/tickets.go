package unwind

import (
	"sync"
	"time"

	"github.com/ktrace/ktrace/bpf/object"
)

// Rest is what a ticket stands for: the frames from the one at which the probe stopped on, and why they end.
type Rest struct {
	Frames []uint64
	End    object.StackEnd
}

// tickets holds the results of the copies. Like a process, a ticket is forgotten only once nothing refers to it.
type tickets struct {
	mu      sync.Mutex
	results map[uint64]*result
	// afterPrune is how many the last Prune left.
	afterPrune int
}

type result struct {
	Rest
	done chan struct{}
	time uint64 // of the capture; 0 until it is done
	kept bool
}

func (t *tickets) expect(ticket uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.results == nil {
		t.results = map[uint64]*result{}
	}
	t.results[ticket] = &result{done: make(chan struct{})}
}

func (t *tickets) finish(ticket uint64, rest Rest, time uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.results[ticket]
	r.Rest, r.time = rest, time
	close(r.done)
}

func (t *tickets) find(ticket uint64) *result {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.results[ticket]
}

// Finish returns the rest of a stack that ends in a ticket. It waits for the file's table to be built.
func (u *Unwinder) Finish(ticket uint64) (Rest, bool) {
	// The ring is read in order, so a probe that is preempted in the middle of its copy holds up the later ones.
	const tries, pause = 100, time.Millisecond
	r := u.tickets.find(ticket)
	for try := 0; r == nil && try < tries; try++ {
		time.Sleep(time.Duration(min(try, 1)) * pause)
		u.Poll()
		r = u.tickets.find(ticket)
	}
	if r == nil {
		return Rest{}, false
	}
	select {
	case <-r.done:
	case <-u.closing:
	}
	u.tickets.mu.Lock()
	defer u.tickets.mu.Unlock()
	return r.Rest, r.time != 0
}

// NeedsPrune reports whether so many tickets have been issued that Prune is worth its cost.
func (u *Unwinder) NeedsPrune() bool {
	const minStep = 16 << 10
	t := &u.tickets
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.results) >= t.afterPrune+max(minStep, t.afterPrune/2)
}

// Keep saves a ticket from the next Prune.
func (u *Unwinder) Keep(ticket uint64) {
	u.tickets.mu.Lock()
	defer u.tickets.mu.Unlock()
	if r := u.tickets.results[ticket]; r != nil {
		r.kept = true
	}
}

// Prune forgets the tickets from before a boot time that were not kept.
func (u *Unwinder) Prune(before uint64) {
	t := &u.tickets
	t.mu.Lock()
	defer t.mu.Unlock()
	for ticket, r := range t.results {
		if r.time != 0 && r.time < before && !r.kept {
			delete(t.results, ticket)
		}
		r.kept = false
	}
	t.afterPrune = len(t.results)
}
