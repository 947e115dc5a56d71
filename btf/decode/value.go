package decode

import (
	"bytes"
	"encoding/binary"
	"iter"
	"math"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/btf/wire"
)

var le = binary.LittleEndian

// Value is a view of some bytes through a Type. Making and reading one allocates nothing.
type Value struct {
	Type *Type

	// The record is kept as a string only to save a word: at four, the compiler
	// keeps a Value in registers, which halves the cost of printing.
	whole    string
	off, end int32 // where the value starts, and where the bytes that it may use end
}

func newValue(t *Type, record []byte) Value {
	return Value{Type: t, whole: unsafe.String(unsafe.SliceData(record), len(record)), end: int32(len(record))}
}

func (v Value) record() []byte { return unsafe.Slice(unsafe.StringData(v.whole), len(v.whole)) }

// State says how much of a value was read.
type State uint8

// The states.
const (
	Whole   State = iota
	Cut           // only a part fitted
	Fault         // the memory could not be read
	Omitted       // none of it fitted the record
	Null          // its address is NULL
	ErrPtr        // its address is one of the kernel's error codes
)

// Bytes is the content of a value whose length varies.
type Bytes struct {
	Data  []byte
	State State
	// Digest tells apart Cut values that start alike, where the probe made one.
	Digest uint32
	// Address is where the value is, unless it is Whole or Cut.
	Address uint64
}

// Present reports whether the value's bytes are in the record. Those of a
// struct, an array or a blob need only start there.
func (v Value) Present() bool {
	size := v.Type.Size
	if kind := v.Type.Kind; kind == Struct || kind == Tuple || kind == Array || kind == String {
		size = min(size, 1)
	} else if v.Type.storage == blob {
		size = wire.BlobHeader
	}
	return int(v.off)+size <= int(v.end)
}

// Raw returns as many of the value's own bytes as there are.
func (v Value) Raw() []byte {
	if v.off >= v.end {
		return nil
	}
	return v.record()[v.off:min(int(v.end), int(v.off)+v.Type.Size)]
}

// Uint returns a scalar, extended to 64 bits by its own sign. In a record of out, a __be16, __be32 or __be64 has its value, and not its bytes.
func (v Value) Uint() uint64 {
	t := v.Type
	if t.Bits == 0 && !t.swapped && t.Size > 0 && int(v.off)+t.Size <= int(v.end) && int(v.off)+8 <= len(v.whole) {
		return Extend(le.Uint64(v.record()[v.off:]), uint8(64-8*min(t.Size, 8)), t.Signed)
	}
	return v.awkwardUint()
}

// awkwardUint reads a bitfield, a big-endian number, or a scalar at the end of its bytes.
func (v Value) awkwardUint() uint64 {
	t := v.Type
	var padded [16]byte
	copy(padded[:], v.Raw())
	if t.swapped {
		return binary.BigEndian.Uint64(padded[:]) >> (64 - t.Width())
	}
	word := le.Uint64(padded[:])>>t.shift | uint64(padded[8])<<(64-t.shift)
	return Extend(word, uint8(64-t.Width()), t.Signed)
}

// Extend fills the unused upper bits of a word, fewer than 64, with zeros or with its sign.
func Extend(word uint64, unused uint8, signed bool) uint64 {
	word <<= unused & 63
	if signed {
		return uint64(int64(word) >> (unused & 63))
	}
	return word >> (unused & 63)
}

// Int returns Uint as a signed number.
func (v Value) Int() int64 { return int64(v.Uint()) }

// Float returns a float or a double. Other widths give NaN.
func (v Value) Float() float64 {
	switch v.Type.Size {
	case 4:
		return float64(math.Float32frombits(uint32(v.Uint())))
	case 8:
		return math.Float64frombits(v.Uint())
	}
	return math.NaN()
}

// EnumName returns the enumerator that has the value, if there is one.
func (v Value) EnumName() (string, bool) {
	name, ok := v.Type.enumerators[v.Uint()]
	return name, ok
}

// Addr returns an Inet value. It is not valid if the family is unknown.
func (v Value) Addr() netip.Addr {
	var padded [24]byte
	copy(padded[:], v.Raw())
	switch le.Uint64(padded[:]) {
	case unix.AF_INET:
		return netip.AddrFrom4([4]byte(padded[8:12]))
	case unix.AF_INET6:
		return netip.AddrFrom16([16]byte(padded[8:]))
	}
	return netip.Addr{}
}

// Member returns part i of a Struct or Tuple.
func (v Value) Member(i int) Value {
	member := &v.Type.Members[i]
	return v.at(member.Type, member.Offset)
}

// Word is a shortcut to the Uint of a member that is present, and is an Int with no more to show than its number or Style.
func (v Value) Word(member *Member) (n uint64, ok bool) {
	start := int(v.off) + member.Offset
	if !member.isWord || start+8 > min(int(v.end)+int(member.unused/8), len(v.whole)) {
		return 0, false
	}
	return Extend(le.Uint64(v.record()[start:]), member.unused, member.Type.Signed), true
}

// Lookup returns the member of a Struct that has this name.
func (v Value) Lookup(name string) (Value, bool) {
	for i := range v.Type.Members {
		if v.Type.Members[i].Name == name {
			return v.Member(i), true
		}
	}
	return Value{}, false
}

func (v Value) at(t *Type, offset int) Value {
	v.Type, v.off = t, int32(min(int(v.off)+offset, int(v.end)))
	return v
}

// Len returns how many elements of an Array are in the record, and whether that is all of them.
func (v Value) Len() (n int, whole bool) {
	t := v.Type
	if t.Elem.Size == 0 {
		return 0, true
	}
	n = int(v.end-v.off) / t.Elem.Size
	if t.length == openLength {
		return n, true
	}
	return min(n, t.length), n >= t.length
}

// Index returns element i of an Array.
func (v Value) Index(i int) Value { return v.at(v.Type.Elem, i*v.Type.Elem.Size) }

// IsZero reports whether the value is all zeros, padding aside.
func (v Value) IsZero() bool {
	if v.Type.Bits > 0 {
		return v.Uint() == 0
	}
	raw := v.Raw()
	if v.Type.Kind == String && v.Type.storage == inline {
		return len(raw) == 0 || raw[0] == 0
	}
	if bytes.Count(raw, []byte{0}) == len(raw) {
		return true
	}
	if v.Type.Kind != Struct {
		return false
	}
	for i := range v.Type.Members {
		if !v.Member(i).IsZero() {
			return false
		}
	}
	return true
}

// Text returns a String or a Buffer that is whole. It is the quick way to the usual case of Bytes.
func (v Value) Text() (text []byte, whole bool) {
	if t := v.Type; t.storage == captured && (t.capture.Code == wire.OpString || t.Kind == Buffer) {
		c := v.chunk()
		return v.record()[c.start:c.end()], c.found() && c.mark() == chunkWhole
	}
	content := v.Bytes()
	return content.Data, content.State == Whole
}

// Bytes returns the content of a string, a buffer or another blob.
func (v Value) Bytes() Bytes {
	switch v.Type.storage {
	case blob:
		return readBlob(v.Raw())
	case tail:
		offset := v.Uint()
		if offset == 0 || offset >= uint64(len(v.record())) {
			return Bytes{State: Omitted}
		}
		return readBlob(v.record()[offset:])
	case captured:
		content := v.captured(v.chunk())
		if v.Type.Kind == String && v.Type.capture.Code != wire.OpString {
			content.Data = untilNUL(content.Data)
		}
		return content
	}
	content := Bytes{Data: v.Raw()}
	if v.Type.Kind == String {
		if text := untilNUL(content.Data); len(text) < len(content.Data) {
			return Bytes{Data: text}
		}
	}
	if len(content.Data) < v.Type.Size {
		content.State = Cut
	}
	return content
}

func untilNUL(text []byte) []byte {
	if end := bytes.IndexByte(text, 0); end >= 0 {
		return text[:end]
	}
	return text
}

func readBlob(data []byte) Bytes {
	if len(data) < wire.BlobHeader {
		return Bytes{State: Omitted}
	}
	length, mark, body := int(le.Uint32(data)), le.Uint32(data[4:]), data[wire.BlobHeader:]
	switch {
	case mark == wire.BlobFault && len(body) >= 16:
		return Bytes{State: Fault, Address: le.Uint64(body[8:])}
	case mark == wire.BlobFault:
		return Bytes{State: Fault}
	case mark != wire.BlobWhole || length > len(body):
		return Bytes{Data: body[:min(length, len(body))], State: Cut, Digest: mark}
	}
	return Bytes{Data: body[:length]}
}

// Follow returns what a Pointer with an Elem leads to. The value is usable if
// the state is Whole or Cut; Bytes tells the address otherwise.
func (v Value) Follow() (Value, State) {
	c := v.chunk()
	target := Value{Type: v.Type.Elem, whole: v.whole, off: c.start, end: c.end()}
	if c.found() && c.mark() == chunkWhole {
		return target, Whole
	}
	return target, v.captured(c).State
}

// Strings yields the elements of an Argv. If they are not all there, the last
// is Omitted. When Bytes is neither Whole nor Cut there are none.
func (v Value) Strings() iter.Seq[Bytes] {
	return func(yield func(Bytes) bool) {
		if v.Type.storage == captured {
			v.capturedStrings(yield)
			return
		}
		content := v.Bytes()
		for rest := content.Data; len(rest) > 0; {
			var text []byte
			text, rest, _ = bytes.Cut(rest, []byte{0})
			if !yield(Bytes{Data: text}) {
				return
			}
		}
		if content.State == Cut {
			yield(Bytes{State: Omitted})
		}
	}
}

// IsCode reports whether a value that MayBeCode lies where x86-64 or arm64 has the kernel and its modules.
func (v Value) IsCode() bool {
	return v.Type.MayBeCode && v.inKernelImage()
}

func (v Value) inKernelImage() bool {
	address := v.Uint()
	if v.Type.onARM64 { // which puts it anywhere in the vmalloc area
		return address >= 0xffff8000<<32 && address < 0xfffffc00<<32
	}
	return address>>31 == 1<<33-1 && address>>24 != 1<<40-1 || address>>32 == 0xffff8000
}

// NeedsAddress reports whether a Pointer leads to an object of the kernel that nothing but its address identifies.
func (v Value) NeedsAddress() bool {
	if !v.Type.Anonymous || v.Int() >= 0 {
		return false
	}
	target, state := v.Follow()
	return (state == Whole || state == Cut) && !target.isIdentified()
}

// MayBeVariable reports whether such a pointer can have a symbol.
func (v Value) MayBeVariable() bool { return v.Type.Anonymous && v.inKernelImage() }

// IsIndirect reports whether the type is an address in memory, whether or not it is shown as one.
func (t *Type) IsIndirect() bool {
	return (t.Kind == Pointer || t.Kind == Function || t.storage == captured) && !t.Implicit
}

// Walk calls visit with each part of the value that needs a name looked up:
// stacks, symbols, function pointers, cgroups and users.
func (v Value) Walk(visit func(Value)) {
	if !v.Type.Symbolic || !v.Present() {
		return
	}
	if v.Type.MayBeCode {
		if v.IsCode() {
			visit(v)
		}
		return
	}
	switch v.Type.Kind {
	case Struct, Tuple:
		for i := range v.Type.Members {
			v.Member(i).Walk(visit)
		}
		for i := range v.Type.indirects {
			if target, content := v.indirect(&v.Type.indirects[i]); content.State == Whole || content.State == Cut {
				target.Walk(visit)
			}
		}
	case Array:
		n, _ := v.Len()
		for i := range n {
			v.Index(i).Walk(visit)
		}
	case Pointer:
		if v.MayBeVariable() {
			visit(v)
		}
		if target, state := v.Follow(); state == Whole || state == Cut {
			target.Walk(visit)
		}
	default:
		visit(v)
	}
}
