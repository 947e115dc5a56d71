package recording

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"

	"github.com/ktrace/ktrace/btf/wire"
)

// A record is much like the last one of its statement, so only the words that
// differ are stored. That leaves zstd a tenth of the bytes, and of the work.

const (
	// lastRecords is how many records are kept to compare with. Schemas share them in turn.
	lastRecords = 256
	// group is how many bytes one mask covers.
	group = 8 * 8
)

var le = binary.LittleEndian

// history holds the last record of each schema. Its zero value is the start of a file.
type history struct {
	time uint64
	// last holds whole groups, of the bytes after the time. A short record leaves the later ones as they were.
	last [lastRecords][]byte
}

const timeSize = wire.HeaderTime + 8

// of returns room for a record of a schema, with the last record's bytes in it.
func (h *history) of(schema uint64, size int) []byte {
	last := &h.last[schema%lastRecords]
	if need := timeSize + (size-timeSize+group-1)/group*group; need > len(*last) {
		*last = append(slices.Clip(*last), make([]byte, need-len(*last))...)
	}
	return *last
}

// appendChanges appends a record's size, the step in time, and for each group a mask and the words that have changed.
func (h *history) appendChanges(dst []byte, schema uint64, record []byte) []byte {
	time, last := le.Uint64(record), h.of(schema, len(record))
	dst = binary.AppendVarint(binary.AppendUvarint(dst, uint64(len(record))), int64(time-h.time))
	h.time = time
	for at := timeSize; at < len(record); at += group {
		before, now := (*[group]byte)(last[at:]), new([group]byte)
		if len(record)-at >= group {
			now = (*[group]byte)(record[at:])
		} else {
			*now = *before
			copy(now[:], record[at:])
		}
		mask := len(dst)
		dst = append(dst, 0)
		for i := 0; i < group; i += 8 {
			if word := le.Uint64(now[i:]); word != le.Uint64(before[i:]) {
				le.PutUint64(before[i:], word)
				dst[mask] |= 1 << (i / 8)
				dst = le.AppendUint64(dst, word)
			}
		}
	}
	return dst
}

// applyChanges is the inverse of appendChanges. The record is valid until the next call.
func (h *history) applyChanges(f *fields, schema uint64) ([]byte, error) {
	size, step := f.number(), f.number()
	if size < wire.HeaderSize || size > 1<<16 {
		return nil, fmt.Errorf("a record has %d bytes", size)
	}
	record, rest := h.of(schema, int(size)), f.rest
	h.time += step>>1 ^ -(step & 1)
	le.PutUint64(record, h.time)
	for at := timeSize; at < int(size); at += group {
		if len(rest) == 0 || len(rest) <= 8*bits.OnesCount8(rest[0]) {
			return nil, errMalformed
		}
		mask := rest[0]
		for rest = rest[1:]; mask != 0; mask, rest = mask&(mask-1), rest[8:] {
			le.PutUint64(record[at+8*bits.TrailingZeros8(mask):], le.Uint64(rest))
		}
	}
	return record[:size:size], f.err
}
