// Package maps reads a script's maps, and does user space's half of clear and zero.
//
// A probe clears a map by starting a new generation of it, which is one atomic
// addition. Once the firings that saw the old number have ended, the old
// generation can no longer change: it is settled. Only then is it taken out of
// the kernel and printed. So print(@m); clear(@m) neither drops nor repeats an
// update, however busy the map is and however late the printing.
package maps

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
)

// Store is the maps of one run, numbered as in the manifest. It is safe for concurrent use.
type Store struct {
	fence *Fence
	// generation reads a map's current generation.
	generation func(index int) uint32

	mu     sync.Mutex
	tables []*table
	// fenced is when the last wait for the fence began. It serves every event before that.
	fenced uint64
}

// NewStore returns the store of the manifest's maps, which were created from specs.
func NewStore(manifest *object.Manifest, specs map[string]*ebpf.MapSpec, created map[string]*ebpf.Map,
	fence *Fence, generation func(index int) uint32,
) (*Store, error) {
	s := &Store{fence: fence, generation: generation}
	for i := range manifest.Maps {
		m := &manifest.Maps[i]
		t := &table{Map: m, kernel: created[m.Symbol], fence: fence, old: map[uint32]*arena{}}
		if t.kernel == nil {
			return nil, fmt.Errorf("the object is damaged: it lacks the map %s", m.Name)
		}
		var err error
		if t.layout, err = newLayout(specs[m.Symbol], m); err != nil {
			return nil, err
		}
		t.walker, t.inserter = walker{source: t.kernel, layout: &t.layout, checks: m.Aggregate == object.Plain && !m.Additive}, inserter{target: t.kernel}
		s.tables = append(s.tables, t)
	}
	return s, nil
}

// Visit shows each entry that a map has in the kernel, at least once, and needs
// little memory however large the map is. An entry is valid only during the call.
func (s *Store) Visit(index int, visit func(event.Entry)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tables[index]
	walk := func() error {
		return t.walker.each(walkRequest{}, visitBytes, func(e element) { visit(t.entry(e)) })
	}
	err := walk()
	if err == nil && t.Aggregate == object.Plain { // as in table.read
		err = walk()
	}
	return err
}

// Read returns the entries of a generation, for a print that happened at the given boot time.
func (s *Store) Read(index int, generation uint32, time uint64) ([]event.Entry, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tables[index]
	elements, err := s.elements(index, generation, time)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", t.Name, err)
	}
	entries := newEntries(elements.len())
	for e := range elements.all {
		if t.Cleared && t.generationOf(e) != generation {
			continue
		}
		unused := t.Sharded && !t.Cleared && !slices.ContainsFunc(e.Value, func(b byte) bool { return b != 0 })
		if !unused {
			entries = append(entries, t.entry(e))
		}
	}
	if t.Sharded && t.overflows(entries) {
		t.overflowed++
	}
	return entries, nil
}

// ReadAll returns the entries of every generation that has not been cleared or zeroed yet.
func (s *Store) ReadAll(index int) ([]event.Entry, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tables[index]
	elements, err := t.read()
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", t.Name, err)
	}
	entries := newEntries(elements.len())
	for _, elements := range slices.AppendSeq([]*arena{elements}, maps.Values(t.old)) {
		for e := range elements.all {
			entries = append(entries, t.entry(e))
		}
	}
	return entries, nil
}

// Overflows returns how often the CPUs' totals of a map, each of which fitted, have been read and did not fit together.
func (s *Store) Overflows(index int) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tables[index].overflowed
}

// elements returns those of a generation, and perhaps of others.
func (s *Store) elements(index int, generation uint32, time uint64) (*arena, error) {
	t := s.tables[index]
	if !t.Cleared {
		return t.read()
	}
	// The firing that printed may be about to clear.
	if s.generation(index) == generation && s.fenced < time {
		if err := s.wait(); err != nil {
			return nil, err
		}
	}
	if before(generation, s.generation(index)) {
		return s.retired(t, generation)
	}
	return t.read()
}

// Clear forgets a generation that clear has ended.
func (s *Store) Clear(index int, generation uint32) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tables[index]
	if _, err := s.retired(t, generation); err != nil {
		return fmt.Errorf("clear %s: %w", t.Name, err)
	}
	t.forget(generation)
	return nil
}

// Zero carries the keys of a generation that zero has ended into the next, with values of zero.
func (s *Store) Zero(index int, generation uint32) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tables[index]
	elements, err := s.retired(t, generation)
	if err == nil {
		err = t.carry(elements, generation+1)
	}
	if err != nil {
		return fmt.Errorf("zero %s: %w", t.Name, err)
	}
	t.forget(generation)
	return nil
}

// Uncarried returns how many keys of a map zero could not keep.
func (s *Store) Uncarried(index int) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tables[index].uncarried
}

// Close releases what the store made. The maps are the caller's.
func (s *Store) Close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tables {
		err = errors.Join(err, t.walker.close(), t.inserter.close())
	}
	return err
}

// wait settles every generation that has ended, in all maps.
func (s *Store) wait() error {
	start := proc.Now()
	current := make([]uint32, len(s.tables))
	for i := range current {
		current[i] = s.generation(i)
	}
	if err := s.fence.Wait(); err != nil {
		return err
	}
	s.fenced = start
	for i, t := range s.tables {
		t.settled = current[i]
	}
	return nil
}

// retired returns a generation that has ended. One pass over the map takes all
// that are settled, so a reader that has fallen behind catches up.
func (s *Store) retired(t *table, generation uint32) (*arena, error) {
	if !before(generation, t.settled) {
		if err := s.wait(); err != nil {
			return nil, err
		}
	}
	if !before(generation, t.taken) {
		if err := t.take(); err != nil {
			return nil, err
		}
		t.taken = t.settled
	}
	return t.old[generation], nil
}
