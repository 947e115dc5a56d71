package maps

import (
	"encoding/binary"
	"unsafe"

	"github.com/ktrace/ktrace/btf/wire"
)

// An arena gathers copies of elements, without the unused room of their last blob.
// It holds only bytes, so the garbage collector has nothing to search, and never changes those that it has.
type arena struct {
	keySize, valueSize, lastBlob int

	chunks [][]byte
	count  int
	// repeats is set if a key may have been added more than once.
	repeats bool
}

// used returns how many of a value's first bytes matter.
func (p *arena) used(value []byte) int {
	if p.lastBlob == 0 || p.lastBlob+wire.BlobHeader > p.valueSize {
		return p.valueSize
	}
	length := int(binary.NativeEndian.Uint32(value[p.lastBlob:]))
	return min(p.lastBlob+wire.BlobHeader+max(length|7+1, 16), p.valueSize)
}

// add copies an element.
func (p *arena) add(e element) {
	const maxChunk = 256 << 10
	value := e.Value[:p.used(e.Value)]
	size, last := p.keySize+len(value), len(p.chunks)-1
	if last < 0 || cap(p.chunks[last])-len(p.chunks[last]) < size {
		// Each chunk doubles the room, since most maps are small.
		p.chunks, last = append(p.chunks, make([]byte, 0, max(size, min(size*p.count, maxChunk)))), last+1
	}
	p.chunks[last] = append(append(p.chunks[last], e.Key...), value...)
	p.count++
}

// join takes over the elements of another arena, or of nil, which follow its own.
func (p *arena) join(other *arena) {
	if other != nil {
		p.chunks, p.count, p.repeats = append(p.chunks, other.chunks...), p.count+other.count, p.repeats || other.repeats
	}
}

// len counts repeats too. It is 0 for a nil arena.
func (p *arena) len() int {
	if p == nil {
		return 0
	}
	return p.count
}

// all yields the elements in the order of adding, and only the first of each key if they may repeat. A nil arena has none.
func (p *arena) all(yield func(element) bool) {
	if p == nil {
		return
	}
	var seen map[string]struct{}
	if p.repeats {
		seen = make(map[string]struct{}, p.count)
	}
	for _, rest := range p.chunks {
		for len(rest) > 0 {
			end := p.keySize + p.used(rest[p.keySize:])
			e := element{Key: rest[:p.keySize:p.keySize], Value: rest[p.keySize:end:end]}
			if (seen == nil || isNew(seen, e.Key)) && !yield(e) {
				return
			}
			rest = rest[end:]
		}
	}
}

// isNew adds to a set a key whose bytes never change, and reports whether it lacked it.
func isNew(seen map[string]struct{}, key []byte) bool {
	known := len(seen)
	seen[unsafe.String(unsafe.SliceData(key), len(key))] = struct{}{}
	return len(seen) > known
}
