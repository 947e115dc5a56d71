package heap

import "math"

// A moment is a time, and how far a process had come by then.
type moment struct {
	time uint64
	progress
}

// A window is a time in which each of a process's blocks was seen. A short one stands for the gaps too.
type window struct {
	from, to moment
	isShort  bool
}

// since returns what lies between two moments. A process's counts are gone once it has ended.
func (m moment) since(earlier moment) moment {
	less := func(a, b uint64) uint64 { return a - min(a, b) }
	return moment{less(m.time, earlier.time), progress{less(m.faults, earlier.faults), less(m.calls, earlier.calls)}}
}

func (m moment) plus(other moment) moment {
	return moment{m.time + other.time, progress{m.faults + other.faults, m.calls + other.calls}}
}

// settling is the age that a sample needs to count, in a trace of some length. A younger one may just not have been written over yet.
func settling(length uint64) uint64 { return min(length/5, 10*second) }

// A basis is the measure by which the windows are compared with the whole.
type basis string

const (
	byFaults basis = "page faults"
	byCalls  basis = "system calls"
	byTime   basis = "time"
)

// An extrapolation says what the samples from before some time stand for.
type extrapolation struct {
	// end is where the time that they stand for ends.
	end uint64
	// scale is the number of blocks for each. It is 0 if some gap has no window to stand for it.
	scale float64
	basis basis
}

func (p *process) extrapolate(until uint64) extrapolation {
	end, sampled, whole := p.measured, moment{}, moment{}
	e := extrapolation{end: max(end.time, until)}
	for _, w := range p.windows {
		if w.from.time >= until {
			end, e.end = w.from, w.from.time
			break
		}
		if !w.isShort && (w.to.time == 0 || w.to.time >= until) {
			end, e.end = w.from, until
			break
		}
		if w.isShort {
			sampled = sampled.plus(w.to.since(w.from))
		} else {
			whole = whole.plus(w.to.since(w.from))
		}
	}
	if sampled.time == 0 {
		return e
	}
	e.scale, e.basis = scaleOf(end.since(moment{p.start, p.before}).since(whole), sampled)
	return e
}

// scaleOf prefers page faults, which go with growth. A few of them are a rough measure, so they then only overrule another
// that they contradict. Time is the last choice, since probes slow a busy process.
func scaleOf(all, sampled moment) (float64, basis) {
	const enoughFaults, enoughCalls, deviations = 10, 30, 3
	ratio := func(all, part uint64) float64 { return max(float64(all)/float64(max(part, 1)), 1) }
	faults, calls, time := ratio(all.faults, sampled.faults), ratio(all.calls, sampled.calls), ratio(all.time, sampled.time)
	hasCalls := sampled.calls >= enoughCalls || sampled.calls > sampled.faults && calls > time
	expectedFaults := float64(all.faults) / calls
	contradicts := expectedFaults-deviations*math.Sqrt(expectedFaults) > float64(sampled.faults)
	switch {
	case sampled.faults >= enoughFaults, sampled.faults > 0 && faults > time && (!hasCalls || contradicts):
		return faults, byFaults
	case hasCalls:
		return calls, byCalls
	}
	return time, byTime
}

func (b block) class() uint64 { return (b.size + 15) / 16 }

// replacingClasses returns the size classes whose samples are not to be believed.
//
// A leak may well take the place of a block that was just freed, but some other block of its size must then go
// elsewhere. If far more seem held than ever went elsewhere, they only replace each other, with the same content.
func (p *process) replacingClasses() map[uint64]bool {
	const enough, farMore = 20, 4
	recycled, classes := map[uint64]float64{}, map[uint64]bool{}
	for _, b := range p.blocks {
		if b.isSample && b.isRecycled {
			recycled[b.class()]++
		}
	}
	for class, count := range recycled {
		classes[class] = count >= enough && count > farMore*p.gained[class]
	}
	return classes
}
