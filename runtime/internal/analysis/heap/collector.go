package heap

import (
	"errors"
	"slices"
	"sort"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/stack/goroutine"
)

// A collector is Go's in one process. Go frees nothing by a call, so its marks say which blocks live.
//
// A block that a collection leaves unmarked is garbage, if it is older than the collection's end. A mark proves it
// reachable only if it is older than the collection's start, since all that is made meanwhile gets one. The end
// of the collection before stands for that start.
type collector struct {
	isOpen  bool
	heap    *goroutine.Heap
	failure error
	// polls has the last time at which each of the recent counts of collections was read.
	polls []poll
	// checked is the count at the last sweep. The blocks from before proven that are left were reachable.
	checked uint32
	proven  uint64
}

type poll struct {
	count uint32
	time  uint64
}

func (c *collector) open(pid uint32) {
	if c.isOpen {
		return
	}
	c.isOpen, c.failure = true, errors.New("it has ended too soon")
	thread := proc.LiveThread(int(pid))
	for _, m := range proc.CodeMappings(thread) {
		file, err := elffile.OpenPath(m.Link(thread))
		if err != nil {
			continue
		}
		if segments := file.CodeSegments(); file.IsGo() && len(segments) > 0 {
			bias := m.Start - m.Offset - (segments[0].Address - segments[0].Offset)
			// Reading through the first thread lasts longer than through any other.
			c.heap, c.failure = goroutine.OpenHeap(file, bias, proc.OpenMemory(thread))
		}
		if file.Close(); c.failure == nil {
			c.poll()
			return
		}
	}
}

// poll reports whether there has been a collection since the last sweep.
func (c *collector) poll() bool {
	if !c.isOpen || c.failure != nil {
		return false
	}
	now := proc.Now()
	count, known := c.heap.Collections()
	if !known {
		return false
	}
	const kept = 8
	c.polls = slices.DeleteFunc(c.polls, func(p poll) bool { return p.count == count })
	c.polls = append(c.polls[max(len(c.polls)-kept, 0):], poll{count, now})
	return count != c.checked
}

// before returns a time at which the collection of some number had not ended, or 0.
func (c *collector) before(number uint32) (time uint64) {
	for _, p := range c.polls {
		if p.count < number {
			time = p.time
		}
	}
	return time
}

// sweep drops Go's garbage. It reports whether a collection has gone unseen, after which a marked object may be another.
func (a *analyser) sweep(p *process) (hasMissed bool) {
	c := &p.collector
	if c.poll(); len(c.polls) == 0 {
		return true
	}
	count := c.polls[len(c.polls)-1].count
	spans, err := c.heap.Spans()
	if err != nil {
		return true
	}
	var garbage []uint64
	oldest := count
	for address, b := range p.blocks {
		if b.family != golang {
			continue
		}
		i := sort.Search(len(spans), func(i int) bool { return spans[i].End > address })
		if i == len(spans) || !fits(&spans[i], address, b.size) {
			if b.born < c.before(count) {
				garbage = append(garbage, address)
			}
			continue
		}
		s := &spans[i]
		if b.born < c.before(s.Swept) && !c.heap.Survived(s, address) {
			garbage = append(garbage, address)
		} else {
			oldest = min(oldest, s.Swept)
		}
	}
	// The marks that were read may have been cleared for the next collection.
	if after, known := c.heap.Collections(); !known || after != count {
		return true
	}
	for _, address := range garbage {
		a.remove(p, address, p.blocks[address])
	}
	hasMissed = count > c.checked+1
	c.checked, c.proven = oldest, max(c.proven, c.before(max(oldest, 1)-1))
	return hasMissed
}

// fits reports whether a block can be one of a span's objects.
func fits(s *goroutine.Span, address, size uint64) bool {
	const header, tiny = 8, 16
	if address < s.Start {
		return false
	}
	offset := (address - s.Start) % s.ElementSize
	return offset+size <= s.ElementSize && (s.ElementSize == tiny || (offset == 0 || offset == header) && size >= s.ElementSize/2)
}
