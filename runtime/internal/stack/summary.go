package stack

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
)

// Stop is a place and a reason at which user stacks have ended before their thread's start.
type Stop struct {
	// Object is the file of the last frame, or empty.
	Object string
	// End is EndUntold for a walk by frame pointers.
	End object.StackEnd
}

// tally counts what the user stacks that have been named lack. A stack is often
// looked up several times, so each capture counts once, and a map's key is one capture.
type tally struct {
	mu      sync.Mutex
	counted map[captureID]bool
	stops   map[Stop]uint64
	frames  uint64
	unnamed map[string]uint64 // by file
}

type captureID struct{ time, process uint64 }

// Bounds on the tally. Past them a capture may count again, and further files count as one.
const maxCounted, maxObjects = 1 << 18, 256

func (t *tally) add(b blob, stack *event.Stack, end object.StackEnd, incomplete bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stops == nil {
		t.counted, t.stops, t.unnamed = map[captureID]bool{}, map[Stop]uint64{}, map[string]uint64{}
	}
	var last string
	for i := range stack.Frames {
		frame := &stack.Frames[i]
		if frame.Marker != "" || frame.Inlined || frame.Glue {
			continue
		}
		t.frames, last = t.frames+1, frame.Object
		if frame.Symbol == "" && (len(t.unnamed) < maxObjects || t.unnamed[last] > 0) {
			t.unnamed[last]++
		}
	}
	id := captureID{b.time(), b.word(object.StackProcessWord)}
	if !incomplete || t.counted[id] {
		return
	}
	if len(t.counted) >= maxCounted {
		clear(t.counted)
	}
	stop := Stop{last, end}
	if end == object.EndLimit || end == object.EndNoInterpreter || len(t.stops) >= maxObjects && t.stops[stop] == 0 {
		stop.Object = ""
	}
	t.counted[id] = true
	t.stops[stop]++
}

// Stops yields the counts of incomplete user stacks, the greatest first.
func (r *Resolver) Stops(yield func(Stop, uint64) bool) {
	r.tally.mu.Lock()
	counts := maps.Clone(r.tally.stops)
	r.tally.mu.Unlock()
	for _, stop := range slices.SortedFunc(maps.Keys(counts), func(a, b Stop) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a.Object, b.Object), cmp.Compare(a.End, b.End))
	}) {
		if !yield(stop, counts[stop]) {
			return
		}
	}
}

// Unnamed returns the file that has the most frames without a name, and their share
// of all user frames in percent. The file is "" for code that has none, such as that of a JIT which no note has dealt with.
func (r *Resolver) Unnamed() (file string, percent int) {
	r.tally.mu.Lock()
	defer r.tally.mu.Unlock()
	var most uint64
	for name, count := range r.tally.unnamed {
		if name == "" && r.advised.Load() {
			continue
		}
		if count > most || count == most && name < file {
			file, most = name, count
		}
	}
	return file, int(100 * most / max(r.tally.frames, 1))
}
