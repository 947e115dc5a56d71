package ktypes

import "github.com/cilium/ebpf/btf"

// scalar decodes an integer, an enum, or a typedef of one, which need no other types.
func (r *rawBTF) scalar(id uint32) (btf.Type, bool) {
	if id < r.firstID && r.base != nil {
		return r.base.scalar(id)
	}
	if !r.underlying(id).is(enumKinds | 1<<kindInt) {
		return nil, false
	}
	known, ok := r.scalars.Load(id)
	if !ok {
		known, _ = r.scalars.LoadOrStore(id, r.decodeScalar(r.record(id)))
	}
	t, ok := known.(btf.Type)
	return t, ok
}

func (r *rawBTF) decodeScalar(t record) btf.Type {
	name := r.text(t.nameOffset())
	switch {
	case t.kind() == kindInt:
		return &btf.Int{Name: name, Size: t.sizeOrType(), Encoding: btf.IntEncoding(t.word(3) >> 24 & 0xf)}
	case t.is(enumKinds):
		enum := &btf.Enum{Name: name, Size: t.sizeOrType(), Signed: t.flag(), Values: make([]btf.EnumValue, t.items())}
		for i := range enum.Values {
			item := t.item(i)
			value := uint64(item.word(1))
			if t.kind() == kindEnum64 {
				value |= uint64(item.word(2)) << 32
			} else if enum.Signed {
				value = uint64(int32(value))
			}
			enum.Values[i] = btf.EnumValue{Name: r.text(item.nameOffset()), Value: value}
		}
		return enum
	}
	inner, _ := r.scalar(t.sizeOrType())
	if t.kind() == kindTypedef {
		return &btf.Typedef{Name: name, Type: inner}
	}
	return inner
}

// enumWith finds the enum that has a constant, and the constant's index in it.
func (r *rawBTF) enumWith(name string) (*btf.Enum, int) {
	for id, t := range r.all(enumKinds) {
		for i := range t.items() {
			if r.spells(t.item(i).nameOffset(), name) {
				decoded, _ := r.scalar(id)
				enum, _ := decoded.(*btf.Enum)
				return enum, i
			}
		}
	}
	return nil, 0
}

func (r *rawBTF) enumerators(yield func(string) bool) {
	for _, t := range r.all(enumKinds) {
		for i := range t.items() {
			if !yield(r.text(t.item(i).nameOffset())) {
				return
			}
		}
	}
}
