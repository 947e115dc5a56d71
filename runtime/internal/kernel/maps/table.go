package maps

import (
	"encoding/binary"
	"maps"
	"math/big"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/ktrace/ktrace/bpf/object"
)

// A table is one map.
type table struct {
	*object.Map
	layout
	kernel   *ebpf.Map
	walker   walker
	inserter inserter

	// The generations before settled no longer change. Those before taken have
	// left the kernel, and are in old until their clear or zero comes.
	settled, taken uint32
	old            map[uint32][]element
	// uncarried counts the keys that zero found no room for.
	uncarried  uint64
	overflowed uint64
}

// overflows reports whether the totals of some entries pass 64 bits together.
func (t *table) overflows(entries []element) bool {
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

// keep files the elements that have left the kernel under their generations.
func (t *table) keep(elements []element) {
	for len(elements) > 0 {
		generation := t.generationOf(elements[0])
		end := slices.IndexFunc(elements, func(e element) bool { return t.generationOf(e) != generation })
		if end < 0 {
			end = len(elements)
		}
		t.old[generation], elements = append(t.old[generation], elements[:end]...), elements[end:]
	}
}

// forget drops a generation. One whose clear was lost goes when it is far behind;
// not at once, since the clears of several CPUs can arrive in any order.
func (t *table) forget(generation uint32) {
	delete(t.old, generation)
	if generation%generations == 0 {
		maps.DeleteFunc(t.old, func(g uint32, _ []element) bool { return before(g+generations, generation) })
	}
}

func (t *table) read(live bool) ([]element, error) {
	if !live {
		return t.readBatches()
	}
	// A probe that replaces or deletes an element under the walk can make it
	// skip or repeat another. Plain values are replaced at every store, so walk twice.
	elements, err := t.walker.read()
	if err == nil && t.Aggregate == object.Plain {
		var again []element
		again, err = t.walker.read()
		elements = append(again, elements...)
	}
	return distinct(elements), err
}

// distinct keeps the first element of each key.
func distinct(elements []element) []element {
	seen := make(map[string]bool, len(elements))
	return slices.DeleteFunc(elements, func(e element) bool {
		repeated := seen[string(e.Key)]
		seen[string(e.Key)] = true
		return repeated
	})
}

// take removes the settled generations from the kernel.
func (t *table) take(live bool) ([]element, error) {
	if live {
		return t.walker.take(t.settled)
	}
	elements, err := t.readBatches()
	if err != nil {
		return nil, err
	}
	elements = slices.DeleteFunc(elements, func(e element) bool { return !before(t.generationOf(e), t.settled) })
	return elements, deleteBatch(t.kernel, elements)
}

// carry adds to a generation the keys that it lacks, with values of zero.
func (t *table) carry(elements []element, generation uint32) error {
	zeroed := make([]element, len(elements))
	for i, e := range elements {
		zeroed[i] = element{Key: slices.Clone(e.Key), Value: slices.Clone(e.Value)}
		binary.NativeEndian.PutUint32(t.generation.of(zeroed[i].Key), generation)
		clear(t.value.of(zeroed[i].Value))
	}
	if before(generation, t.taken) {
		t.old[generation] = distinct(append(t.old[generation], zeroed...))
		return nil
	}
	refused, err := t.inserter.put(zeroed)
	t.uncarried += refused
	return err
}
