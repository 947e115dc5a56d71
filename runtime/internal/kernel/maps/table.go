package maps

import (
	"encoding/binary"
	"maps"
	"math/big"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
)

// A table is one map.
type table struct {
	*object.Map
	layout
	kernel   *ebpf.Map
	fence    *Fence
	walker   walker
	inserter inserter

	// The generations before settled no longer change. Those before taken have
	// left the kernel, and are in old until their clear or zero comes.
	settled, taken uint32
	old            map[uint32]*arena
	// uncarried counts the keys that zero found no room for.
	uncarried  uint64
	overflowed uint64
}

// overflows reports whether the totals of some entries pass 64 bits together.
func (t *table) overflows(entries []event.Entry) bool {
	if t.Aggregate != object.Sum && t.Aggregate != object.Avg && t.Aggregate != object.Stats {
		return false
	}
	var sum, part big.Int
	for _, e := range entries {
		total := binary.NativeEndian.Uint64(e.Value[8:])
		if part.SetUint64(total); t.Signed {
			part.SetInt64(int64(total))
		}
		sum.Add(&sum, &part)
	}
	return t.Signed && !sum.IsInt64() || !t.Signed && !sum.IsUint64()
}

// before compares generations, which wrap around.
func before(a, b uint32) bool { return int32(a-b) < 0 }

func (t *table) newArena() *arena {
	return &arena{keySize: int(t.kernel.KeySize()), valueSize: int(t.kernel.ValueSize()), lastBlob: t.lastBlob}
}

// file adds an element to the arena of its generation.
func (t *table) file(generations map[uint32]*arena, e element) {
	generation := t.generationOf(e)
	own := generations[generation]
	if own == nil {
		own = t.newArena()
		generations[generation] = own
	}
	own.add(e)
}

// forget drops a generation. One whose clear was lost goes when it is far behind;
// not at once, since the clears of several CPUs can arrive in any order.
func (t *table) forget(generation uint32) {
	delete(t.old, generation)
	if generation%generations == 0 {
		maps.DeleteFunc(t.old, func(g uint32, _ *arena) bool { return before(g+generations, generation) })
	}
}

// read returns the elements that are in the kernel.
func (t *table) read() (*arena, error) {
	elements := t.newArena()
	if !t.fence.live.Load() {
		return elements, t.readBatches(elements.add)
	}
	// A probe that replaces or deletes an element under the walk can make it
	// skip or repeat another. Plain values are replaced at every store, so walk twice.
	elements.repeats = true
	err := t.walker.read(elements.add)
	if err == nil && t.Aggregate == object.Plain {
		again := t.newArena()
		err = t.walker.read(again.add)
		again.join(elements)
		return again, err
	}
	return elements, err
}

// take moves the settled generations from the kernel to old.
func (t *table) take() error {
	if t.fence.live.Load() {
		return t.walker.take(t.settled, func(e element) { t.file(t.old, e) })
	}
	taken := map[uint32]*arena{}
	err := t.readBatches(func(e element) {
		if before(t.generationOf(e), t.settled) {
			t.file(taken, e)
		}
	})
	if err != nil {
		return err
	}
	for generation, elements := range taken {
		if err := deleteBatch(t.kernel, elements); err != nil {
			return err
		}
		elements.join(t.old[generation])
		t.old[generation] = elements
	}
	return nil
}

// carry adds to a generation the keys that it lacks, with values of zero.
func (t *table) carry(elements *arena, generation uint32) error {
	zeroed := make([]element, 0, elements.len())
	for e := range elements.all {
		e = element{Key: slices.Clone(e.Key), Value: slices.Clone(e.Value)}
		binary.NativeEndian.PutUint32(t.generation.of(e.Key), generation)
		clear(t.value.of(e.Value))
		zeroed = append(zeroed, e)
	}
	if before(generation, t.taken) {
		for _, e := range zeroed {
			t.file(t.old, e)
			t.old[generation].repeats = true
		}
		return nil
	}
	refused, err := t.inserter.put(zeroed)
	t.uncarried += refused
	return err
}
