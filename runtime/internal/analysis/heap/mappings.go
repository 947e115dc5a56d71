package heap

import (
	"os"
	"slices"
	"sort"
)

// A mapping is anonymous memory from mmap, or what is left of it.
type mapping struct {
	origin
	start, end uint64
	// isChunk is set once it is known to be one large block of glibc's.
	isChunk bool
}

// mappings do not overlap. The highest is first, since the kernel hands out falling addresses.
type mappings []mapping

func wholePages(size uint64) uint64 {
	page := uint64(os.Getpagesize())
	return (size + page - 1) &^ (page - 1)
}

// below returns the index of the first that starts below an address.
func (ms mappings) below(address uint64) int {
	return sort.Search(len(ms), func(i int) bool { return ms[i].start < address })
}

// at returns the one that has an address, or nil.
func (ms mappings) at(address uint64) *mapping {
	if i := ms.below(address + 1); i < len(ms) && address < ms[i].end {
		return &ms[i]
	}
	return nil
}

// add takes over the hold on the mapping's stack.
func (ms *mappings) add(all stacks, m mapping) {
	ms.remove(all, m.start, m.end)
	*ms = slices.Insert(*ms, ms.below(m.start), m)
}

func (ms *mappings) remove(all stacks, start, end uint64) {
	first := ms.below(end)
	var left []mapping
	last := first
	for ; last < len(*ms) && (*ms)[last].end > start; last++ {
		above, beneath := (*ms)[last], (*ms)[last]
		above.start, beneath.end = end, start
		for _, part := range []mapping{above, beneath} {
			if part.start < part.end {
				part.stack.users++
				left = append(left, part)
			}
		}
		all.release(above.stack)
	}
	*ms = slices.Replace(*ms, first, last, left...)
}
