package ktypes

import (
	"sync"

	"github.com/cilium/ebpf/btf"
)

// A decoder turns records into types, each once, and only those that are asked for or that those refer to.
type decoder struct {
	// opaque makes every pointer point to void, which leaves a struct's layout and little else.
	opaque bool

	mu    sync.Mutex
	types map[typeID]btf.Type
}

type typeID struct {
	owner *rawBTF
	id    uint32
}

func (d *decoder) decode(raw *rawBTF, id uint32) btf.Type {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.types == nil {
		d.types = map[typeID]btf.Type{}
	}
	return d.typeOf(raw, id)
}

// ownerOf returns the BTF that a decoded type is from, or nil.
func (d *decoder) ownerOf(wanted btf.Type) *rawBTF {
	d.mu.Lock()
	defer d.mu.Unlock()
	for id, t := range d.types {
		if t == wanted {
			return id.owner
		}
	}
	return nil
}

// typeOf makes a type known before it reads what the type refers to, as that may lead back to it.
func (d *decoder) typeOf(raw *rawBTF, id uint32) btf.Type {
	if id < raw.firstID && raw.base != nil {
		raw = raw.base
	}
	t, known := d.types[typeID{raw, id}]
	if known {
		return t
	}
	r := raw.record(id)
	t, inner := raw.shell(r)
	d.types[typeID{raw, id}] = t
	switch t := t.(type) {
	case *btf.Pointer:
		if d.opaque {
			t.Target, inner = &btf.Void{}, nil
		}
	case *btf.Array:
		t.Type, t.Index = d.typeOf(raw, r.word(3)), d.typeOf(raw, r.word(4))
	case *btf.Struct:
		t.Members = d.members(raw, r)
	case *btf.Union:
		t.Members = d.members(raw, r)
	case *btf.FuncProto:
		t.Params = make([]btf.FuncParam, r.items())
		for i := range t.Params {
			t.Params[i] = btf.FuncParam{Name: raw.text(r.item(i).nameOffset()), Type: d.typeOf(raw, r.item(i).word(1))}
		}
	}
	if inner != nil {
		*inner = d.typeOf(raw, r.sizeOrType())
	}
	return t
}

func (d *decoder) members(raw *rawBTF, r record) []btf.Member {
	members := make([]btf.Member, r.items())
	for i := range members {
		item := r.item(i)
		member := btf.Member{Name: raw.text(item.nameOffset()), Type: d.typeOf(raw, item.word(1)), Offset: btf.Bits(item.word(2))}
		if r.flag() {
			member.Offset, member.BitfieldSize = member.Offset&offsetMask, member.Offset>>offsetBits
		} else if integer := raw.underlying(item.word(1)); integer.kind() == kindInt {
			// Without the flag, a bitfield has an integer type of its own.
			if bits, shift := integer.word(3)&0xff, integer.word(3)>>16&0xff; bits != integer.sizeOrType()*8 || shift != 0 {
				member.Offset, member.BitfieldSize = member.Offset+btf.Bits(shift), btf.Bits(bits)
			}
		}
		members[i] = member
	}
	return members
}

// shell returns a type without the types that it refers to. If its record's third word is one, inner is the place for that.
func (r *rawBTF) shell(t record) (_ btf.Type, inner *btf.Type) {
	name, size := r.text(t.nameOffset()), t.sizeOrType()
	switch t.kind() {
	case kindInt:
		return &btf.Int{Name: name, Size: size, Encoding: btf.IntEncoding(t.word(3) >> 24 & 0xf)}, nil
	case kindFloat:
		return &btf.Float{Name: name, Size: size}, nil
	case kindEnum, kindEnum64:
		return &btf.Enum{Name: name, Size: size, Signed: t.flag(), Values: r.values(t)}, nil
	case kindArray:
		return &btf.Array{Nelems: t.word(5)}, nil
	case kindStruct:
		return &btf.Struct{Name: name, Size: size}, nil
	case kindUnion:
		return &btf.Union{Name: name, Size: size}, nil
	case kindForward:
		if t.flag() {
			return &btf.Fwd{Name: name, Kind: btf.FwdUnion}, nil
		}
		return &btf.Fwd{Name: name, Kind: btf.FwdStruct}, nil
	case kindPointer:
		pointer := &btf.Pointer{}
		return pointer, &pointer.Target
	case kindTypedef:
		typedef := &btf.Typedef{Name: name}
		return typedef, &typedef.Type
	case kindConst:
		qualifier := &btf.Const{}
		return qualifier, &qualifier.Type
	case kindVolatile:
		qualifier := &btf.Volatile{}
		return qualifier, &qualifier.Type
	case kindRestrict:
		qualifier := &btf.Restrict{}
		return qualifier, &qualifier.Type
	case kindTypeTag:
		tag := &btf.TypeTag{Value: name}
		return tag, &tag.Type
	case kindProto:
		proto := &btf.FuncProto{}
		return proto, &proto.Return
	}
	return &btf.Void{}, nil
}

func (r *rawBTF) values(enum record) []btf.EnumValue {
	values := make([]btf.EnumValue, enum.items())
	for i := range values {
		item := enum.item(i)
		value := uint64(item.word(1))
		if enum.kind() == kindEnum64 {
			value |= uint64(item.word(2)) << 32
		} else if enum.flag() {
			value = uint64(int32(value))
		}
		values[i] = btf.EnumValue{Name: r.text(item.nameOffset()), Value: value}
	}
	return values
}
