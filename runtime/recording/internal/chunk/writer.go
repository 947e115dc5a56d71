package chunk

import (
	"encoding/binary"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
)

// Writer writes a file chunk by chunk, each in one call of Write.
type Writer struct {
	out      io.Writer
	encoder  *zstd.Encoder
	buffer   []byte
	sequence uint32
}

// NewWriter writes the preamble.
func NewWriter(out io.Writer) (*Writer, error) {
	encoder, err := zstd.NewWriter(nil,
		zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20), zstd.WithZeroFrames(true))
	if err != nil {
		return nil, err
	}
	preamble := make([]byte, preambleSize)
	copy(preamble, magic)
	binary.LittleEndian.PutUint32(preamble[len(magic):], Version)
	seal(preamble)
	if _, err := out.Write(preamble); err != nil {
		return nil, err
	}
	return &Writer{out: out, encoder: encoder, buffer: make([]byte, headerSize)}, nil
}

// Write adds one chunk. A file is whole once a chunk was written with last set.
func (w *Writer) Write(contents []byte, last bool) error {
	if len(contents) > MaxSize {
		return fmt.Errorf("a chunk of %d bytes is over the format's limit of %d", len(contents), MaxSize)
	}
	w.buffer = w.encoder.EncodeAll(contents, w.buffer[:headerSize])
	stored := w.buffer[headerSize:]
	h := header{sequence: w.sequence, stored: uint32(len(stored)), size: uint32(len(contents)), sum: checksum(stored)}
	if last {
		h.flags = flagLast
	}
	h.put(w.buffer)
	w.sequence++
	_, err := w.out.Write(w.buffer)
	return err
}
