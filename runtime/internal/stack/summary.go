package stack

import (
	"cmp"
	"maps"
	"slices"
	"strings"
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
	// InGo is set if the last frame is Go's, which needs other advice than C.
	InGo bool
	// InRuntime is set if the last frame is that of a language's runtime, so no compiler's flag would help.
	InRuntime bool
}

// tally counts what the user stacks that have been named lack. A stack is often
// looked up several times, so each capture counts once, until Weigh says that a map's key stands for more.
type tally struct {
	mu      sync.Mutex
	counted map[captureID]weighed
	stops   map[Stop]uint64
	frames  uint64
	unnamed map[string]uint64 // by file
}

type weighed struct {
	Stop
	weight uint64
}

type captureID struct{ time, process uint64 }

// Bounds on the tally. Past them a capture may count again, and further files count as one.
const maxCounted, maxObjects = 1 << 18, 256

func (t *tally) add(b blob, stack *event.Stack, end object.StackEnd, incomplete bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stops == nil {
		t.counted, t.stops, t.unnamed = map[captureID]weighed{}, map[Stop]uint64{}, map[string]uint64{}
	}
	var last string
	var inGo, inRuntime bool
	for i := range stack.Frames {
		frame := &stack.Frames[i]
		if frame.Marker != "" || frame.Inlined || frame.Glue {
			continue
		}
		t.frames, last, inGo = t.frames+1, frame.Object, strings.HasSuffix(frame.File, ".go") || strings.HasPrefix(frame.Symbol, "runtime.")
		inRuntime = frame.Language != ""
		if frame.Symbol == "" && (len(t.unnamed) < maxObjects || t.unnamed[last] > 0) {
			t.unnamed[last]++
		}
	}
	id := captureID{b.time(), b.word(object.StackProcessWord)}
	if !incomplete || t.counted[id].weight > 0 {
		return
	}
	if len(t.counted) >= maxCounted {
		clear(t.counted)
	}
	stop := Stop{last, end, inGo, inRuntime}
	if end == object.EndLimit || end == object.EndNoInterpreter || len(t.stops) >= maxObjects && t.stops[stop] == 0 {
		stop.Object = ""
	}
	t.counted[id] = weighed{stop, 1}
	t.stops[stop]++
}

// HasStops reports whether any stack so far was incomplete.
func (r *Resolver) HasStops() bool {
	r.tally.mu.Lock()
	defer r.tally.mu.Unlock()
	return len(r.tally.stops) > 0
}

// Weigh says how often a user stack that has been named was captured.
func (r *Resolver) Weigh(data []byte, times uint64) {
	t, id := &r.tally, captureID{blob(data).time(), blob(data).word(object.StackProcessWord)}
	t.mu.Lock()
	defer t.mu.Unlock()
	if known := t.counted[id]; known.weight > 0 && times > known.weight {
		t.stops[known.Stop] += times - known.weight
		t.counted[id] = weighed{known.Stop, times}
	}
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
