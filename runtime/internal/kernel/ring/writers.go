package ring

import (
	"sync/atomic"
	"time"
)

// longestStall is how long the other CPUs' records wait for one that has its time and is not yet in its ring.
const longestStall = 250 * time.Millisecond

// writers tells up to what time every CPU has written its records. A virtual
// CPU can stall for long in the middle of one, and so can a preempted uprobe.
type writers struct {
	flags []*atomic.Uint32
	// idle holds when each flag was last seen clear.
	idle []uint64
}

func newWriters(flags []*atomic.Uint32, now uint64) writers {
	w := writers{flags: flags, idle: make([]uint64, len(flags))}
	for cpu := range w.idle {
		w.idle[cpu] = now
	}
	return w
}

// written returns a time, now at the latest, before which no record is still on its way to a ring.
func (w *writers) written(now uint64) uint64 {
	oldest := now
	for cpu, flag := range w.flags {
		if flag.Load() == 0 {
			w.idle[cpu] = now
		} else if now-w.idle[cpu] > uint64(longestStall) {
			flag.Store(0) // the script may have left the statement halfway
			w.idle[cpu] = now
		}
		oldest = min(oldest, w.idle[cpu])
	}
	return oldest
}
