package ktypes

import (
	"hash/maphash"
	"iter"
	"math/bits"
	"slices"
)

const searchedKinds = enumKinds | compositeKinds | 1<<kindTypedef | 1<<kindFunc | 1<<kindVar

// A nameIndex is a hash table of type ids, with linear probing. It is built
// several times faster than a map, which is what a short run pays for.
type nameIndex struct {
	seed  maphash.Seed
	slots []uint32
}

// probe yields the slots that a name may be in. The last is an empty one.
func (x *nameIndex) probe(name string, yield func(slot *uint32)) {
	mask := uint64(len(x.slots) - 1)
	for at := maphash.String(x.seed, name); ; at++ {
		slot := &x.slots[at&mask]
		last := *slot == 0
		if yield(slot); last {
			return
		}
	}
}

func (r *rawBTF) index() *nameIndex {
	x := &nameIndex{maphash.MakeSeed(), make([]uint32, 2<<bits.Len(uint(len(r.starts)*3/4)))}
	for id, t := range r.all(searchedKinds) {
		if t.nameOffset() != 0 {
			x.probe(r.text(t.nameOffset()), func(slot *uint32) {
				if *slot == 0 {
					*slot = id
				}
			})
		}
	}
	return x
}

// find returns the types of some kinds that have a name, by id.
func (r *rawBTF) find(kinds kindSet, name string) (ids []uint32) {
	for _, id := range r.named(name) {
		if r.record(id).is(kinds) {
			ids = append(ids, id)
		}
	}
	return ids
}

// named scans for a name, until so many have been asked for that an index is cheaper.
func (r *rawBTF) named(name string) (ids []uint32) {
	const scansWorthAnIndex = 16
	r.mu.Lock()
	defer r.mu.Unlock()
	if ids, known := r.scanned[name]; known || name == "" {
		return ids
	}
	if len(r.scanned) < scansWorthAnIndex {
		r.scanned[name] = r.scan(name)
		return r.scanned[name]
	}
	r.byName().probe(name, func(slot *uint32) {
		if *slot != 0 && r.spells(r.record(*slot).nameOffset(), name) {
			ids = append(ids, *slot)
		}
	})
	slices.Sort(ids)
	return ids
}

func (r *rawBTF) scan(name string) (ids []uint32) {
	for id, t := range r.all(searchedKinds) {
		if r.spells(t.nameOffset(), name) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (r *rawBTF) names(kinds kindSet) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, t := range r.all(kinds) {
			if t.nameOffset() != 0 && !yield(r.text(t.nameOffset())) {
				return
			}
		}
	}
}

// enumWith finds the enum that has a constant, and the constant's index in it. The id is 0 if there is none.
func (r *rawBTF) enumWith(name string) (id uint32, index int) {
	for id, t := range r.all(enumKinds) {
		for i := range t.items() {
			if r.spells(t.item(i).nameOffset(), name) {
				return id, i
			}
		}
	}
	return 0, 0
}

func (r *rawBTF) enumerators(yield func(string) bool) {
	for _, t := range r.all(enumKinds) {
		for i := range t.items() {
			if !yield(r.text(t.item(i).nameOffset())) {
				return
			}
		}
	}
}
