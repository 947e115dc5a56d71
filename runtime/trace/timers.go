package trace

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// longestLag is how far an interval may fall behind before it gives up on firings, and counts them.
const longestLag = time.Second

// A timer is the schedule of one interval probe.
type timer struct {
	period, due time.Duration
	fire        func()
	skipped     *atomic.Uint64
}

// runTimers fires the timers until stop is closed: each expiry once, in the
// order of their times, and those due together in the order given.
func runTimers(timers []*timer, stop <-chan struct{}) {
	for _, t := range timers {
		t.due = t.period
	}
	for start := time.Now(); !isClosed(stop); {
		next := slices.MinFunc(timers, func(a, b *timer) int { return cmp.Compare(a.due, b.due) })
		wait := next.due - time.Since(start)
		if wait > 0 {
			sleep(wait, stop)
			continue
		}
		if -wait > longestLag {
			missed := (-wait - longestLag) / next.period
			next.skipped.Add(uint64(missed))
			next.due += missed * next.period
		}
		next.fire()
		next.due += next.period
	}
}

// sleep waits for part or all of a time. Go's timers can be a millisecond late, so the kernel does the last stretch.
func sleep(wait time.Duration, stop <-chan struct{}) {
	const lastStretch = 2 * time.Millisecond
	if wait <= lastStretch {
		_ = unix.Nanosleep(&unix.Timespec{Nsec: int64(wait)}, nil) // the caller looks at the clock again
		return
	}
	select {
	case <-time.After(wait - lastStretch):
	case <-stop:
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
