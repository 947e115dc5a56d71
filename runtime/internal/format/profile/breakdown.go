package profile

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

// Thread says whose a stack is. One from a map has only a Name, which is the rest of its key.
type Thread struct {
	Node string `json:"node"`
	PID  uint32 `json:"pid"`
	TID  uint32 `json:"tid"`
	Name string `json:"name"`
}

// A slot is a stretch of time, in nanoseconds after the breakdown's zero. That of a moment is
// empty, and stands for the step that starts there.
type slot struct{ from, to int64 }

// unknown is the start of a window whose predecessor was not seen, and both ends of the slot of a stack without a time.
const unknown = math.MinInt64

// A cell holds the part of a sample's weight that one thread had in one slot.
type cell struct {
	sample, thread int
	slot
}

// breakdown divides the samples' weights by thread and time. Its slots grow with
// the run, so that they stay a few hundred however many events there are.
type breakdown struct {
	zero        time.Time
	threads     numbering[Thread]
	weights     map[cell]int64
	step        int64
	first, last int64 // of the moments
	windows     int   // how many were added
}

const maxSteps = 500

// BreakDown makes an empty profile also keep whose each stack is and when it came, for the page to choose by.
// Times count from zero or, if that is not set, from the first one.
func (p *Profile) BreakDown(zero time.Time) {
	p.parts = &breakdown{zero: zero, weights: map[cell]int64{}, step: int64(time.Microsecond), first: math.MaxInt64, last: math.MinInt64}
}

func (b *breakdown) offset(at time.Time) int64 {
	if at.IsZero() {
		return unknown
	}
	if b.zero.IsZero() {
		b.zero = at
	}
	// A damaged recording may have any time, and differences must not overflow.
	const limit = math.MaxInt64 / 4
	return min(max(int64(at.Sub(b.zero)), -limit), limit)
}

// moment returns the slot of the step that holds a time.
func (b *breakdown) moment(at time.Time) slot {
	offset := b.offset(at)
	if offset == unknown {
		return slot{unknown, unknown}
	}
	b.first, b.last = min(b.first, offset), max(b.last, offset)
	if (b.last-b.first)/b.step >= maxSteps {
		b.coarsen()
	}
	return b.stepAt(offset)
}

func (b *breakdown) stepAt(offset int64) slot {
	start := offset - (offset%b.step+b.step)%b.step
	return slot{start, start}
}

// coarsen goes through the steps 1, 5, 10, 50 and so on. They are round, and each divides the next, so no cell is split.
func (b *breakdown) coarsen() {
	b.step = int64(time.Microsecond)
	for factor := int64(5); (b.last-b.first)/b.step >= maxSteps; factor = 10 / factor {
		b.step *= factor
	}
	coarse := make(map[cell]int64, len(b.weights))
	for c, weight := range b.weights {
		if c.from == c.to && c.from != unknown {
			c.slot = b.stepAt(c.from)
		}
		coarse[c] += weight
	}
	b.weights = coarse
}

// window returns the slot of a map's print.
func (b *breakdown) window(from, to time.Time) slot {
	s := slot{b.offset(from), b.offset(to)}
	if s.to != unknown {
		s.from = min(s.from, s.to-1)
	}
	return s
}

// joinWindows makes one of neighbouring windows that are short beside the whole run.
func (b *breakdown) joinWindows(samples []sample) {
	type window struct {
		measure int
		slot
	}
	joined := map[window]*slot{}
	first, last := int64(math.MaxInt64), int64(math.MinInt64)
	for c := range b.weights {
		if c.from != c.to && c.from != unknown {
			joined[window{samples[c.sample].measure, c.slot}] = nil
			first, last = min(first, c.from), max(last, c.to)
		}
	}
	growing := map[int]*slot{} // by measure
	for _, w := range slices.SortedFunc(maps.Keys(joined), func(x, y window) int { return cmp.Or(cmp.Compare(x.from, y.from), cmp.Compare(x.to, y.to)) }) {
		s := growing[w.measure]
		if s == nil || w.to-s.from > (last-first)/(maxSteps/2) {
			s = &w.slot
		}
		joined[w], growing[w.measure] = s, s
		s.to = max(s.to, w.to)
	}
	coarse := map[cell]int64{}
	for c, weight := range b.weights {
		if s := joined[window{samples[c.sample].measure, c.slot}]; s != nil {
			c.slot = *s
		}
		coarse[c] += weight
	}
	b.weights = coarse
}

// timeline puts the slots of one measure in order, and gives the start and end of each. It gives none
// unless they are several, all have a time, and none overlaps the next, as the windows of several machines do.
func (b *breakdown) timeline(slots []slot) (index map[slot]int, edges []int64) {
	slices.SortFunc(slots, func(x, y slot) int { return cmp.Or(cmp.Compare(x.to, y.to), cmp.Compare(x.from, y.from)) })
	if len(slots) < 2 || slots[0].to == unknown {
		return nil, nil
	}
	longest := int64(1)
	for _, s := range slots {
		if s.from != unknown {
			longest = max(longest, s.to-s.from)
		}
	}
	index = map[slot]int{}
	for i, s := range slots {
		index[s] = i
		switch s.from {
		case s.to:
			s.to += b.step
		case unknown:
			s.from = s.to - longest
		}
		if i > 0 && (s.from < edges[len(edges)-1] || slots[i].from == unknown) {
			return nil, nil
		}
		edges = append(edges, s.from, s.to)
	}
	return index, edges
}
