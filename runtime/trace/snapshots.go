package trace

import (
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
)

const (
	// readAheadDelay is how long a print waits for the sink before its map is read ahead.
	readAheadDelay = 50 * time.Millisecond
	// staleAfter is how late a map can be read before the summary tells of it.
	staleAfter = time.Second

	waitingPrints = 1024
	earlyBytes    = 32 << 20
)

// snapshots reads the maps for prints. A print that a clear follows is exact
// however late that is. For the others, a goroutine reads the map while the
// sink is behind, and keeps the result until the print's turn comes.
type snapshots struct {
	maps *scriptMaps
	// prints holds, by record index, a binding of each print of a map.
	prints  map[int]*boundRecord
	waiting chan mapPrint
	// reached is the time of the latest print that delivery has come to.
	reached atomic.Uint64
	// stopped is when the probes went off, or 0.
	stopped atomic.Uint64
	// stale counts, by map, the prints that were read late.
	stale []atomic.Uint64

	mu sync.Mutex
	// early is in the order of reading, and held is its size.
	early []earlyRead
	held  int
}

// A mapPrint asks for a generation of a map, at a time.
type mapPrint struct {
	index      int
	generation uint32
	time       uint64
}

// An earlyRead serves the prints of its generation up to its time.
type earlyRead struct {
	mapPrint
	entries []event.Entry
	size    int
}

func newSnapshots(manifest *object.Manifest, schemas *schemas, maps *scriptMaps) (*snapshots, error) {
	s := &snapshots{maps: maps, prints: map[int]*boundRecord{}, stale: make([]atomic.Uint64, len(manifest.Maps))}
	for number, site := range schemas.sites {
		for _, program := range site.Programs {
			for _, index := range program.Records {
				if manifest.Records[index].Action != object.PrintMap || s.prints[index] != nil {
					continue
				}
				var err error
				if s.prints[index], err = schemas.record(number, index); err != nil {
					return nil, err
				}
			}
		}
	}
	if len(s.prints) > 0 {
		s.waiting = make(chan mapPrint, waitingPrints)
	}
	return s, nil
}

// printOf returns what a record's field asks for.
func printOf(record *event.Record, field int) mapPrint {
	value := record.Fields().Member(field)
	return mapPrint{value.Type.Number, uint32(value.Uint()), record.Time()}
}

// preview sees each control record as it leaves its ring.
func (s *snapshots) preview(data []byte) {
	if len(data) < wire.HeaderSize {
		return
	}
	if bound := s.prints[int(binary.LittleEndian.Uint16(data[wire.HeaderRecord:]))]; bound != nil {
		select {
		case s.waiting <- printOf(&event.Record{Schema: bound.schema, Data: data}, bound.mapFields[0]):
		default: // a later print's read serves it, or it is counted as stale
		}
	}
}

// readAhead runs until the probes are off. From then on the maps stay as they are until the end blocks run.
func (s *snapshots) readAhead(stopping <-chan struct{}) {
	for {
		select {
		case p := <-s.waiting:
			if s.settled(p) {
				continue
			}
			select {
			case <-time.After(readAheadDelay - time.Duration(proc.Now()-p.time)):
				s.readEarly(p)
			case <-stopping:
				return
			}
		case <-stopping:
			return
		}
	}
}

// settled reports whether a print needs no early read: it is printed, or its generation has ended.
func (s *snapshots) settled(p mapPrint) bool {
	return s.reached.Load() >= p.time || s.maps.globals.generation(p.index) != p.generation
}

func (s *snapshots) readEarly(p mapPrint) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, found := s.find(p); found || s.settled(p) || s.held >= earlyBytes {
		return
	}
	read := earlyRead{mapPrint: mapPrint{p.index, p.generation, proc.Now()}}
	var err error
	if read.entries, err = s.maps.store.Read(p.index, p.generation, read.time); err != nil {
		return // delivery will meet the error too
	}
	read.size = int(unsafe.Sizeof(read))
	for _, entry := range read.entries {
		read.size += int(unsafe.Sizeof(entry)) + len(entry.Key) + len(entry.Value)
	}
	s.early, s.held = append(s.early, read), s.held+read.size
}

func (s *snapshots) find(p mapPrint) (earlyRead, bool) {
	first, _ := slices.BinarySearchFunc(s.early, p.time, func(read earlyRead, time uint64) int { return int(read.time - time) })
	for _, read := range s.early[first:] {
		if read.index == p.index && read.generation == p.generation {
			return read, true
		}
	}
	return earlyRead{}, false
}

// take returns the map for a print whose turn has come.
func (s *snapshots) take(p mapPrint) (*event.Map, error) {
	s.reached.Store(p.time)
	s.mu.Lock()
	for len(s.early) > 0 && s.early[0].time < p.time {
		s.held -= s.early[0].size
		s.early[0], s.early = earlyRead{}, s.early[1:]
	}
	read, found := s.find(p)
	s.mu.Unlock()

	if !found {
		var err error
		read.time = proc.Now()
		if read.entries, err = s.maps.store.Read(p.index, p.generation, p.time); err != nil {
			return nil, err
		}
	}
	if stopped := s.stopped.Load(); stopped != 0 {
		read.time = min(read.time, stopped)
	}
	if ended := s.maps.globals.generation(p.index) != p.generation; (found || !ended) && read.time > p.time+uint64(staleAfter) {
		s.stale[p.index].Add(1)
	}
	return &event.Map{Schema: s.maps.schemas[p.index], Time: p.time, Generation: p.generation, Entries: read.entries}, nil
}
