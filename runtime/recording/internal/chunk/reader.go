package chunk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
)

// Reader reads a file chunk by chunk. It needs no seeking.
type Reader struct {
	// Version is the file's.
	Version int

	in       io.Reader
	decoder  *zstd.Decoder
	stored   bytes.Buffer
	contents []byte
	offset   int64 // of the next chunk
	sequence uint32
	ended    bool
}

// NewReader reads and checks the preamble.
func NewReader(in io.Reader) (*Reader, error) {
	preamble := make([]byte, preambleSize)
	n, err := io.ReadFull(in, preamble)
	if err != nil && !isEOF(err) {
		return nil, err
	}
	version := binary.LittleEndian.Uint32(preamble[len(magic):])
	switch {
	case n == 0:
		return nil, fmt.Errorf("%w: it is empty", ErrNotRecording)
	case !strings.HasPrefix(magic, string(preamble[:min(n, len(magic))])):
		return nil, ErrNotRecording
	case n < preambleSize:
		return nil, fmt.Errorf("%w after %d bytes", ErrCutShort, n)
	case !sealed(preamble) || version == 0:
		return nil, fmt.Errorf("%w: its first %d bytes fail their checksum", ErrDamaged, preambleSize)
	case version > Version:
		return nil, fmt.Errorf("%w: it has version %d, and this ktrace reads up to version %d; use a newer ktrace", ErrNewerVersion, version, Version)
	}
	decoder, err := zstd.NewReader(nil,
		zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(MaxSize), zstd.WithDecodeAllCapLimit(true))
	if err != nil {
		return nil, err
	}
	return &Reader{Version: int(version), in: in, decoder: decoder, offset: int64(preambleSize)}, nil
}

// Offset returns how many bytes of the file the chunks read so far reach.
func (r *Reader) Offset() int64 { return r.offset }

// Next returns the next chunk's contents, which are valid until the next call.
// After the last chunk of a whole file the error is io.EOF.
func (r *Reader) Next() ([]byte, error) {
	var block [headerSize]byte
	n, err := io.ReadFull(r.in, block[:])
	switch {
	case err != nil && !isEOF(err):
		return nil, err
	case r.ended && n == 0:
		return nil, io.EOF
	case r.ended:
		return nil, r.damaged("comes after the end of the recording")
	case n < headerSize:
		return nil, r.cutShort()
	case !sealed(block[:]):
		return nil, r.mismatch(block[:], "has a header that fails its checksum")
	}
	h := parseHeader(block[:])
	switch {
	case h.sequence != r.sequence:
		return nil, r.damaged(fmt.Sprintf("is number %d, where %d should come", h.sequence, r.sequence))
	case h.size > MaxSize || h.stored > maxStored || h.flags&^flagLast != 0:
		return nil, r.damaged("has an impossible header")
	}
	if err := r.load(h); err != nil {
		return nil, err
	}
	r.offset += headerSize + int64(h.stored)
	r.sequence++
	r.ended = h.flags&flagLast != 0
	return r.contents, nil
}

func (r *Reader) load(h header) error {
	// The buffer grows with the bytes that arrive, not with the size that is claimed.
	r.stored.Reset()
	if _, err := io.CopyN(&r.stored, r.in, int64(h.stored)); isEOF(err) {
		return r.cutShort()
	} else if err != nil {
		return err
	}
	if checksum(r.stored.Bytes()) != h.sum {
		return r.mismatch(r.stored.Bytes(), "fails its checksum")
	}
	// A zstd block takes at least 4 bytes and gives at most 128 KiB.
	if uint64(h.size) > uint64(h.stored)<<15 {
		return r.damaged("claims more bytes than it can hold")
	}
	contents, err := r.decoder.DecodeAll(r.stored.Bytes(), slices.Grow(r.contents[:0], int(h.size)))
	if err != nil || len(contents) != int(h.size) {
		return r.damaged("does not decompress to its stated size")
	}
	r.contents = contents
	return nil
}

// mismatch explains a block that fails its checksum. After a crash a file system
// may show zeros in place of the data that it had not yet written.
func (r *Reader) mismatch(block []byte, problem string) error {
	if bytes.HasSuffix(block, make([]byte, 8)) && onlyZeros(r.in) {
		return r.cutShort()
	}
	return r.damaged(problem)
}

func onlyZeros(in io.Reader) bool {
	buffer := make([]byte, 32<<10)
	for {
		n, err := in.Read(buffer)
		if bytes.Count(buffer[:n], []byte{0}) != n {
			return false
		}
		if err != nil {
			return isEOF(err)
		}
	}
}

func (r *Reader) damaged(problem string) error {
	return fmt.Errorf("%w: the chunk at byte %d %s", ErrDamaged, r.offset, problem)
}

func (r *Reader) cutShort() error { return fmt.Errorf("%w after %d bytes", ErrCutShort, r.offset) }

func isEOF(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }
