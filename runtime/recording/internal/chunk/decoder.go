package chunk

import (
	"bytes"
	"slices"

	"github.com/klauspost/compress/zstd"
)

// Decoder holds one chunk, and what it takes to decompress one. Its zero value is ready for use.
// Readers that share it must take turns.
type Decoder struct {
	zstd     *zstd.Decoder
	stored   bytes.Buffer
	contents []byte

	// reader, unless it is nil, has read the contents with At, between these positions.
	reader   *Reader
	from, to Position
}

// decompress reports whether the stored bytes give contents of that size.
func (d *Decoder) decompress(size int) bool {
	if d.zstd == nil {
		d.zstd, _ = zstd.NewReader(nil, // fails only on a bad option
			zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(MaxSize), zstd.WithDecodeAllCapLimit(true))
	}
	var err error
	d.contents, err = d.zstd.DecodeAll(d.stored.Bytes(), slices.Grow(d.contents[:0], size))
	return err == nil && len(d.contents) == size
}
