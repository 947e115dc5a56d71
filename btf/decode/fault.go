package decode

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/ktrace/ktrace/btf/wire"
)

// Origin says which file holds a value that a probe could not read, because its
// page was not resident: struct kt_origin.
type Origin struct {
	Address uint64
	Inode   uint64
	// Device is in the kernel's own encoding, with 20 bits for the minor number.
	Device, Generation uint32
	// The mapping lies from Start to End, and begins with this Page of the file.
	Start, End, Page uint64
	// Size is how many bytes the probe meant to read, and Mark the mark that it would have given them.
	Size, Mark uint32
}

// Faults returns how many reads failed in a record that has a capture plan.
func Faults(record []byte) int {
	if firstChunk(record) == 0 {
		return 0
	}
	return int(le.Uint16(record[len(record)-2:]))
}

// Mend returns a copy of a record in which the values that have an Origin are
// filled in, as if the probe had read them. read gives up to size bytes from
// the origin's address on, or none if it cannot be sure of them.
func Mend(record []byte, read func(o *Origin, size int) []byte) []byte {
	record = bytes.Clone(record)
	for c := chunkAt(record, firstChunk(record)); c.found(); c = chunkAt(record, c.next()) {
		data, mark, found := c.recover(record, read)
		mended := chunk{makeHeader(c.from(), len(data), c.code(), mark) | uint64(c.tag())<<48, c.start}
		growth := mended.next() - c.next()
		if !found || len(record)+int(growth) > wire.MaxRecord {
			continue
		}
		padding := make([]byte, mended.next()-mended.end())
		record = slices.Replace(record, int(c.start), int(c.next()), append(data, padding...)...)
		le.PutUint64(record[c.start-chunkHeader:], mended.header)
		le.PutUint16(record[wire.HeaderLength:], uint16(len(record)))
		le.PutUint16(record[len(record)-2:], uint16(Faults(record)-1))

		// The pointers that lie behind this chunk have moved.
		for later := chunkAt(record, mended.next()); later.found(); later = chunkAt(record, later.next()) {
			if later.from() >= c.next() {
				le.PutUint16(record[later.start-chunkHeader:], uint16(later.from()+growth))
			}
		}
		c = mended
	}
	return record
}

// recover returns what a chunk would have held, if it is a fault whose origin can be read.
func (c chunk) recover(record []byte, read func(*Origin, int) []byte) (data []byte, mark uint8, found bool) {
	var o Origin
	if c.mark() != chunkFault {
		return nil, 0, false
	}
	if _, err := binary.Decode(record[c.start:c.end()], le, &o); err != nil || o.Size == 0 || o.Size > wire.MaxRead {
		return nil, 0, false
	}
	size := int(o.Size)
	data = read(&o, size)
	if c.code() != wire.OpString && c.code() != wire.OpArgv {
		return data, uint8(o.Mark), len(data) == size
	}
	if text := untilNUL(data); len(text) < len(data) {
		return text, chunkWhole, true
	}
	return data[:min(len(data), size-1)], chunkCut, len(data) == size
}
