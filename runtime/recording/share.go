package recording

import (
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/recording/internal/chunk"
)

// A merge holds the coming event of every recording, so what each reader keeps is multiplied by their number.
// They divide fixed budgets, and a map, with the names that come before it, stays in its file until its turn.

const (
	// windowBudget is for the readers' windows in all. Each halving of a window doubles the work of decompressing.
	windowBudget = 24 << 20
	minWindow    = 16 << 10
	// decodedBudget is for the frames of their decoded stacks.
	decodedBudget = 2 * maxDecoded
	// largeEvent is how many bytes of an event's items are read before looking whether it can wait.
	largeEvent = 8 << 10
)

// share prepares the reader to be one of several that take turns, and reports whether it can postpone.
// One that reads a pipe cannot, and keeps whole chunks and maps.
func (r *Reader) share(decoder *chunk.Decoder, readers int) bool {
	r.names.maxDecoded = min(maxDecoded, decodedBudget/readers)
	return r.items.share(decoder, max(windowBudget/readers, minWindow))
}

// postpone looks for the end of the event that has an item at a place, and goes back there.
// If the event is a map, it returns one with only what filters look at, and readPostponed gives the whole.
func (r *Reader) postpone(from place) *event.Map {
	r.items.place = from
	defer func() { r.items.place = from }()
	for {
		t, item, err := r.items.next()
		if err != nil {
			return nil // reading on meets the error in its place
		}
		if mayLeadToMap(t) {
			continue
		}
		f := fields{rest: item}
		_, flags, time := f.number(), f.number(), f.number()
		if t != tagMap || flags&mapInRecord != 0 {
			return nil
		}
		r.postponed = true
		return &event.Map{Time: time, Window: flags&mapWindow != 0}
	}
}

// mayLeadToMap reports whether a writer puts such items between the start of a map and its end.
func mayLeadToMap(t tag) bool {
	return t == tagFrame || t == tagAnswer || t == tagForget || t == tagMapSchema || t == tagEntries
}

func (r *Reader) readPostponed() (event.Event, error) {
	r.postponed = false
	return r.read(false)
}

// release frees what a reader holds once its last event has been written.
func (r *Reader) release() {
	r.names.forget()
	r.items.window, r.items.buffer, r.entries = nil, nil, nil
}
