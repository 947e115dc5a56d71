package utypes

import (
	"debug/dwarf"

	"github.com/cilium/ebpf/btf"
)

// adopt takes from Source.Known the named types that an entry leads to, so that they are not converted.
func (p *Program) adopt(entry *dwarf.Entry, seen map[dwarf.Offset]bool) {
	offset, typed := entry.Val(dwarf.AttrType).(dwarf.Offset)
	if !typed || seen[offset] || p.types[offset] != nil {
		return
	}
	seen[offset] = true
	t, _ := p.entry(offset)
	if kind := kindOf(t.Tag); kind != "" && nameOf(t) != "" {
		if known := p.source.Known(kind, nameOf(t)); known != nil && p.agrees(t, known) {
			p.types[offset] = known
			return
		}
	}
	p.adopt(t, seen)
	for _, child := range p.children(offset) {
		p.adopt(child, seen)
	}
}

// agrees reports whether a type can be the one that an entry describes: a function may give a name its own meaning.
func (p *Program) agrees(entry *dwarf.Entry, t btf.Type) bool {
	if flag(entry, dwarf.AttrDeclaration) || entry.Tag == dwarf.TagTypedef {
		return true
	}
	size, err := btf.Sizeof(t)
	if err != nil || size != int(sizeOf(entry)) {
		return false
	}
	s, isStruct := t.(*btf.Struct)
	if !isStruct {
		return true
	}
	members := p.childrenTagged(entry.Offset, dwarf.TagMember)
	for i, member := range members {
		if i >= len(s.Members) || s.Members[i].Name != nameOf(member) {
			return false
		}
	}
	return len(members) == len(s.Members)
}
