package unwind

import (
	"sync"
	"time"

	"github.com/ktrace/ktrace/bpf/object"
)

// Rest is what a cookie stands for: the frames from the one at which the probe stopped on, and why they end.
type Rest struct {
	Frames []uint64
	End    object.StackEnd
	// Interpreted is set if user space has walked an interpreter's frames too.
	Interpreted *Interpreted
}

// Interpreted is the result of an interpreter's walk.
type Interpreted struct {
	Build uint32
	Words []uint64
	// End is EndUntold if the process has no interpreter.
	End object.StackEnd
	// Late is set if the native walk has passed frames without a rule before it knew of the build.
	Late bool
}

// cookies holds the results of the copies. Like a process, a cookie is forgotten only once nothing refers to it.
type cookies struct {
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

func (t *cookies) expect(cookie uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.results == nil {
		t.results = map[uint64]*result{}
	}
	t.results[cookie] = &result{done: make(chan struct{})}
}

func (t *cookies) finish(cookie uint64, rest Rest, time uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.results[cookie]
	r.Rest, r.time = rest, time
	close(r.done)
}

func (t *cookies) find(cookie uint64) *result {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.results[cookie]
}

// Finish returns the rest of a stack that ends in a cookie. It waits for the file's table to be built.
func (u *Unwinder) Finish(cookie uint64) (Rest, bool) {
	// The ring is read in order, so a probe that is preempted in the middle of its copy holds up the later ones.
	const tries, pause = 100, time.Millisecond
	r := u.cookies.find(cookie)
	for try := 0; r == nil && try < tries; try++ {
		time.Sleep(time.Duration(min(try, 1)) * pause)
		u.Poll()
		r = u.cookies.find(cookie)
	}
	if r == nil {
		return Rest{}, false
	}
	select {
	case <-r.done:
	case <-u.closing:
	}
	u.cookies.mu.Lock()
	defer u.cookies.mu.Unlock()
	return r.Rest, r.time != 0
}

// NeedsPrune reports whether so many cookies have been issued that Prune is worth its cost.
func (u *Unwinder) NeedsPrune() bool {
	const minStep = 16 << 10
	t := &u.cookies
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.results) >= t.afterPrune+max(minStep, t.afterPrune/2)
}

// Keep saves a cookie from the next Prune.
func (u *Unwinder) Keep(cookie uint64) {
	u.cookies.mu.Lock()
	defer u.cookies.mu.Unlock()
	if r := u.cookies.results[cookie]; r != nil {
		r.kept = true
	}
}

// Prune forgets the cookies from before a boot time that were not kept.
func (u *Unwinder) Prune(before uint64) {
	t := &u.cookies
	t.mu.Lock()
	defer t.mu.Unlock()
	for cookie, r := range t.results {
		if r.time != 0 && r.time < before && !r.kept {
			delete(t.results, cookie)
		}
		r.kept = false
	}
	t.afterPrune = len(t.results)
}
