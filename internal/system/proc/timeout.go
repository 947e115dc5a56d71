package proc

import (
	"errors"
	"io"
	"sync/atomic"
	"time"
)

// How long a file system may take to open a file, and for all reads of one file.
const (
	openTimeout = 5 * time.Second
	readTimeout = 10 * time.Second
)

// ErrStalled is the error of a call that was given up on.
var ErrStalled = errors.New("its file system does not answer")

// WithTimeout gives up on a call that does not return, as one on a user's own file system may not.
func WithTimeout[T any](call func() (T, error)) (T, error) { return within(openTimeout, call) }

func within[T any](limit time.Duration, call func() (T, error)) (result T, err error) {
	type outcome struct {
		result T
		err    error
	}
	done := make(chan outcome, 1)
	go func() {
		result, err := call()
		done <- outcome{result, err}
	}()
	select {
	case o := <-done:
		return o.result, o.err
	case <-time.After(limit):
		return result, ErrStalled
	}
}

// timedReader reads a file until its reads have taken too long in all.
type timedReader struct {
	file io.ReaderAt
	left atomic.Int64 // a time.Duration
}

func newTimedReader(file io.ReaderAt) *timedReader {
	r := &timedReader{file: file}
	r.left.Store(int64(readTimeout))
	return r
}

func (r *timedReader) ReadAt(dst []byte, offset int64) (int, error) {
	left, start := time.Duration(r.left.Load()), time.Now()
	if left <= 0 {
		return 0, ErrStalled
	}
	// A read that was given up on may yet write to its buffer.
	size := len(dst)
	data, err := within(left, func() ([]byte, error) {
		buffer := make([]byte, size)
		n, err := r.file.ReadAt(buffer, offset)
		return buffer[:n], err
	})
	r.left.Add(-int64(time.Since(start)))
	return copy(dst, data), err
}
