package capture

import (
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/btf/ctypes"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/internal/hidden"
	"github.com/ktrace/ktrace/internal/stdtypes"
	"github.com/ktrace/ktrace/internal/words"
	"github.com/ktrace/ktrace/runtime/internal/linux"
)

// Limits on what is read of a program's containers. docs/reference/limits.md states them.
const (
	maxItems = 16
	// deepestIndirect is how many containers may lie in one another.
	deepestIndirect = 3
	// An interface that is not itself a value of the record shows only its likeliest types' values.
	maxInnerVariants = 6
)

// inner returns the context of what a container holds.
func (c context) inner() context {
	return context{out: true, indirects: c.indirects, depth: c.depth, kernel: c.kernel, brief: c.brief, payloads: c.payloads, nested: c.nested + 1, followed: c.followed}
}

// programIndirects returns those of a string, a list, an enum, an interface or a smart pointer.
func (b *Binder) programIndirects(t *btf.Struct, c context) ([]btf.Member, error) {
	if sequence, ok := stdtypes.SequenceOf(t); ok {
		return b.sequenceIndirects(sequence, c)
	}
	if c.nested >= deepestIndirect {
		return nil, nil
	}
	if m, isMap := b.mapOf(t, c); isMap {
		return b.entriesIndirect(m, c)
	}
	if variants := hidden.Variants(t.Members); t.Name == "runtime.iface" || t.Name == "runtime.eface" {
		return b.interfaceIndirects(t, variants, c)
	} else if len(variants) > 0 {
		return b.enumIndirects(variants, c)
	}
	if value, engaged, ok := stdtypes.Optional(t); ok {
		flag := count(engaged.Offset.Bytes(), 1)
		held, err := b.variant("", value.Type, value.Offset.Bytes(), c, flag, when(wire.OpUnless, 0))
		return []btf.Member{held, otherwise("nullopt", flag, when(wire.OpWhen, 0))}, err
	}
	if pointer, ok := stdtypes.SmartPointer(t); ok {
		offset := pointer.Offset.Bytes()
		c.depth = max(c.depth, 1)
		held, err := b.variant("", pointer.Type, offset, c, count(offset, 8), when(wire.OpUnless, 0))
		return []btf.Member{held, otherwise("nullptr", count(offset, 8), when(wire.OpWhen, 0))}, err
	}
	return nil, nil
}

func otherwise(label string, condition ...wire.Op) btf.Member {
	return typetag.Indirect(typetag.RoleElse, label, &btf.Void{}, append(condition, read(0, 0))...)
}

// variant captures a value that lies at an offset from where some operations lead.
func (b *Binder) variant(label string, t btf.Type, offset uint32, c context, ops ...wire.Op) (btf.Member, error) {
	bound, err := b.member(t, linux.Source{}, c.inner())
	size, _ := btf.Sizeof(bound)
	return typetag.Indirect(typetag.RoleVariant, label, bound, append(slices.Clip(ops), read(offset, size))...), err
}

// text is the indirect capture of as many bytes as the count says.
func (b *Binder) text(offset uint32) wire.Op {
	op := read(offset, b.limits.String)
	op.Offset = 1
	return op
}

func (b *Binder) sequenceIndirects(s stdtypes.Sequence, c context) ([]btf.Member, error) {
	ops := []wire.Op{count(s.Length, 8), load(s.Start)}
	switch {
	case s.Small:
		isLong := []wire.Op{count(0, 1), {Code: wire.OpMask, Size: 1}}
		long := slices.Concat(isLong, []wire.Op{when(wire.OpWhen, 1)}, ops, []wire.Op{b.text(0)})
		short := append(isLong, when(wire.OpWhen, 0), count(0, 1), wire.Op{Code: wire.OpMask, Width: 1, Size: 0x7f}, b.text(1))
		return []btf.Member{typetag.Indirect(typetag.RoleText, "", &btf.Void{}, long...), typetag.Indirect(typetag.RoleText, "", &btf.Void{}, short...)}, nil
	case s.Element == nil:
		return []btf.Member{typetag.Indirect(typetag.RoleText, "", &btf.Void{}, append(ops, b.text(0))...)}, nil
	}
	if size, _ := btf.Sizeof(s.Element); s.Ends && size > 0 {
		ops = append(ops, wire.Op{Code: wire.OpSpan, Size: uint32(size)})
	}
	return b.itemsIndirect("", s.Element, c, ops...)
}

// itemsIndirect reads a list, once some operations have set the cursor and the count.
func (b *Binder) itemsIndirect(label string, element btf.Type, c context, ops ...wire.Op) ([]btf.Member, error) {
	size, _ := btf.Sizeof(element)
	if size == 0 || size > wire.MaxRead || c.nested >= deepestIndirect {
		return nil, nil
	}
	most := min(maxItems>>c.nested, wire.MaxRead/size)
	if size == 1 { // which may be text
		most = max(4*most, b.limits.String>>c.nested)
	}
	bound, err := b.bind(element, c.inner())
	if ctypes.IsChar(element) { // an array of them would be a string
		bound = byteType()
	}
	all := read(0, most*size)
	all.Offset = uint16(size)
	return []btf.Member{typetag.Indirect(typetag.RoleItems, label, arrayOf(bound, uint32(most)), append(ops, all)...)}, err
}

func (b *Binder) enumIndirects(variants []hidden.Variant, c context) (indirects []btf.Member, err error) {
	const maxVariants = 64
	for _, v := range variants[:min(len(variants), maxVariants)] {
		bits := uint64(1)<<(8*v.Width) - 1
		ops := []wire.Op{count(v.Offset, int(v.Width))}
		for _, other := range variants {
			if v.Default && !other.Default {
				ops = append(ops, when(wire.OpUnless, other.Tag&bits))
			}
		}
		if !v.Default {
			ops = append(ops, when(wire.OpWhen, v.Tag&bits))
		}
		indirect, err := b.variant(v.Name, v.Type, 0, c, ops...)
		if err != nil {
			return nil, err
		}
		indirects = append(indirects, indirect)
	}
	return indirects, nil
}

// interfaceIndirects go by the hash of the dynamic type, which a type and a table of methods both have at one offset.
func (b *Binder) interfaceIndirects(t *btf.Struct, variants []hidden.Variant, c context) (indirects []btf.Member, err error) {
	const hashOffset, dataOffset = 16, 8
	if t.Size != 16 {
		return nil, nil
	}
	names := &btf.Enum{Size: 4}
	hash := []wire.Op{load(0), {Code: wire.OpCount, Width: 4, Size: 1, Other: hashOffset}}
	for i, v := range variants {
		names.Values = append(names.Values, btf.EnumValue{Name: v.Name, Value: v.Tag})
		if size, _ := btf.Sizeof(v.Type); size == 0 || (c.followed || c.nested > 0) && i >= maxInnerVariants {
			continue
		}
		// The second word is the value if that is one pointer, and otherwise leads to it.
		offset := uint32(0)
		ops := append(slices.Clip(hash), when(wire.OpWhen, v.Tag), wire.Op{Code: wire.OpSkip, Size: 1})
		if isPointerShaped(v.Type) {
			offset = dataOffset
		} else {
			ops = append(ops, load(dataOffset))
		}
		inner := c
		inner.depth = max(c.depth, 1)
		indirect, err := b.variant(v.Name, v.Type, offset, inner, ops...)
		if err != nil {
			return nil, err
		}
		indirects = append(indirects, indirect)
	}
	return append(indirects, typetag.Indirect(typetag.RoleName, "", names, load(0), read(hashOffset, 4)), otherwise("nil", count(0, 8), when(wire.OpWhen, 0))), nil
}

func isPointerShaped(t btf.Type) bool {
	size, _ := btf.Sizeof(t)
	switch t := btf.UnderlyingType(t).(type) {
	case *btf.Pointer:
		return true
	case *btf.Array:
		return size == 8 && isPointerShaped(t.Type)
	case *btf.Struct:
		return size == 8 && slices.ContainsFunc(t.Members, func(m btf.Member) bool { return !hidden.Is(m) && isPointerShaped(m.Type) })
	}
	return false
}

// listIndirect returns the indirect capture of a pointer whose number of elements is in the member after it. A pointer to one
// struct is often followed by a count of something else, so the type or the names must say that it is a list.
func (b *Binder) listIndirect(member, next btf.Member, owner string, c context) ([]btf.Member, error) {
	pointer, isPointer := btf.As[*btf.Pointer](member.Type)
	length, isCount := btf.As[*btf.Int](next.Type)
	if _, inMemory := typetag.InMemory(member.Type); inMemory || !isPointer || !isCount || length.Size > 8 || next.BitfieldSize != 0 ||
		c.depth == 0 && (owner != "user_msghdr" || !c.payloads) {
		return nil, nil
	}
	target, _ := b.resolve(pointer.Target)
	_, isNumber := target.t.(*btf.Int)
	name, counter := strings.ToLower(member.Name), strings.ToLower(next.Name)
	named := slices.Contains([]string{"n" + name, "n_" + name, "nr_" + name, "num_" + name, "num" + name, name + "_count", name + "count", name + "_cnt"}, counter)
	switch counts := words.Has("n count cnt nfds vlen nr_segs iovcnt nsops nr_futexes msg_iovlen nelem nmemb", counter); {
	case isByte(target.t):
		return nil, nil
	case counts && words.Has("pollfd iovec kvec sembuf mmsghdr futex_waitv", target.t.TypeName()):
	case !c.kernel && (named || counts && isNumber):
	default:
		return nil, nil
	}
	c.depth, c.payloads = max(c.depth-1, 0), c.payloads || linux.IsWriter(owner)
	// A system call's int is in a word whose upper half may be junk.
	return b.itemsIndirect(member.Name, pointer.Target, c, count(next.Offset.Bytes(), int(min(length.Size, 4))), load(member.Offset.Bytes()))
}

// payloadIndirect returns the indirect capture of the bytes of an iovec that is being written.
func (b *Binder) payloadIndirect(t *btf.Struct, c context) []btf.Member {
	if !c.payloads || t.Name != "iovec" || t.Size != 16 {
		return nil
	}
	return []btf.Member{typetag.Indirect(typetag.RoleText, "", &btf.Void{}, count(8, 8), load(0), b.text(0))}
}
