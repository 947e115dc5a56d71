package decode

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/btf/ctypes"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/internal/named"
	"github.com/ktrace/ktrace/internal/printfmt"
)

// maxSize is what sizes are clamped to. No value has that many bytes to read.
const maxSize = 1 << 24

// A Planner turns bound BTF into Types, which its plans share. The BTF may come from a
// damaged recording, so it makes sure that walking a value ends, and soon.
type Planner struct {
	catalog Catalog
	types   map[btf.Type]*Type
	styles  map[string]*Style
	nesting int
}

// NewPlanner returns a planner whose values get their meanings from a catalog.
func NewPlanner(catalog Catalog) *Planner {
	return &Planner{catalog: catalog, types: map[btf.Type]*Type{}, styles: map[string]*Style{}}
}

// Plan returns the plan of a bound type.
func (p *Planner) Plan(bound btf.Type) (*Plan, error) {
	root, err := p.typeOf(bound)
	if err != nil {
		return nil, err
	}
	return &Plan{Root: root, bound: bound}, nil
}

func (p *Planner) typeOf(bound btf.Type) (*Type, error) {
	if t, done := p.types[bound]; done {
		return t, nil
	}
	if p.nesting >= 2*MaxNesting {
		return nil, ErrNesting
	}
	p.nesting++
	t, err := p.build(bound)
	p.nesting--
	if err != nil {
		return nil, err
	}
	// Unions of unions can describe a few bytes in millions of ways.
	if t.weight > 1<<14+64*min(t.Size, wire.MaxRecord) {
		return nil, errors.New("a type has too many members for its size")
	}
	p.types[bound] = &t
	return &t, nil
}

func (p *Planner) build(bound btf.Type) (Type, error) {
	switch bound := bound.(type) {
	case *btf.Void:
		return Type{Kind: Void}, nil
	case *btf.Int:
		t := Type{Kind: Int, Size: int(bound.Size), Signed: bound.Encoding == btf.Signed}
		if bound.Name == GoDuration {
			t.Name = GoDuration
		}
		if bound.Encoding == btf.Bool {
			t.Kind = Bool
		}
		return t, checkWidth(bound.Size, 16)
	case *btf.Float:
		return Type{Kind: Float, Size: int(bound.Size)}, checkWidth(bound.Size, 16)
	case *btf.Enum:
		return enumType(bound)
	case *btf.Pointer:
		return p.pointer(bound)
	case *btf.Array:
		return p.array(bound)
	case *btf.Struct:
		return p.structure(bound.Name, bound.Size, bound.Members)
	case *btf.Union:
		return p.structure(bound.Name, bound.Size, bound.Members)
	case *btf.Typedef:
		under, err := p.typeOf(bound.Type)
		if err != nil {
			return Type{}, err
		}
		return p.tagged(*under, bound.Name)
	}
	return Type{}, fmt.Errorf("a value cannot be a %T", bound)
}

func checkWidth(size, most uint32) error {
	if size == 0 || size > most {
		return fmt.Errorf("a number cannot have %d bytes", size)
	}
	return nil
}

func enumType(bound *btf.Enum) (Type, error) {
	if err := checkWidth(bound.Size, 8); err != nil {
		return Type{}, err
	}
	t := Type{Kind: Enum, Name: bound.Name, Size: int(bound.Size), Signed: bound.Signed}
	t.enumerators = make(map[uint64]string, len(bound.Values))
	unused := 64 - 8*bound.Size
	// Of several names for one value the first is the real one: the rest mark ends of ranges.
	for _, enumerator := range slices.Backward(bound.Values) {
		value := enumerator.Value << unused >> unused
		if t.Signed {
			value = uint64(int64(value<<unused) >> unused)
		}
		t.enumerators[value] = enumerator.Name
	}
	t.bits = flagsOf(t.enumerators)
	return t, nil
}

func (p *Planner) pointer(bound *btf.Pointer) (Type, error) {
	switch bound.Target.(type) {
	case *btf.Void:
		return Type{Kind: Pointer, Size: 8}, nil
	case *btf.FuncProto:
		return Type{Kind: Function, Size: 8, Symbolic: true}, nil
	}
	target, err := p.typeOf(bound.Target)
	if err != nil {
		return Type{}, err
	}
	read := wire.Op{Code: wire.OpRead, Size: uint32(target.Size)}
	if target.printer != nil && target.printer.Longest > 0 {
		read.Size, read.Other = uint32(target.printer.Longest), int32(max(target.Size, 16))
	}
	return Type{Kind: Pointer, Size: 8, Elem: target, Symbolic: target.Symbolic, storage: captured, capture: read, captures: true}, nil
}

func (p *Planner) array(bound *btf.Array) (Type, error) {
	element, err := p.typeOf(bound.Type)
	if err != nil {
		return Type{}, err
	}
	length := int(min(bound.Nelems, maxSize))
	if integer, ok := bound.Type.(*btf.Int); ok && ctypes.IsChar(integer) {
		return Type{Kind: String, Size: length}, nil
	}
	t := Type{Kind: Array, Size: min(length*element.Size, maxSize), Elem: element, length: length, indirectLevel: element.indirectLevel}
	if element.Size > 0 {
		t.Symbolic, t.captures = element.Symbolic, element.captures && length > 0
		t.weight = min(length, wire.MaxRecord/element.Size+1) * (element.weight + 1)
	}
	return t, nil
}

func (p *Planner) structure(name string, size uint32, members []btf.Member) (Type, error) {
	t := Type{Kind: Struct, Name: name, Size: int(min(size, maxSize))}
	for _, member := range members {
		if typedef, ok := member.Type.(*btf.Typedef); ok && strings.HasPrefix(typedef.Name, "@"+string(typetag.AsIndirect)+" ") {
			if err := p.addIndirect(&t, typedef); err != nil {
				return Type{}, err
			}
			continue
		}
		inner, err := p.typeOf(member.Type)
		if err != nil {
			return Type{}, err
		}
		t.indirectLevel = max(t.indirectLevel, inner.indirectLevel)
		t.weight += inner.weight + 1
		t.Symbolic, t.captures = t.Symbolic || inner.Symbolic, t.captures || inner.captures
		offset := int(min(member.Offset.Bytes(), maxSize))
		if member.BitfieldSize > 0 && isScalar(inner) && !inner.captures {
			field := *inner
			field.swapped = false
			field.Bits, field.shift = min(int(member.BitfieldSize), 64), int(member.Offset%8)
			field.Size = (field.shift + field.Bits + 7) / 8
			inner = &field
		}
		switch {
		case member.Name != "":
			t.Members = append(t.Members, Member{
				Name: member.Name, Offset: offset, Type: inner, Plain: isPlain(member.Name),
				isWord: inner.Kind == Int && inner.Bits == 0 && 0 < inner.Size && inner.Size <= 8 && !inner.swapped && !inner.MayBeCode && !inner.HasFormat(),
				unused: uint8(64 - 8*inner.Size),
			})
		case t.weight <= maxSize/16:
			for _, part := range inner.Members {
				part.Offset += offset
				t.Members = append(t.Members, part)
			}
		}
	}
	t.numberIndirects()
	t.guessed = p.catalog.Printer("", &t)
	if t.weight > maxSize/16 {
		members = nil
	}
	for _, telling := range SummaryFields(members) {
		if i := slices.IndexFunc(t.Members, func(m Member) bool { return m.Name == telling.Name }); i >= 0 {
			t.SummaryFields = append(t.SummaryFields, i)
		}
	}
	return t, checkPointersApart(&t)
}

func isPlain(name string) bool {
	return !strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' })
}

// checkPointersApart makes sure that no chunk can be reached in two ways.
func checkPointersApart(t *Type) error {
	capturing := slices.DeleteFunc(slices.Clone(t.Members), func(m Member) bool { return !m.Type.captures })
	slices.SortFunc(capturing, func(a, b Member) int { return cmp.Compare(a.Offset, b.Offset) })
	end := 0
	for _, member := range capturing {
		if member.Offset < end || member.Offset+member.Type.Size > t.Size && t.Size < maxSize {
			return fmt.Errorf("the member %q overlaps another, or the end of its struct", member.Name)
		}
		end = member.Offset + member.Type.Size
	}
	return nil
}

// tagged returns t as a tag changes it.
func (p *Planner) tagged(t Type, name string) (Type, error) {
	v, arguments := typetag.ParseBound(name)
	var n [3]int
	_, _ = fmt.Sscan(arguments, &n[0], &n[1], &n[2]) // those that a verb lacks stay 0
	limit := uint32(min(max(n[0], 0), wire.MaxRead))
	capturedAs := func(kind Kind, op wire.Op) Type {
		return Type{Kind: kind, Size: 8, storage: captured, capture: op, captures: true}
	}
	isPointer, isFollowed := t.Kind == Pointer, t.Kind == Pointer && t.Elem != nil
	switch {
	case v == typetag.AsTagged:
		return taggedType(t.Size, arguments)
	case v == typetag.AsTuple && t.Kind == Struct:
		t.Kind = Tuple
	case v == typetag.AsPartial && t.Kind == Struct:
		t.Partial = true
	case v == typetag.AsCode && t.Size == 8 && (t.Kind == Int || isPointer && !isFollowed):
		t.MayBeCode, t.Symbolic, t.onARM64 = true, true, arguments == "arm64"
	case v == typetag.AsSwapped && t.Kind == Int && t.Size <= 8:
		t.swapped = true
	case v == typetag.AsFormat:
		var err error
		t.format, err = printfmt.Decode(arguments)
		return t, err
	case v == typetag.AsError && t.Kind == Struct:
		t.isError = true
	case v == typetag.AsObject && isFollowed:
		t.Anonymous, t.Symbolic, t.onARM64 = true, true, arguments == "arm64"
	case v == typetag.AsBare && t.Kind == Struct && len(t.Members) == 1:
		t.Bare = true
	case v == typetag.AsSize && n[0] >= t.Size && t.Kind != String && t.storage == inline && !isScalar(&t):
		t.Size = min(n[0], maxSize)
	case v == typetag.AsSize && n[0] > 0 && isScalar(&t) && t.Kind != Pointer:
		// The bits that count are the C type's, however much room they have.
		t.Bits, t.Size = 8*min(t.Size, n[0]), min(n[0], 8)
	case v == typetag.AsSize && !t.captures:
		t.Size = min(max(n[0], 0), t.Size)
	case v == typetag.AsSize:
	case v == typetag.AsAbsent && t.Kind == Void:
		t.Text = arguments
	case v == typetag.AsStyle && t.Kind == Int:
		if p.styles[arguments] == nil {
			if p.styles[arguments] = p.catalog.Style(arguments); p.styles[arguments] != nil {
				p.styles[arguments].Key = uint32(len(p.styles)) << 16
			}
		}
		t.Style = p.styles[arguments]
	case v == typetag.AsKnown && t.Kind == Struct:
		t.printer = p.catalog.Printer(arguments, &t)
		t.captures = t.captures || t.printer != nil && t.printer.Capture.Code != wire.OpEnd
	case v == typetag.AsString && isPointer:
		t = capturedAs(String, wire.Op{Code: wire.OpString, Size: limit})
	case v == typetag.AsArgv && isPointer:
		t = capturedAs(Argv, wire.Op{Code: wire.OpArgv, Size: limit})
	case v == typetag.AsCounted && isPointer:
		op := wire.Op{Code: wire.OpCounted, Size: limit, Other: int32(n[1]), Width: uint8(n[2])}
		if t.capture = op; !isFollowed {
			t = capturedAs(Buffer, op)
		}
	case (v == typetag.AsAt || v == typetag.AsArgs) && isFollowed:
		t.Implicit, t.Args, t.capture.Width = true, v == typetag.AsArgs, 1
	case v == typetag.AsAt && (isPointer || t.Kind == Function):
	case (v == typetag.AsDataLoc || v == typetag.AsRelLoc) && isFollowed:
		t = locatedType(t, v)
	default:
		return Type{}, fmt.Errorf("the note %q is unknown, or on the wrong type", name)
	}
	return t, nil
}

// locatedType turns a pointer to an empty array into a tracepoint's dynamic field.
func locatedType(t Type, v typetag.Verb) Type {
	t.Size, t.Implicit, t.capture = 4, true, wire.Op{Code: wire.OpDataLoc, Size: wire.MaxRead}
	if v == typetag.AsRelLoc {
		t.capture.Code = wire.OpRelLoc
	}
	switch target := *t.Elem; {
	case target.Kind == String:
		t.Kind, t.Elem = String, nil
	case target.Kind == Array && target.Elem.weight == 0:
		target.length, target.captures = openLength, false
		t.Elem = &target
	}
	return t
}

var tagKinds = map[typetag.Kind]Kind{
	typetag.String: String, typetag.Buffer: Buffer, typetag.Argv: Argv,
	typetag.Kstack: Stack, typetag.Ustack: Stack, typetag.Branches: Branches,
	typetag.Usym: Usym, typetag.Ksym: Ksym, typetag.Inet: Inet, typetag.MAC: MAC,
	typetag.Time: Time, typetag.Cgroup: Cgroup, typetag.Username: Username, typetag.Map: Map,
}

func taggedType(size int, arguments string) (Type, error) {
	name, text, _ := strings.Cut(arguments, " ")
	tag, _ := typetag.Parse(name)
	kind, known := tagKinds[tag.Kind]
	_, isNamed := named.KindOf(tag.Kind)
	if isNamed && !known {
		kind, known = Named, true
	}
	if !known || size == 0 {
		return Type{}, fmt.Errorf("the marker %q is unknown, or has no size", name)
	}
	t := Type{Kind: kind, Size: size, Tag: tag.Kind, Mode: tag.Mode, Text: text, Number: tag.Number}
	t.Symbolic = isNamed || slices.Contains([]Kind{Stack, Branches, Usym, Ksym}, kind)
	switch {
	case tag.Tail:
		t.storage = tail
	case slices.Contains([]Kind{String, Buffer, Argv, Stack, Branches, Usym}, kind):
		t.storage = blob
	}
	return t, nil
}

// MaxNesting bounds how deep types lie in one another, pointers included.
const MaxNesting = 256

var ErrNesting = errors.New("a type contains itself, or is nested too deeply")
