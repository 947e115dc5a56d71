package ktypes

import (
	"bytes"
	"encoding/binary"
	"errors"
	"iter"
	"strings"
	"sync"
	"unsafe"
)

// The kinds of BTF record.
const (
	kindInt = iota + 1
	kindPointer
	kindArray
	kindStruct
	kindUnion
	kindEnum
	kindForward
	kindTypedef
	kindVolatile
	kindConst
	kindRestrict
	kindFunc
	kindProto
	kindVar
	kindSection
	kindFloat
	kindDeclTag
	kindTypeTag
	kindEnum64
)

type kindSet uint32

const (
	enumKinds      kindSet = 1<<kindEnum | 1<<kindEnum64
	compositeKinds kindSet = 1<<kindStruct | 1<<kindUnion
	wrapperKinds   kindSet = 1<<kindTypedef | 1<<kindVolatile | 1<<kindConst | 1<<kindRestrict | 1<<kindTypeTag
)

// A record is one type as BTF stores it: three words, then its items.
type record []byte

const (
	recordHeader = 12
	// In a struct with the flag, a member's offset shares its word with the size of a bitfield.
	offsetBits = 24
	offsetMask = 1<<offsetBits - 1
)

func (r record) word(i int) uint32     { return binary.LittleEndian.Uint32(r[i*4:]) }
func (r record) nameOffset() uint32    { return r.word(0) }
func (r record) kind() int             { return int(r[7] & 0x1f) }
func (r record) flag() bool            { return r[7]&0x80 != 0 }
func (r record) items() int            { return int(r.word(1) & 0xffff) }
func (r record) sizeOrType() uint32    { return r.word(2) }
func (r record) is(kinds kindSet) bool { return kinds>>r.kind()&1 != 0 }
func (r record) item(i int) record     { return r[recordHeader+i*r.itemSize():] }

func (r record) itemSize() int {
	switch r.kind() {
	case kindEnum, kindProto:
		return 8
	case kindStruct, kindUnion, kindSection, kindEnum64:
		return 12
	}
	return 0
}

func (r record) length() int {
	switch r.kind() {
	case kindInt, kindVar, kindDeclTag:
		return recordHeader + 4
	case kindArray:
		return recordHeader + 12
	}
	return recordHeader + r.items()*r.itemSize()
}

// rawBTF is the BTF of the core kernel or of one module, indexed but not
// decoded. A module's ids and string offsets go on where the core's end.
type rawBTF struct {
	module  string
	base    *rawBTF
	types   []byte
	strings string
	starts  []uint32

	firstID, firstString uint32

	byName    func() *nameIndex
	constants func() map[string][]int64
	mu        sync.Mutex
	scanned   map[string][]uint32
}

func parseRaw(module string, data []byte, base *rawBTF) (*rawBTF, error) {
	const headerSize = 24
	if len(data) < headerSize || !bytes.HasPrefix(data, []byte{0x9f, 0xeb}) {
		return nil, errors.New("it has no BTF header")
	}
	section := func(word int) []byte {
		start := uint64(record(data).word(1)) + uint64(record(data).word(word))
		if end := start + uint64(record(data).word(word+1)); end <= uint64(len(data)) {
			return data[start:end]
		}
		return nil
	}
	types, text := section(2), section(4)
	if types == nil || text == nil {
		return nil, errors.New("it is cut short")
	}
	// Nothing writes to data again, so names can be parts of it.
	r := &rawBTF{module: module, base: base, types: types, strings: unsafe.String(unsafe.SliceData(text), len(text)), firstID: 1}
	if base != nil {
		r.firstID, r.firstString = base.firstID+uint32(len(base.starts)), uint32(len(base.strings))
	}
	r.starts = make([]uint32, 0, len(types)/20)
	at := 0
	for ; at+recordHeader <= len(types); at += record(types[at:]).length() {
		r.starts = append(r.starts, uint32(at))
	}
	if at != len(types) {
		return nil, errors.New("a type is cut short")
	}
	r.byName, r.scanned = sync.OnceValue(r.index), map[string][]uint32{}
	r.constants = sync.OnceValue(r.readConstants)
	return r, nil
}

// record returns a type. Void, and an id that is out of range, have kind 0.
func (r *rawBTF) record(id uint32) record {
	switch {
	case id < r.firstID && r.base != nil:
		return r.base.record(id)
	case id < r.firstID || id-r.firstID >= uint32(len(r.starts)):
		return make(record, recordHeader)
	}
	return r.types[r.starts[id-r.firstID]:]
}

func (r *rawBTF) text(offset uint32) string {
	if offset < r.firstString {
		return r.base.text(offset)
	}
	text := r.strings[min(int(offset-r.firstString), len(r.strings)):]
	return text[:max(strings.IndexByte(text, 0), 0)]
}

// spells reports whether the string at offset is name, without looking for its end.
func (r *rawBTF) spells(offset uint32, name string) bool {
	if offset < r.firstString {
		return r.base.spells(offset, name)
	}
	start := int(offset - r.firstString)
	end := start + len(name)
	return end < len(r.strings) && r.strings[end] == 0 && r.strings[start:end] == name
}

func (r *rawBTF) all(kinds kindSet) iter.Seq2[uint32, record] {
	return func(yield func(uint32, record) bool) {
		for i, start := range r.starts {
			if t := record(r.types[start:]); t.is(kinds) && !yield(r.firstID+uint32(i), t) {
				return
			}
		}
	}
}

// deepest bounds how types may nest, in case they form a loop.
const deepest = 32

func (r *rawBTF) underlying(id uint32) record {
	t := r.record(id)
	for i := 0; i < deepest && t.is(wrapperKinds); i++ {
		t = r.record(t.sizeOrType())
	}
	return t
}

func (r *rawBTF) offset(id uint32, path []string) (bits uint32, ok bool) {
	for _, name := range path {
		var inner uint32
		if id, inner, ok = r.member(id, name, 0); !ok {
			return 0, false
		}
		bits += inner
	}
	return bits, true
}

// member finds a member, also inside anonymous ones.
func (r *rawBTF) member(id uint32, name string, depth int) (memberType, bits uint32, ok bool) {
	t := r.underlying(id)
	if !t.is(compositeKinds) || depth > deepest {
		return 0, 0, false
	}
	for i := range t.items() {
		member := t.item(i)
		offset := member.word(2)
		if t.flag() {
			offset &= offsetMask
		}
		if r.spells(member.nameOffset(), name) {
			return member.word(1), offset, true
		}
		if member.nameOffset() == 0 {
			if memberType, bits, ok = r.member(member.word(1), name, depth+1); ok {
				return memberType, offset + bits, true
			}
		}
	}
	return 0, 0, false
}
