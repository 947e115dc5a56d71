package maps

import (
	"encoding/binary"

	"github.com/ktrace/ktrace/btf/wire"
)

// A arena gathers copies of elements, without the unused room of their last blob.
// It holds only bytes until the end, so the garbage collector has nothing to search.
type arena struct {
	keySize, valueSize, lastBlob int

	chunks [][]byte
	count  int
}

// used returns how many of a value's first bytes matter.
func (p *arena) used(value []byte) int {
	if p.lastBlob == 0 || p.lastBlob+wire.BlobHeader > p.valueSize {
		return p.valueSize
	}
	length := int(binary.NativeEndian.Uint32(value[p.lastBlob:]))
	return min(p.lastBlob+wire.BlobHeader+max(length|7+1, 16), p.valueSize)
}

// add copies the elements at(0) to at(count-1).
func (p *arena) add(count int, at func(int) element) {
	size := count * p.keySize
	for i := range count {
		size += p.used(at(i).Value)
	}
	chunk := make([]byte, 0, size)
	for i := range count {
		e := at(i)
		chunk = append(append(chunk, e.Key...), e.Value[:p.used(e.Value)]...)
	}
	p.chunks, p.count = append(p.chunks, chunk), p.count+count
}

func (p *arena) elements() []element {
	elements := make([]element, 0, p.count)
	for _, rest := range p.chunks {
		for len(rest) > 0 {
			end := p.keySize + p.used(rest[p.keySize:])
			elements, rest = append(elements, element{Key: rest[:p.keySize:p.keySize], Value: rest[p.keySize:end:end]}), rest[end:]
		}
	}
	return elements
}
