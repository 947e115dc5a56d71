// Package recording stores a stream of events in a .ktr file, and replays it.
//
// A recording keeps the bytes that the kernel wrote, the schemas that decode
// them, and the answers that event.Names gave about them. A Reader is itself an
// event.Names that repeats those answers, so any printer gives for a recording
// what it would have given live, with no need of the kernel or the traced files.
//
// All that an event depends on is written before it, so every start of a file is
// a recording too. docs/internals/recording-format.md describes the format.
package recording

import (
	"encoding/binary"
	"errors"

	"github.com/ktrace/ktrace/runtime/recording/internal/chunk"
)

// Version is the version of the format that Writer writes, and the newest that Reader reads.
const Version = chunk.Version

// The errors of a Reader wrap one of these, unless reading itself failed.
var (
	ErrNotRecording = chunk.ErrNotRecording
	ErrNewerVersion = chunk.ErrNewerVersion
	ErrDamaged      = chunk.ErrDamaged
	// ErrCutShort comes in place of io.EOF when the writer did not finish. The events before it are sound.
	ErrCutShort = chunk.ErrCutShort
)

// A chunk holds whole items: a tag, a length and that many bytes.
type tag byte

// The tags are part of the format. A reader skips those that it does not know.
const (
	tagHeader       tag = 1
	tagRecordSchema tag = 2
	tagMapSchema    tag = 3
	tagRecord       tag = 4
	tagEntries      tag = 5
	tagMap          tag = 6
	tagFrame        tag = 7
	tagAnswer       tag = 8
	tagForget       tag = 9
	tagOutput       tag = 10
	tagClock        tag = 11
	tagAttached     tag = 12
	tagMessage      tag = 13
	tagLoss         tag = 14
	tagProgram      tag = 15
	tagProgress     tag = 16
	tagFinding      tag = 17
)

// The flags of a map item.
const (
	mapFinal    = 1 << iota
	mapInRecord // the map is a value of the next record
	mapWindow
)

func appendNumbers(dst []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		dst = binary.AppendUvarint(dst, n)
	}
	return dst
}

func appendText[T string | []byte](dst []byte, text T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...)
}

func flag(set bool, bit uint64) uint64 {
	if set {
		return bit
	}
	return 0
}

var errMalformed = errors.New("an item's fields do not fit it")

// fields takes an item apart. After a failure it gives zeros, and err is set.
type fields struct {
	rest []byte
	err  error
}

func (f *fields) number() uint64 {
	if len(f.rest) > 0 && f.rest[0] < 0x80 {
		n := f.rest[0]
		f.rest = f.rest[1:]
		return uint64(n)
	}
	n, size := binary.Uvarint(f.rest)
	if size <= 0 {
		f.rest, f.err = nil, errMalformed
		return 0
	}
	f.rest = f.rest[size:]
	return n
}

func (f *fields) bytes() []byte {
	size := f.number()
	if size > uint64(len(f.rest)) {
		f.rest, f.err = nil, errMalformed
		return nil
	}
	data := f.rest[:size:size]
	f.rest = f.rest[size:]
	return data
}

func (f *fields) text() string { return string(f.bytes()) }
