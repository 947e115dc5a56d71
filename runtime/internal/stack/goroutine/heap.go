package goroutine

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
)

const (
	heapPage = 8192
	maxSpans = 1 << 24
)

// Heap reads what the garbage collector has found in one process. It is not safe for concurrent use.
type Heap struct {
	memory *proc.Memory
	// all is the address of the slice mheap.allspans, which follows the heap's sweep generation.
	all uint64
	// These are the length of an mspan, and offsets in it.
	size, start, pages, bits, generation, state, element uint64
}

// OpenHeap takes a Go program, and what a process adds to its addresses.
func OpenHeap(file *elffile.File, bias uint64, memory *proc.Memory) (_ *Heap, err error) {
	if minor := file.GoVersion(); minor != 0 && minor < oldestMinor {
		return nil, fmt.Errorf("it was built by Go 1.%d, and ktrace reads those from 1.%d on", minor, oldestMinor)
	}
	im, h := image{file, bias, memory}, &Heap{memory: memory}
	span := im.fieldsOfStruct("gcmarkBits", "startAddr")
	offset := func(name string) uint64 {
		f, has := span[name]
		if !has {
			err = fmt.Errorf("its runtime has no field mspan.%s", name)
		}
		h.size = max(h.size, f.offset+8)
		return f.offset
	}
	h.start, h.pages, h.bits = offset("startAddr"), offset("npages"), offset("allocBits")
	h.generation, h.state, h.element = offset("sweepgen"), offset("state"), offset("elemsize")
	if err == nil {
		err = h.findSpans(im)
	}
	return h, cmp.Or(memory.Err(), err)
}

// findSpans knows their list by its room, which is whole pages, and by its first entries, which lie side by side.
func (h *Heap) findSpans(im image) error {
	const leastRoom, largestSpan = 8192, 512
	for start, data := range im.chunks(".noptrbss", ".bss") {
		for at := 8; at+24 <= len(data); at += 8 {
			array, length, room := binary.LittleEndian.Uint64(data[at:]), binary.LittleEndian.Uint64(data[at+8:]), binary.LittleEndian.Uint64(data[at+16:])
			if length < 2 || length > room || room < leastRoom || room > maxSpans || array == 0 || array%4096 != 0 {
				continue
			}
			first, second := im.memory.Pointer(array), im.memory.Pointer(array+8)
			if step := second - first; step >= h.size && step <= largestSpan && im.memory.Pointer(first+h.start)%heapPage == 0 {
				h.all = start + uint64(at)
				return nil
			}
		}
	}
	return errors.New("its list of spans cannot be found")
}

// Collections returns how many have ended their marking.
func (h *Heap) Collections() (count uint32, known bool) {
	data := h.memory.Fresh(h.all-8, 4)
	if len(data) < 4 {
		return 0, false
	}
	return binary.LittleEndian.Uint32(data) / 2, true
}

// A Span is a run of pages with objects of one size.
type Span struct {
	Start, End, ElementSize uint64
	// Swept numbers the last collection whose marks Survived gives, as Collections does.
	Swept uint32
	bits  uint64
}

// Spans lists those in use, by address. They are of one moment only if Collections is the same before and after.
func (h *Heap) Spans() (spans []Span, err error) {
	const inUse = 1
	h.memory.Forget()
	array, count := h.memory.Pointer(h.all), h.memory.Pointer(h.all+8)
	if array == 0 || count > maxSpans {
		return nil, cmp.Or(h.memory.Err(), errors.New("its list of spans is damaged"))
	}
	for i := range count {
		data := h.memory.Bytes(h.memory.Pointer(array+8*i), int(h.size))
		if data == nil {
			return nil, cmp.Or(h.memory.Err(), errors.New("its list of spans has moved"))
		}
		word := func(offset uint64) uint64 { return binary.LittleEndian.Uint64(data[offset:]) }
		if data[h.state] != inUse || word(h.element) == 0 {
			continue
		}
		// It is odd while a processor has the span, or sweeps it, and then at most 3 ahead.
		generation := uint32(word(h.generation))
		if generation%2 == 1 {
			generation = max(generation, 3) - 3
		}
		spans = append(spans, Span{word(h.start), word(h.start) + word(h.pages)*heapPage, word(h.element), generation / 2, word(h.bits)})
	}
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a.Start, b.Start) })
	return spans, nil
}

// Survived reports whether the object at an address in a span was marked when that was last swept.
func (h *Heap) Survived(s *Span, address uint64) bool {
	index := (address - s.Start) / s.ElementSize
	return h.memory.Number(s.bits+index/8, 1)>>(index%8)&1 != 0
}
