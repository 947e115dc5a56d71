package trace

import (
	"container/list"
	"encoding/binary"
	"sync/atomic"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis/calls"
)

// Limits on what speculate holds. docs/reference/limits.md states them.
const (
	maxHeldByOne = 8 << 20
	maxHeld      = 64 << 20
	maxHolders   = 1 << 16
)

// speculations holds records back, by their track.
type speculations struct {
	byTrack map[calls.Track]*list.Element
	// oldestFirst has each *speculation.
	oldestFirst list.List
	bytes       int
	// dropped counts the records that a commit should have printed, and could not.
	dropped atomic.Uint64
}

type speculation struct {
	track calls.Track
	// records has, for each, its CPU, its size and its bytes.
	records       []byte
	held, dropped uint64
	// last is the latest of them, if it had room.
	last event.Record
}

func speculationAt(e *list.Element) *speculation { return e.Value.(*speculation) } //nolint:forcetypeassert // the list holds nothing else

// begin drops what the track has held so far, since a call may never have returned.
func (s *speculations) begin(track calls.Track) {
	s.end(track)
	if s.byTrack == nil {
		s.byTrack = map[calls.Track]*list.Element{}
	}
	if len(s.byTrack) == maxHolders {
		oldest := s.end(speculationAt(s.oldestFirst.Front()).track)
		s.dropped.Add(oldest.held + oldest.dropped) // its commit will not be known for one
	}
	s.byTrack[track] = s.oldestFirst.PushBack(&speculation{track: track})
}

// hold reports whether the record's track speculates.
func (s *speculations) hold(r *event.Record) bool {
	if len(s.byTrack) == 0 {
		return false
	}
	element := s.byTrack[calls.TrackOf(r)]
	if element == nil {
		return false
	}
	own, size := speculationAt(element), 8+len(r.Data)
	// The oldest are the likeliest never to end.
	for other := s.oldestFirst.Front(); s.bytes+size > maxHeld && other != element; other = other.Next() {
		old := speculationAt(other)
		s.bytes -= len(old.records)
		old.records, old.last, old.held, old.dropped = nil, event.Record{}, 0, old.dropped+old.held
	}
	if len(own.records)+size > maxHeldByOne || s.bytes+size > maxHeld {
		own.dropped++
		own.last = event.Record{}
		return true
	}
	own.records = append(binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(own.records, uint32(r.CPU)), uint32(len(r.Data))), r.Data...)
	own.held++
	own.last = event.Record{Schema: r.Schema, Data: own.records[len(own.records)-len(r.Data):]}
	s.bytes += size
	return true
}

// endsInError reports whether the last record that a call's track holds is that call's result, and an error. One that was dropped may have been.
func (s *speculations) endsInError(call *event.Record) bool {
	element := s.byTrack[calls.TrackOf(call)]
	if element == nil {
		return false
	}
	own := speculationAt(element)
	if own.last.Schema == nil {
		return own.dropped > 0
	}
	result, found := own.last.Fields().Lookup("retval")
	return found && own.last.Schema.Func == call.Schema.Func && result.IsError()
}

func (s *speculations) end(track calls.Track) *speculation {
	element := s.byTrack[track]
	if element == nil {
		return &speculation{}
	}
	ended := speculationAt(element)
	s.oldestFirst.Remove(element)
	delete(s.byTrack, track)
	s.bytes -= len(ended.records)
	return ended
}

// commit passes on what a track has held.
func (s *speculations) commit(track calls.Track, take func(cpu int, data []byte) error) error {
	ended := s.end(track)
	s.dropped.Add(ended.dropped)
	for rest := ended.records; len(rest) > 0; {
		end := 8 + binary.NativeEndian.Uint32(rest[4:])
		if err := take(int(binary.NativeEndian.Uint32(rest)), rest[8:end]); err != nil {
			return err
		}
		rest = rest[end:]
	}
	return nil
}
