package kube

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/ktrace/ktrace/runtime/event"
)

// A watchdog tells how long a node has kept its reader waiting. Time spent on the output does not count.
type watchdog struct {
	io.Reader
	// waitingSince is the Unix time in nanoseconds at which the read in hand began, or 0.
	waitingSince atomic.Int64
	// firstRead is when the recording began, likewise.
	firstRead atomic.Int64
	ended     atomic.Bool
}

func (w *watchdog) Read(data []byte) (int, error) {
	w.waitingSince.Store(time.Now().UnixNano())
	n, err := w.Reader.Read(data)
	w.waitingSince.Store(0)
	w.firstRead.CompareAndSwap(0, time.Now().UnixNano())
	w.ended.Store(err != nil)
	return n, err
}

// watch gives up on a node that is silent when it should not be: before its recording begins, and after its time is up.
func (r *Run) watch(stopping, alive context.Context, kill context.CancelCauseFunc, node int, w *watchdog) {
	var due time.Time
	for isNamed := false; pause(alive, time.Second/4); {
		since, first := w.waitingSince.Load(), w.firstRead.Load()
		if due.IsZero() && (stopping.Err() != nil || first != 0 && time.Since(time.Unix(0, first)) > r.Duration) {
			due = time.Now()
		}
		if since == 0 || first != 0 && due.IsZero() {
			continue
		}
		silence := time.Since(time.Unix(0, since))
		if first != 0 {
			silence = min(silence, time.Since(due))
		}
		if silence > r.Timeout {
			kill(fmt.Errorf("the node has sent nothing within the --timeout of %v", r.Timeout))
		} else if silence > slowAfter && !isNamed {
			isNamed = true
			r.tell(node, event.Note, "still waiting for the node's tracer")
		}
	}
}
