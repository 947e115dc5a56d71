// Package chunk is the container of a recording: a preamble, then a sequence of
// compressed, checksummed chunks. It knows nothing of what the chunks hold.
//
// A chunk's header has a checksum of its own, so a reader can trust the sizes in
// it before it allocates, and can tell a file that was cut short from one that
// was damaged.
package chunk

import (
	"encoding/binary"
	"errors"
	"hash/crc32"

	"github.com/ktrace/ktrace/internal/outfile"
)

// Version is the version of the container and of everything in its chunks.
const Version = 2

// MaxSize bounds the contents of one chunk.
const MaxSize = 64 << 20

const magic = outfile.RecordingMagic

const (
	preambleSize = len(magic) + 8
	headerSize   = 24
	// maxStored allows for contents that do not compress.
	maxStored = MaxSize + MaxSize/128
)

// The ways in which reading can fail.
var (
	ErrNotRecording = errors.New("not a ktrace recording")
	ErrNewerVersion = errors.New("recorded in a newer format")
	ErrDamaged      = errors.New("the recording is damaged")
	ErrCutShort     = errors.New("the recording was cut short")
)

// flagLast marks the chunk that ends a whole file.
const flagLast = 1

type header struct {
	sequence uint32
	flags    uint32
	stored   uint32 // bytes that follow the header
	size     uint32 // bytes that they decompress to
	sum      uint32 // of the stored bytes
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

func (h header) put(dst []byte) {
	for i, word := range [...]uint32{h.sequence, h.flags, h.stored, h.size, h.sum} {
		binary.LittleEndian.PutUint32(dst[4*i:], word)
	}
	seal(dst[:headerSize])
}

func parseHeader(src []byte) header {
	word := func(i int) uint32 { return binary.LittleEndian.Uint32(src[4*i:]) }
	return header{sequence: word(0), flags: word(1), stored: word(2), size: word(3), sum: word(4)}
}

// seal stores in a block's last four bytes the checksum of the rest.
func seal(block []byte) {
	end := len(block) - 4
	binary.LittleEndian.PutUint32(block[end:], checksum(block[:end]))
}

func sealed(block []byte) bool {
	end := len(block) - 4
	return binary.LittleEndian.Uint32(block[end:]) == checksum(block[:end])
}
