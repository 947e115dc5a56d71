package recording

import (
	"errors"
	"fmt"

	"github.com/ktrace/ktrace/runtime/recording/internal/chunk"
)

// items reads the items of a recording in turn.
//
// Alone, it holds a whole chunk. Hundreds of whole chunks are too much for a merge, so there the readers share
// one decoder. At the end of its turn each copies a window from its chunk, and it decompresses the chunk again
// when it has read that.
type items struct {
	chunks *chunk.Reader
	// windowSize is 0 unless the decoder is shared.
	windowSize int
	// place may be set back to an earlier one if the decoder is shared.
	place

	// window holds a chunk's bytes from a place on, and following is where the chunk after it starts.
	window    []byte
	from      place
	chunkSize int
	following chunk.Position
	// borrowed is set while the window is the shared decoder's, and not the reader's own buffer.
	borrowed bool
	buffer   []byte
}

// A place is where an item starts.
type place struct {
	chunk  chunk.Position
	offset int
}

func newItems(chunks *chunk.Reader) items {
	start := place{chunk: chunks.Position}
	return items{chunks: chunks, place: start, from: start, following: start.chunk}
}

// share reports whether the input allows windows, and with them going back to an earlier place.
func (s *items) share(decoder *chunk.Decoder, windowSize int) bool {
	if s.windowSize == 0 && s.chunks.Share(decoder) {
		s.windowSize = windowSize
	}
	return s.windowSize != 0
}

// next returns an item that is valid until the next call, or another reader's turn.
func (s *items) next() (tag, []byte, error) {
	for {
		if at := s.offset - s.from.offset; s.chunk == s.from.chunk && at >= 0 && at < len(s.window) {
			if t, item, size := cutItem(s.window[at:]); size > 0 {
				s.offset += size
				return t, item, nil
			}
			if s.from.offset+len(s.window) == s.chunkSize {
				return 0, nil, s.damaged(errors.New("an item runs past its end"))
			}
		}
		if err := s.fill(); err != nil {
			return 0, nil, err
		}
	}
}

// cutItem returns the first item, and its size with its tag and length. That is 0 unless data holds it whole.
func cutItem(data []byte) (t tag, item []byte, size int) {
	f := fields{rest: data[1:]}
	if item = f.bytes(); f.err != nil {
		return 0, nil, 0
	}
	return tag(data[0]), item, len(data) - len(f.rest)
}

// fill moves the window to the coming item.
func (s *items) fill() error {
	if s.chunk == s.from.chunk && s.offset == s.chunkSize {
		s.place = place{chunk: s.following}
	}
	contents, err := s.readChunk()
	if err != nil {
		return err
	}
	if s.offset > len(contents) {
		return s.damaged(errors.New("the file has changed while it was read"))
	}
	s.window, s.from, s.borrowed = contents, place{chunk: s.chunk}, s.windowSize != 0
	s.chunkSize, s.following = len(contents), s.chunks.Position
	return nil
}

func (s *items) readChunk() ([]byte, error) {
	if s.windowSize == 0 {
		return s.chunks.Next()
	}
	s.window = nil // a failure may overwrite it too
	return s.chunks.At(s.chunk)
}

// yield must come before another reader's turn. It copies the coming bytes out of the shared decoder.
func (s *items) yield() {
	if !s.borrowed {
		return
	}
	s.borrowed = false
	if s.chunk != s.from.chunk || s.window == nil {
		s.window = nil
		return
	}
	rest := s.window[s.offset:]
	s.buffer = append(s.buffer[:0], rest[:min(len(rest), s.windowSize)]...)
	s.window, s.from = s.buffer, s.place
}

func (s *items) damaged(problem error) error {
	return fmt.Errorf("%w: in the chunk at byte %d, %w", ErrDamaged, s.chunk.Offset(), problem)
}
