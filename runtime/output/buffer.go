package output

import "io"

// bufferSize makes writes to a file cheap, and still fits the CPU's cache.
const bufferSize = 256 << 10

// buffer gathers whole events, which are rendered straight into it.
type buffer struct {
	w         io.Writer
	buffering Buffering
	data      []byte
	written   bool
}

// added writes the buffer out if an event has made that due.
func (b *buffer) added() error {
	if len(b.data) < bufferSize && b.buffering != BufferNone {
		return nil
	}
	return b.Close()
}

// Flush implements event.Sink.
func (b *buffer) Flush() error {
	if b.buffering == BufferFull {
		return nil
	}
	return b.Close()
}

// Close writes all that is in the buffer.
func (b *buffer) Close() error {
	if len(b.data) == 0 {
		return nil
	}
	_, err := b.w.Write(b.data)
	b.data, b.written = b.data[:0], true
	if cap(b.data) > 16*bufferSize { // a large map has been through it
		b.data = nil
	}
	return err
}
