// Package cursor reads the numbers that DWARF is made of, from bytes that are not trusted.
package cursor

import "encoding/binary"

// Cursor is a place in some bytes. After a failure it gives zeros, and Failed is set.
type Cursor struct {
	Data   []byte
	At     int
	Failed bool
}

// Done reports whether there is no more to read.
func (c *Cursor) Done() bool { return c.Failed || c.At >= len(c.Data) }

// Rest returns what has not been read.
func (c *Cursor) Rest() []byte { return c.Data[c.At:] }

// Take returns the next bytes.
func (c *Cursor) Take(size uint64) []byte {
	if size > uint64(len(c.Data)-c.At) {
		c.At, c.Failed = len(c.Data), true
		return nil
	}
	c.At += int(size)
	return c.Data[c.At-int(size) : c.At]
}

// Fixed reads a little-endian number of some bytes.
func (c *Cursor) Fixed(size int) (value uint64) {
	for i, b := range c.Take(uint64(size)) {
		value |= uint64(b) << (8 * i)
	}
	return value
}

// Unsigned reads a ULEB128.
func (c *Cursor) Unsigned() uint64 {
	value, size := binary.Uvarint(c.Rest())
	if size <= 0 {
		c.At, c.Failed = len(c.Data), true
		return 0
	}
	c.At += size
	return value
}

// Signed reads an SLEB128.
func (c *Cursor) Signed() int64 {
	var value int64
	for shift := 0; ; shift += 7 {
		b := int64(c.Fixed(1))
		if b < 0x80 {
			return value | (b^0x40-0x40)<<shift
		}
		value |= b & 0x7f << shift
	}
}
