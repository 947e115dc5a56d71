package utypes

import (
	"bytes"
	"debug/dwarf"
	"encoding/binary"
	"math"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/internal/binary/location"
	"github.com/ktrace/ktrace/internal/hidden"
	"github.com/ktrace/ktrace/internal/stdtypes"
)

// deepest bounds how types may nest, in case they form a loop.
const deepest = 200

// A body is a struct or union whose members are still to be read. Putting them
// off keeps the recursion shallow, however many structs point to each other.
type body struct {
	of     btf.Type
	offset dwarf.Offset
	// holds names the Go interface that it stands for, if any.
	holds string
}

func byteType() *btf.Int { return &btf.Int{Name: "u8", Size: 1} }

func bytesType(size uint32) btf.Type {
	return &btf.Array{Index: byteType(), Type: byteType(), Nelems: size}
}

// plainName drops a template's arguments.
func plainName(name string) string {
	name, _, _ = strings.Cut(name, "<")
	return name
}

func sizeOf(entry *dwarf.Entry) uint32 {
	size, _ := number(entry, dwarf.AttrByteSize)
	if size < 0 || size > math.MaxInt32 {
		panic("a type's size is out of range")
	}
	return uint32(size)
}

// typeOf converts the type that an entry refers to.
func (p *Program) typeOf(entry *dwarf.Entry, depth int) btf.Type {
	offset, ok := entry.Val(dwarf.AttrType).(dwarf.Offset)
	if !ok {
		return &btf.Void{}
	}
	return p.convert(offset, depth+1)
}

func (p *Program) convert(offset dwarf.Offset, depth int) btf.Type {
	if t, known := p.types[offset]; known {
		return t
	}
	if depth > deepest {
		panic("a type is made of itself")
	}
	entry, _ := p.entry(offset)
	t := p.build(entry, depth)
	if pointer, isPointer := t.(*btf.Pointer); isPointer && p.narrow { // BTF's have 8 bytes
		t = &btf.Int{Name: "uintptr_t", Size: 4}
		p.narrowPointers[t] = pointer
	}
	p.types[offset] = t
	return t
}

func (p *Program) build(entry *dwarf.Entry, depth int) btf.Type {
	switch entry.Tag {
	case dwarf.TagBaseType:
		return baseType(entry)
	case dwarf.TagPointerType, dwarf.TagReferenceType, dwarf.TagRvalueReferenceType:
		// Go and Rust name their pointer types, and Go lets one point to itself.
		if nameOf(entry) != "" && depth > deepest/2 {
			return &btf.Pointer{Target: &btf.Void{}}
		}
		return &btf.Pointer{Target: p.typeOf(entry, depth)}
	case dwarf.TagUnspecifiedType:
		return &btf.Pointer{Target: &btf.Void{}}
	case dwarf.TagTypedef:
		if kind, _ := number(entry, attrGoKind); kind == goInterface {
			return p.goInterface(entry)
		}
		if strings.HasPrefix(nameOf(entry), ".param") { // Go's name for a type in a generic function
			return p.typeOf(entry, depth)
		}
		return &btf.Typedef{Name: nameOf(entry), Type: p.typeOf(entry, depth)}
	case dwarf.TagConstType:
		return &btf.Const{Type: p.typeOf(entry, depth)}
	case dwarf.TagVolatileType, dwarf.TagRestrictType, dwarf.TagAtomicType:
		return p.typeOf(entry, depth)
	case dwarf.TagArrayType:
		return p.array(entry, depth)
	case dwarf.TagEnumerationType:
		return p.enum(entry, depth)
	case dwarf.TagStructType, dwarf.TagClassType, dwarf.TagUnionType:
		return p.composite(entry, depth)
	case dwarf.TagSubroutineType:
		if sizeOf(entry) > 0 { // Go's func is a pointer
			return &btf.Pointer{Target: &btf.Void{}}
		}
		proto := &btf.FuncProto{Return: p.typeOf(entry, depth)}
		for _, param := range p.childrenTagged(entry.Offset, dwarf.TagFormalParameter) {
			proto.Params = append(proto.Params, btf.FuncParam{Type: p.typeOf(param, depth)})
		}
		return proto
	case dwarf.TagPtrToMemberType:
		if _, isMethod := p.typeOf(entry, depth).(*btf.FuncProto); isMethod {
			return bytesType(16)
		}
		return &btf.Int{Name: "ptrdiff_t", Size: 8, Encoding: btf.Signed}
	}
	return &btf.Void{}
}

// Values of DW_AT_encoding.
const (
	encodingBool       = 2
	encodingComplex    = 3
	encodingFloat      = 4
	encodingSigned     = 5
	encodingSignedChar = 6
)

func baseType(entry *dwarf.Entry) btf.Type {
	name, size := nameOf(entry), sizeOf(entry)
	if !slices.Contains([]uint32{1, 2, 4, 8, 16}, size) {
		return bytesType(size)
	}
	switch encoding, _ := number(entry, dwarf.AttrEncoding); encoding {
	case encodingBool:
		return &btf.Int{Name: name, Size: size, Encoding: btf.Bool}
	case encodingFloat:
		return &btf.Float{Name: name, Size: size}
	case encodingComplex:
		return &btf.Array{Index: byteType(), Type: &btf.Float{Name: name, Size: size / 2}, Nelems: 2}
	case encodingSigned, encodingSignedChar:
		return &btf.Int{Name: name, Size: size, Encoding: btf.Signed}
	}
	return &btf.Int{Name: name, Size: size}
}

func (p *Program) array(entry *dwarf.Entry, depth int) btf.Type {
	t := p.typeOf(entry, depth)
	dimensions := p.children(entry.Offset)
	if len(dimensions) > deepest {
		panic("an array has too many dimensions")
	}
	for _, dimension := range slices.Backward(dimensions) {
		count, counted := number(dimension, dwarf.AttrCount)
		if last, bounded := number(dimension, dwarf.AttrUpperBound); bounded && !counted {
			count = last + 1
		}
		if count < 0 || count > math.MaxInt32 {
			count = 0
		}
		t = &btf.Array{Index: &btf.Int{Name: "unsigned int", Size: 4}, Type: t, Nelems: uint32(count)}
	}
	const attrGNUVector = 0x2107
	if flag(entry, attrGNUVector) {
		p.unusual[t] = true
	}
	return t
}

func (p *Program) enum(entry *dwarf.Entry, depth int) btf.Type {
	enum := &btf.Enum{Name: nameOf(entry), Size: sizeOf(entry)}
	if !slices.Contains([]uint32{1, 2, 4, 8}, enum.Size) {
		return bytesType(enum.Size)
	}
	underlying, typed := btf.As[*btf.Int](p.typeOf(entry, depth))
	enum.Signed = typed && underlying.Encoding == btf.Signed
	for _, child := range p.children(entry.Offset) {
		if value, ok := number(child, dwarf.AttrConstValue); ok && child.Tag == dwarf.TagEnumerator {
			enum.Signed = enum.Signed || !typed && value < 0
			enum.Values = append(enum.Values, btf.EnumValue{Name: nameOf(child), Value: uint64(value)})
		}
	}
	return enum
}

func (p *Program) composite(entry *dwarf.Entry, depth int) (t btf.Type) {
	name, isUnion := nameOf(entry), entry.Tag == dwarf.TagUnionType
	switch {
	case flag(entry, dwarf.AttrDeclaration):
		if offset, defined := p.definitionOf(entry); defined {
			return p.convert(offset, depth+1)
		}
		if known := p.knownString(entry); known != nil {
			p.indirect[known] = true
			return known
		}
		if isUnion {
			return &btf.Fwd{Name: name, Kind: btf.FwdUnion}
		}
		return &btf.Fwd{Name: name, Kind: btf.FwdStruct}
	case isUnion:
		t = &btf.Union{Name: name, Size: sizeOf(entry)}
	default:
		t = &btf.Struct{Name: name, Size: sizeOf(entry)}
	}
	// clang says how a class is passed, but not which of its constructors are defaulted.
	if convention, stated := number(entry, dwarf.AttrCalling); stated {
		p.indirect[t] = convention == conventionByReference
	}
	p.pending = append(p.pending, body{of: t, offset: entry.Offset})
	return t
}

// finish reads the members of the structs that are pending, and of those that they lead to.
func (p *Program) finish() {
	for i := 0; i < len(p.pending); i++ {
		switch t := p.pending[i].of.(type) {
		case *btf.Struct:
			t.Members = p.members(p.pending[i], t.Size)
		case *btf.Union:
			t.Members = p.members(p.pending[i], t.Size)
		}
	}
	for _, done := range p.pending {
		p.checkFinite(done.of, 0)
	}
	p.pending = nil
}

// checkFinite refuses a struct that holds itself, on which any reader would loop.
func (p *Program) checkFinite(t btf.Type, depth int) {
	if depth > deepest {
		panic("a struct holds itself")
	}
	if t = btf.UnderlyingType(t); p.finite[t] {
		return
	}
	var members []btf.Member
	switch t := t.(type) {
	case *btf.Array:
		members = []btf.Member{{Type: t.Type}}
	case *btf.Struct:
		members = t.Members
	case *btf.Union:
		members = t.Members
	}
	for _, member := range members {
		p.checkFinite(member.Type, depth+1)
	}
	p.finite[t] = true
}

// members leaves out what is static, has no fixed place, or does not lie within size.
func (p *Program) members(b body, size uint32) (members []btf.Member) {
	facts := p.dynamicTypes(b.holds)
	var typedefs []btf.Member
	for _, child := range p.children(b.offset) {
		if _, known := p.indirect[b.of]; !known && p.forcesIndirect(b.of, child) {
			p.indirect[b.of] = true
		}
		if child.Tag == dwarf.TagVariantPart { // the payload of a Rust enum
			return append([]btf.Member{{Name: "bytes", Type: bytesType(size)}}, p.variants(child)...)
		}
		if child.Tag == dwarf.TagTemplateTypeParameter && stdtypes.States(b.of.TypeName(), nameOf(child), true) {
			facts = append(facts, hidden.Element(p.typeOf(child, 0)))
		} else if child.Tag == dwarf.TagTypedef && stdtypes.States(b.of.TypeName(), nameOf(child), false) {
			typedefs = append(typedefs, hidden.Element(p.typeOf(child, 0)))
		}
		if child.Tag != dwarf.TagMember && child.Tag != dwarf.TagInheritance || flag(child, dwarf.AttrDeclaration) {
			continue
		}
		t := p.typeOf(child, 0)
		if distance, isVirtual := virtualDistance(child); isVirtual {
			members = append(members, hidden.Base(t, distance))
			continue
		}
		width, err := btf.Sizeof(t)
		if _, isDeclared := btf.As[*btf.Fwd](t); isDeclared {
			p.unusual[b.of] = true
		}
		start, bits, placed := place(child, int64(width))
		end := start + bits
		if bits == 0 {
			end += int64(width) * 8
		}
		if err == nil && placed && start >= 0 && bits >= 0 && bits <= 64 && start <= end && end <= min(int64(size)*8, math.MaxUint32) {
			members = append(members, btf.Member{Name: nameOf(child), Type: t, Offset: btf.Bits(start), BitfieldSize: btf.Bits(bits)})
		}
	}
	return slices.Concat(members, facts, typedefs)
}

// virtualDistance returns how far below the start of its table of methods an object has the offset of a virtual base.
func virtualDistance(base *dwarf.Entry) (distance uint64, isVirtual bool) {
	const dupDeref, minusDerefPlus = "\x12\x06", "\x1c\x06\x22"
	expression, _ := base.Val(dwarf.AttrDataMemberLoc).([]byte)
	expression, starts := bytes.CutPrefix(expression, []byte(dupDeref))
	expression, ends := bytes.CutSuffix(expression, []byte(minusDerefPlus))
	if !starts || !ends {
		return 0, false
	}
	at := new(location.Unit).Parse(expression, 1, &location.Frame{}).Address(1)
	if len(at) != 1 {
		return 0, false
	}
	return at[0].Value, true
}

// place returns a member's offset in bits, and its width if it is a bitfield.
func place(member *dwarf.Entry, typeSize int64) (start, bits int64, ok bool) {
	bits, _ = number(member, dwarf.AttrBitSize)
	if start, ok = number(member, dwarf.AttrDataBitOffset); ok {
		return start, bits, true
	}
	switch location := member.Val(dwarf.AttrDataMemberLoc).(type) {
	case int64:
		start = location * 8
	case []byte:
		const addConstant = 0x23
		if len(location) < 2 || location[0] != addConstant {
			return 0, 0, false
		}
		offset, _ := binary.Uvarint(location[1:])
		start = int64(offset) * 8
	}
	// Before version 4, DWARF counts a bitfield from the top of its storage unit.
	if fromTop, old := number(member, dwarf.AttrBitOffset); old {
		if size, sized := number(member, dwarf.AttrByteSize); sized {
			typeSize = size
		}
		start += typeSize*8 - fromTop - bits
	}
	return start, bits, true
}
