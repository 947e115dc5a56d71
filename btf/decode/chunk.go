package decode

import (
	"github.com/ktrace/ktrace/btf/wire"
)

// What a capture plan reads is appended to the record in chunks, which are
// matched to their pointers by position. capture.h writes this layout:
//
//	u16 from     where in the record the pointer is
//	u16 length   of the data, which is padded to 8 bytes
//	u8  code     the operation
//	u8  mark     a chunkMark
//	u16 tag      which of a struct's indirect captures it is
//
// The record's last 8 bytes are its trailer:
//
//	u32 trailerMagic
//	u16 first    where the first chunk is
//	u16 faults   how many chunks could not be read
const (
	chunkHeader  = 8
	trailerSize  = 8
	trailerMagic = 0x6b746361
)

const (
	chunkWhole = iota
	chunkFault // the data is the address, and may go on to be an Origin
	chunkCut
	chunkLast // no data: the end of an argv
)

// MaxErrno bounds the error codes that the kernel passes as results and pointers.
const MaxErrno = 4095

// chunk is a header, and where the data after it starts. The zero value is no chunk.
type chunk struct {
	header uint64
	start  int32
}

func (c chunk) found() bool       { return c.start != 0 }
func (c chunk) from() int32       { return int32(uint16(c.header)) }
func (c chunk) end() int32        { return c.start + int32(uint16(c.header>>16)) }
func (c chunk) next() int32       { return c.start + (int32(uint16(c.header>>16))+7)&^7 }
func (c chunk) code() wire.OpCode { return wire.OpCode(c.header >> 32) }
func (c chunk) mark() uint8       { return uint8(c.header >> 40) }

func (c chunk) tag() uint16 { return uint16(c.header >> 48) }

func makeHeader(from int32, length int, code wire.OpCode, mark uint8) uint64 {
	return uint64(uint16(from)) | uint64(uint16(length))<<16 | uint64(code)<<32 | uint64(mark)<<40
}

func firstChunk(record []byte) int32 {
	if len(record) < trailerSize {
		return 0
	}
	trailer := le.Uint64(record[len(record)-trailerSize:])
	if uint32(trailer) != trailerMagic {
		return 0
	}
	return int32(uint16(trailer >> 32))
}

func chunkAt(record []byte, offset int32) chunk {
	limit := int32(len(record)) - trailerSize
	if offset == 0 || offset > limit {
		return chunk{}
	}
	c := chunk{le.Uint64(record[offset:]), offset + chunkHeader}
	if c.end() > limit {
		return chunk{}
	}
	return c
}

// find returns the chunk that an operation made from the pointer at from.
func (v Value) find(from int32, code wire.OpCode) chunk { return v.findTagged(from, code, 0) }

func (v Value) findTagged(from int32, code wire.OpCode, tag uint16) chunk {
	record := v.record()
	c := chunkAt(record, firstChunk(record))
	for c.found() && (c.from() != from || c.code() != code || c.tag() != tag) {
		c = chunkAt(record, c.next())
	}
	return c
}

// source returns where the pointer is that leads to this very value, or -1.
func (v Value) source() int32 {
	record := v.record()
	for c := chunkAt(record, firstChunk(record)); c.found(); c = chunkAt(record, c.next()) {
		if c.start == v.off && c.code() != wire.OpIndirect {
			return c.from()
		}
	}
	return -1
}

func (c chunk) content(record []byte) Bytes {
	data := record[c.start:c.end()]
	switch {
	case c.mark() == chunkFault && len(data) >= 8:
		return Bytes{State: Fault, Address: le.Uint64(data)}
	case c.mark() == chunkCut:
		return Bytes{Data: data, State: Cut}
	}
	return Bytes{Data: data}
}

// chunk returns the chunk of a captured value, if it has one.
func (v Value) chunk() chunk {
	if code := v.Type.capture.Code; !v.Present() || code != wire.OpDataLoc && code != wire.OpRelLoc && v.Uint()+MaxErrno <= MaxErrno {
		return chunk{}
	}
	return v.find(v.off, v.Type.capture.Code)
}

// captured returns the content of a captured value's chunk, or says why it has none.
func (v Value) captured(c chunk) Bytes {
	address, code := v.Uint(), v.Type.capture.Code
	switch {
	case c.found():
		content := c.content(v.record())
		if code == wire.OpArgv && (content.State != Fault || content.Address != address) {
			return Bytes{} // the chunk is the first element
		}
		return content
	case code == wire.OpDataLoc || code == wire.OpRelLoc || !v.Present():
		return Bytes{State: Omitted}
	case address == 0 && v.Type.Implicit:
		return Bytes{State: Fault}
	case address == 0:
		return Bytes{State: Null}
	case IsErrPtr(address):
		return Bytes{State: ErrPtr, Address: address}
	}
	return Bytes{State: Omitted, Address: address}
}

// IsErrPtr reports whether an address is an error code, as the kernel's IS_ERR does.
func IsErrPtr(address uint64) bool { return int64(address) < 0 && int64(address) >= -MaxErrno }

// capturedStrings yields a run of chunks, one an element.
func (v Value) capturedStrings(yield func(Bytes) bool) {
	c := v.chunk()
	if v.captured(c).State != Whole {
		return
	}
	for ; c.found() && c.from() == v.off && c.code() == wire.OpArgv; c = chunkAt(v.record(), c.next()) {
		if c.mark() == chunkLast || !yield(c.content(v.record())) {
			return
		}
	}
	yield(Bytes{State: Omitted})
}
