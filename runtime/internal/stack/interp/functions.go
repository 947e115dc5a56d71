package interp

import (
	"encoding/binary"
	"hash/maphash"
	"strings"
	"sync"
)

// These are in stack_function.h too.
const (
	// MaxParts is how many parts a function has room for.
	MaxParts = 5
	// MaxText is the size to which a name or a path is cut, and MaxTable that of any other part.
	MaxText, MaxTable = pieceSize, 128 * pieceSize

	pieceSize = 1024
	idBits    = 40
)

// Unknown is the name of a function whose own could not be read.
const Unknown = "[unknown]"

// A Function is what a runtime keeps of one, or of anything else that names a frame. Each runtime gives its own meaning to the members.
type Function struct {
	Kind   uint32
	Number uint64
	Parts  [MaxParts]Part
}

// A Part is a text or a table. Its Width, that of a character, is 0 if it is absent or could not be read.
type Part struct {
	Data  string
	Width int
}

// NewPart returns no part for nil.
func NewPart(data []byte, width int) Part {
	if data == nil {
		return Part{}
	}
	return Part{string(data), width}
}

// Text returns a part that holds bytes of text.
func (p Part) Text() string {
	if len(p.Data) >= MaxText {
		return p.Data + "…"
	}
	return p.Data
}

// CodePoints returns a part that holds characters of one, two or four bytes each.
func (p Part) CodePoints() (points []rune) {
	for data := p.Data; p.Width > 0 && len(data) >= p.Width; data = data[p.Width:] {
		var point [4]byte
		copy(point[:], data[:p.Width])
		points = append(points, rune(binary.LittleEndian.Uint32(point[:])))
	}
	if len(p.Data) >= MaxText {
		points = append(points, '…')
	}
	return points
}

// Lookup returns the function with an id, or an empty one.
type Lookup func(id uint64) Function

// Functions keeps those that a run has met. It is safe for concurrent use.
type Functions struct {
	mu   sync.Mutex
	byID map[uint64]Function
	// data holds each content once, since many functions have one file, and many processes one function.
	data  map[string]string
	bytes int
}

// functionBudget bounds the bytes that the functions take. docs/reference/limits.md states it.
const functionBudget = 128 << 20

var idSeed = maphash.MakeSeed()

// Identify keeps a function that has been read from outside, and returns its id. Those are even, and the probes' odd.
func (s *Functions) Identify(f Function) uint64 {
	id := maphash.Comparable(idSeed, f)>>(64-idBits)&^3 | 2
	s.Add(id, f)
	return id
}

// Add keeps a function under an id.
func (s *Functions) Add(id uint64, f Function) {
	const overhead = 250
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byID == nil {
		s.byID, s.data = map[uint64]Function{}, map[string]string{}
	}
	switch earlier, known := s.byID[id]; {
	case known && earlier != f: // no name is better than perhaps the other's
		s.byID[id] = Function{}
	case !known && s.bytes < functionBudget:
		for i, part := range f.Parts {
			if _, has := s.data[part.Data]; !has {
				data := strings.Clone(part.Data)
				s.data[data], s.bytes = data, s.bytes+len(data)
			}
			f.Parts[i].Data = s.data[part.Data]
		}
		s.byID[id], s.bytes = f, s.bytes+overhead
	}
}

// Lookup returns a way to the functions, which calls poll before it takes one for lost.
func (s *Functions) Lookup(poll func()) Lookup {
	find := func(id uint64) (f Function, known bool) {
		s.mu.Lock()
		defer s.mu.Unlock()
		f, known = s.byID[id]
		return f, known
	}
	return func(id uint64) Function {
		f, known := find(id)
		if !known {
			poll()
			f, _ = find(id)
		}
		return f
	}
}
