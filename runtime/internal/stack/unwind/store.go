package unwind

import (
	"crypto/sha256"
	"sync"
	"sync/atomic"

	"github.com/ktrace/ktrace/internal/binary/cfi"
)

// storeWords is the room for all tables: 32 MiB.
const storeWords = 8 << 20

// shared is struct kt_unwind_shared.
type shared struct {
	files             [fileBuckets][fileWays]atomic.Uint64
	reported          [4096]uint64
	cookies           uint64
	copied, copyLimit atomic.Uint64
	evictions         atomic.Uint64
	known             [1 << 14][2]uint64
}

const (
	fileBuckets, fileWays = 1024, 8
	// An entry of files is a fileKey whose low bits are replaced by the position of the file's table.
	positionBits = 24
	positionMask = 1<<positionBits - 1

	// The positions that are no table's.
	notLoaded = 0
	noTable   = 1
	// The words before firstPosition stay 0, so that the probes may read a header at those positions.
	firstPosition = noTable + tableHeader
)

// store holds the tables in memory that the probes read as it is, since a map system call would make the kernel skip probes.
//
// A table is written first, and then published by one store to files. It never changes
// while an entry leads to it. The memory is used as a ring: to make room, the oldest
// tables lose their entries, and are overwritten only once every probe that may have read
// those has ended. A file that is still in use is then missed, and loaded, again.
type store struct {
	shared *shared
	words  []uint32
	// waitForProbes returns once every probe that was running has ended.
	waitForProbes func() error

	mu sync.Mutex
	// positions lets files with the same rows, such as one library in many containers, share a table.
	positions map[[sha256.Size]byte]uint32
	// The words from next to free are not in use.
	next, free int
	replaced   int // counts the entries that made room for others
}

func newStore(shared *shared, words []uint32, waitForProbes func() error) *store {
	return &store{shared: shared, words: words, waitForProbes: waitForProbes, positions: map[[sha256.Size]byte]uint32{}, next: firstPosition, free: len(words)}
}

func (s *store) entry(key fileKey) *atomic.Uint64 {
	bucket := &s.shared.files[key%fileBuckets]
	for i := range bucket {
		if entry := bucket[i].Load(); entry != 0 && (entry^uint64(key))>>positionBits == 0 {
			return &bucket[i]
		}
	}
	return nil
}

func (s *store) position(key fileKey) uint32 {
	if entry := s.entry(key); entry != nil {
		return uint32(entry.Load() & positionMask)
	}
	return notLoaded
}

func (s *store) has(key fileKey) bool { return s.position(key) != notLoaded }

// rule reports false if the file's table is not loaded.
func (s *store) rule(key fileKey, offset uint64) (cfi.Rule, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	position := s.position(key)
	return table(s.words[position:]).rule(offset), position != notLoaded
}

func (s *store) publish(key fileKey, position uint32) {
	entry, bucket := s.entry(key), &s.shared.files[key%fileBuckets]
	for i := 0; i < fileWays && entry == nil; i++ {
		if bucket[i].Load() == 0 {
			entry = &bucket[i]
		}
	}
	if entry == nil {
		s.replaced++
		entry = &bucket[s.replaced%fileWays]
	}
	entry.Store(uint64(key)&^positionMask | uint64(position))
}

// addNone says that a file has no table, so that the probes stop asking for one.
func (s *store) addNone(key fileKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.publish(key, noTable)
}

// alias gives a file the table that another key leads to.
func (s *store) alias(key, same fileKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if position := s.position(same); position != notLoaded {
		s.publish(key, position)
	}
}

// share gives a file the table with this digest, if there is one.
func (s *store) share(key fileKey, digest [sha256.Size]byte) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	position, found := s.positions[digest]
	if found {
		s.publish(key, position)
	}
	return found
}

func (s *store) add(key fileKey, digest [sha256.Size]byte, t table) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.makeRoom(len(t)); err != nil {
		return err
	}
	position := uint32(s.next)
	s.next += copy(s.words[s.next:s.free], t)
	s.positions[digest] = position
	s.publish(key, position)
	return nil
}

// makeRoom frees more than it has to, since each wait takes milliseconds.
func (s *store) makeRoom(size int) error {
	if s.next+size <= s.free {
		return nil
	}
	if s.next+size > len(s.words) {
		s.next, s.free = firstPosition, firstPosition
	}
	end := min(s.next+max(size, len(s.words)/8), len(s.words))
	evicted := func(position uint32) bool { return int(position) >= s.next && int(position) < end }
	for digest, position := range s.positions {
		if evicted(position) {
			delete(s.positions, digest)
		}
	}
	for bucket := range s.shared.files {
		for way := range fileWays {
			if entry := &s.shared.files[bucket][way]; evicted(uint32(entry.Load() & positionMask)) {
				entry.Store(0)
			}
		}
	}
	// Only now, or a probe could still find an evicted rule, and remember it under the new count.
	s.shared.evictions.Add(1)
	if err := s.waitForProbes(); err != nil {
		return err
	}
	s.free = end
	return nil
}
