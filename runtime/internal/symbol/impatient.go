package symbol

import (
	"io"
	"sync/atomic"
	"time"
)

// impatientReader reads a file until its reads have taken too long in all.
type impatientReader struct {
	file io.ReaderAt
	left atomic.Int64 // a time.Duration
}

func newImpatientReader(file io.ReaderAt) *impatientReader {
	const readTime = 10 * time.Second
	r := &impatientReader{file: file}
	r.left.Store(int64(readTime))
	return r
}

func (r *impatientReader) ReadAt(dst []byte, offset int64) (int, error) {
	left, start := time.Duration(r.left.Load()), time.Now()
	if left <= 0 {
		return 0, errStalled
	}
	// A read that was given up on may yet write to its buffer.
	size := len(dst)
	data, err := patiently(left, func() ([]byte, error) {
		buffer := make([]byte, size)
		n, err := r.file.ReadAt(buffer, offset)
		return buffer[:n], err
	})
	r.left.Add(-int64(time.Since(start)))
	return copy(dst, data), err
}
