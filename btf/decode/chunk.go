package decode

// What a capture plan reads is appended to the record in chunks, which are
// matched to their pointers by position. capture.h writes this layout:
//
//	u16 from     where in the record the pointer is
//	u16 length   of the data, which is padded to 8 bytes
//	u8  code     the operation
//	u8  mark     a chunkMark
//	u16 unused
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

// maxErrno bounds the error codes that the kernel passes as results and pointers.
const maxErrno = 4095

type chunk struct {
	from, start, end, next int32
	code                   opCode
	mark                   uint8
}

func firstChunk(record []byte) int32 {
	if len(record) < trailerSize {
		return 0
	}
	trailer := record[len(record)-trailerSize:]
	first := le.Uint16(trailer[4:])
	if le.Uint32(trailer) != trailerMagic || int(first) > len(record) {
		return 0
	}
	return int32(first)
}

func chunkAt(record []byte, offset int32) (chunk, bool) {
	limit := int32(len(record)) - trailerSize
	if offset == 0 || offset+chunkHeader > limit {
		return chunk{}, false
	}
	header := record[offset : offset+chunkHeader]
	start, length := offset+chunkHeader, int32(le.Uint16(header[2:]))
	return chunk{
		from: int32(le.Uint16(header)), start: start, end: start + length, next: start + (length+7)&^7,
		code: opCode(header[4]), mark: header[5],
	}, start+length <= limit
}

// find returns the chunk that an operation made from the pointer at from.
func (v Value) find(from int32, code opCode) (chunk, bool) {
	record, offset := v.record(), firstChunk(v.record())
	for offset != 0 && int(offset)+chunkHeader <= len(record) {
		header := le.Uint64(record[offset:])
		if int32(uint16(header)) == from && opCode(header>>32) == code {
			return chunkAt(record, offset)
		}
		offset += chunkHeader + (int32(uint16(header>>16))+7)&^7
	}
	return chunk{}, false
}

// origin returns where the pointer is that leads to this very value, or -1.
func (v Value) origin() int32 {
	record := v.record()
	for c, ok := chunkAt(record, firstChunk(record)); ok; c, ok = chunkAt(record, c.next) {
		if c.start == v.off {
			return c.from
		}
	}
	return -1
}

func (c chunk) content(record []byte) Bytes {
	data := record[c.start:c.end]
	switch {
	case c.mark == chunkFault && len(data) >= 8:
		return Bytes{State: Fault, Address: le.Uint64(data)}
	case c.mark == chunkCut:
		return Bytes{Data: data, State: Cut}
	}
	return Bytes{Data: data}
}

// captured returns the chunk of a captured value, or says why it has none.
func (v Value) captured() (chunk, Bytes) {
	address, code := v.Uint(), v.Type.capture.Code
	switch {
	case code == opDataLoc || code == opRelLoc:
		address = 0
	case !v.Present():
		return chunk{}, Bytes{State: Omitted}
	case address == 0 && v.Type.Implicit:
		return chunk{}, Bytes{State: Fault}
	case address == 0:
		return chunk{}, Bytes{State: Null}
	case IsErrPtr(address):
		return chunk{}, Bytes{State: ErrPtr, Address: address}
	}
	found, ok := v.find(v.off, code)
	if !ok {
		return chunk{}, Bytes{State: Omitted, Address: address}
	}
	content := found.content(v.record())
	if code == opArgv && (content.State != Fault || content.Address != address) {
		return found, Bytes{} // the chunk is the first element
	}
	return found, content
}

// IsErrPtr reports whether an address is an error code, as the kernel's IS_ERR does.
func IsErrPtr(address uint64) bool { return int64(address) < 0 && int64(address) >= -maxErrno }

// capturedStrings yields a run of chunks, one an element.
func (v Value) capturedStrings(yield func(Bytes) bool) {
	c, content := v.captured()
	if content.State != Whole {
		return
	}
	for ok := true; ok && c.from == v.off && c.code == opArgv; c, ok = chunkAt(v.record(), c.next) {
		if c.mark == chunkLast || !yield(c.content(v.record())) {
			return
		}
	}
	yield(Bytes{State: Omitted})
}
