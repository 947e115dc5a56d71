package decode

import (
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
)

// eachPart yields the name of each of a row's parts, and the paths that it may have.
func (r *row) eachPart(yield func(string, []string) bool) {
	for part := range strings.FieldsSeq(r.parts) {
		name, paths, named := strings.Cut(part, "=")
		if !named {
			paths = name
		}
		if !yield(name, strings.Split(paths, "|")) {
			return
		}
	}
}

// rowPeeks returns the peeks of a row's parts. Those that lie in the struct need one only if that is not read.
func (b *Binder) rowPeeks(t *btf.Struct, r *row, c context) (peeks []btf.Member, err error) {
	for name, paths := range r.eachPart {
		for _, path := range paths {
			ops, member, found := b.follow(t, path)
			if !found {
				continue
			}
			if _, isPointer := btf.As[*btf.Pointer](member.Type); len(ops) > 0 || c.brief || isPointer && strings.HasSuffix(path, "name") {
				if peeks, err = b.appendPart(peeks, name, member, ops, origin{owner: t.Name, kernel: c.kernel}); err != nil {
					return nil, err
				}
			}
			break
		}
	}
	head, hasHead := object.FindMember(t, "head")
	if offset, found := object.FindMember(t, "network_header"); t.Name == "sk_buff" && hasHead && found {
		header := btf.Member{Type: arrayOf(byteType(), packetHeaderSize)}
		return b.appendPart(peeks, packetHeader, header, []Op{count(offset.Offset.Bytes(), 2), load(head.Offset.Bytes()), {Code: opSkip}}, origin{kernel: true})
	}
	return peeks, nil
}

// follow returns the operations that lead along a path's pointers, and the member at its end.
func (b *Binder) follow(t btf.Type, path string) (ops []Op, member btf.Member, found bool) {
	member.Type = t
	var cleared uint32
	for i, step := range strings.Split(path, "->") {
		if i > 0 {
			pointer, isPointer := btf.As[*btf.Pointer](member.Type)
			next := load(member.Offset.Bytes())
			next.Size = cleared
			ops, member = append(ops, next), btf.Member{}
			if name, rest, isCast := strings.Cut(strings.TrimPrefix(step, "("), ")"); isCast && b.kernel != nil {
				member.Type, _ = b.kernel.Type("struct", name)
				if step = rest; step == "" {
					return ops, member, member.Type != nil
				}
			} else if isPointer {
				member.Type = pointer.Target
			}
		}
		if cleared = 0; strings.HasSuffix(step, "&") {
			step, cleared = step[:len(step)-1], 1
		}
		for name := range strings.SplitSeq(step, ".") {
			inner, found := object.FindMember(member.Type, name)
			if !found {
				return nil, member, false
			}
			inner.Offset += member.Offset
			member = inner
		}
	}
	return ops, member, true
}

// appendPart peeks at a struct that holds just the member, which may be a bitfield.
func (b *Binder) appendPart(peeks []btf.Member, name string, member btf.Member, ops []Op, from origin) ([]btf.Member, error) {
	from.member = member.Name
	bound, err := b.member(member.Type, from, context{out: true, kernel: from.kernel})
	size, _ := btf.Sizeof(bound)
	holder := &btf.Struct{Size: uint32(size), Members: []btf.Member{{Name: "part", Type: bound, Offset: member.Offset % 8, BitfieldSize: member.BitfieldSize}}}
	quiet := read(member.Offset.Bytes(), size)
	quiet.Width = 1
	return append(peeks, peekMember(rolePart, name, holder, append(ops, quiet)...)), err
}

// A boundRow says where one type has the parts of its row.
type boundRow struct {
	*row
	peeked map[string]int
	inline map[string]Member
}

// rowFor returns nil for a struct that has no row.
func rowFor(t *Type) *boundRow {
	r := rowOf(t.Name)
	if r == nil {
		return nil
	}
	bound := &boundRow{r, map[string]int{}, map[string]Member{}}
	for i, p := range t.peeks {
		if p.role == rolePart && len(p.target.Members) == 1 {
			bound.peeked[p.label] = i
		}
	}
	for name, paths := range r.eachPart {
		for _, path := range slices.Backward(paths) {
			if member, found := findPart(t, path); found {
				bound.inline[name] = member
			}
		}
	}
	return bound
}

// parts reads those of one struct. A part that is not there is 0, or empty.
type parts struct {
	v    Value
	name Namer
}

// Namer returns the name of what a value of kind Function points to, or "".
type Namer func(Value) string

func (p parts) get(name string) (Value, bool) {
	bound := p.v.Type.row
	if i, peeked := bound.peeked[name]; peeked {
		holder, content := p.v.peek(&p.v.Type.peeks[i])
		if content.State != Whole {
			return Value{}, false
		}
		return holder.Member(0), true
	}
	member, found := bound.inline[name]
	if !found {
		return Value{}, false
	}
	part := p.v.at(member.Type, member.Offset)
	return part, part.Present()
}

func (p parts) has(name string) bool {
	_, found := p.get(name)
	return found
}

// only returns the text if a part is there.
func (p parts) only(name, text string) string {
	if !p.has(name) {
		return ""
	}
	return text
}

// lacking returns the text if a part is there, and has none of some bits.
func (p parts) lacking(name string, bits uint64, text string) string {
	return p.only(name, pick(p.number(name)&bits, text, ""))
}

func (p parts) number(name string) uint64 {
	if part, found := p.get(name); found {
		return part.Uint()
	}
	return 0
}

func (p parts) bytes(name string) ([]byte, bool) {
	part, found := p.get(name)
	if !found || part.Type.Kind != String && part.Type.Kind != Array {
		return nil, false
	}
	content := part.Bytes()
	return content.Data, content.State == Whole || content.State == Cut
}

// word returns a name as it is if that cannot pass for anything else, and otherwise in quotes.
func (p parts) word(name string) string {
	text, _ := p.bytes(name)
	if slices.ContainsFunc(text, func(b byte) bool { return b <= ' ' || b > '~' || b == '"' || b == '\\' }) {
		return strconv.Quote(string(text))
	}
	return string(text)
}

func (p parts) meaning(name string) string {
	part, found := p.get(name)
	if !found {
		return ""
	}
	m, known := part.Meaning(nil)
	switch text := string(m.Data); {
	case !known:
		return ""
	case m.Path && m.State == Cut:
		return "..." + strconv.Quote(text)
	case m.Path || strings.ContainsAny(text, " \"") || strconv.Quote(text) != `"`+text+`"`:
		return strconv.Quote(text)
	default:
		return text
	}
}

func (p parts) symbol(name string) string {
	if part, found := p.get(name); found && p.name != nil && part.Type.Kind == Function {
		return strings.Trim(strconv.Quote(p.name(part)), `"`)
	}
	return ""
}
