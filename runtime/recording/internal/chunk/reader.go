package chunk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
)

// Reader reads a file chunk by chunk. Only At needs seeking.
type Reader struct {
	// Version is the file's.
	Version int

	in      io.Reader
	decoder *Decoder
	Position
	// seeker is nil unless the reader can go back. The recording starts at its offset start.
	seeker io.Seeker
	start  int64
}

// Position is a place between two chunks.
type Position struct {
	offset   int64
	sequence uint32
	ended    bool
}

// Offset returns how many bytes of the file the chunks before the position reach.
func (p Position) Offset() int64 { return p.offset }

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
	return &Reader{Version: int(version), in: in, decoder: new(Decoder), Position: Position{offset: int64(preambleSize)}}, nil
}

// Share makes the reader use a decoder that others use too, and reports whether it does. Their chunks then
// overwrite its own, so it refuses unless it can go back for them.
func (r *Reader) Share(decoder *Decoder) bool {
	seeker, canSeek := r.in.(io.Seeker)
	if !canSeek {
		return false
	}
	at, err := seeker.Seek(0, io.SeekCurrent)
	if err != nil { // a pipe
		return false
	}
	r.decoder, r.seeker, r.start = decoder, seeker, at-r.offset
	return true
}

// At takes the place of Next after Share. It reads the chunk at any position that the reader has had.
func (r *Reader) At(position Position) ([]byte, error) {
	d := r.decoder
	if d.reader == r && d.from == position {
		r.Position = d.to
		return d.contents, nil
	}
	if _, err := r.seeker.Seek(r.start+position.offset, io.SeekStart); err != nil {
		return nil, err
	}
	r.Position, d.reader = position, nil
	contents, err := r.Next()
	if err == nil {
		d.reader, d.from, d.to = r, position, r.Position
	}
	return contents, err
}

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
	return r.decoder.contents, nil
}

func (r *Reader) load(h header) error {
	// The buffer grows with the bytes that arrive, not with the size that is claimed.
	stored := &r.decoder.stored
	stored.Reset()
	if _, err := io.CopyN(stored, r.in, int64(h.stored)); isEOF(err) {
		return r.cutShort()
	} else if err != nil {
		return err
	}
	if checksum(stored.Bytes()) != h.sum {
		return r.mismatch(stored.Bytes(), "fails its checksum")
	}
	// A zstd block takes at least 4 bytes and gives at most 128 KiB.
	if uint64(h.size) > uint64(h.stored)<<15 {
		return r.damaged("claims more bytes than it can hold")
	}
	if !r.decoder.decompress(int(h.size)) {
		return r.damaged("does not decompress to its stated size")
	}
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
