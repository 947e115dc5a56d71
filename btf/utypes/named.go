package utypes

import (
	"debug/dwarf"
	"hash/maphash"
	"slices"
)

type typeName struct{ kind, name string }

// A definition stands for all those of a name that are in one scope and have the same members.
type definition struct {
	offset dwarf.Offset
	// scope and members are digests.
	scope, members uint64
	// units lists the starts of the units that have it.
	units []dwarf.Offset
}

// typeIndex finds types by name. C and C++ let each file, and each namespace, give a name its own meaning.
type typeIndex struct {
	definitions map[typeName][]definition
	// scopes holds the scope of each declaration that is in one.
	scopes map[dwarf.Offset]uint64
}

var seed = maphash.MakeSeed()

func mix(digest uint64, name string, number int64) uint64 {
	type input struct {
		digest uint64
		name   string
		number int64
	}
	return maphash.Comparable(seed, input{digest, name, number})
}

func (p *Program) index() *typeIndex {
	if p.named != nil {
		return p.named
	}
	p.named = &typeIndex{map[typeName][]definition{}, map[dwarf.Offset]uint64{}}
	for _, u := range p.allUnits() {
		p.open(u)
	}
	for _, part := range p.parts {
		p.indexPart(part.base)
	}
	if p.source.Shared != nil {
		p.indexPart(inShared)
	}
	return p.named
}

func (p *Program) indexPart(base dwarf.Offset) {
	type level struct {
		entry          *dwarf.Entry
		scope, members uint64 // the scope that it is for its children
	}
	var open []level
	p.walk(p.readerAt(base), func(entry *dwarf.Entry) {
		last := len(open) - 1
		if last < 0 {
			if entry.Children {
				open = append(open, level{entry: entry})
			}
			return
		}
		switch {
		case entry.Tag == 0 && last > 0:
			p.named.add(open[last].entry, open[0].entry.Offset, open[last-1].scope, open[last].members)
			fallthrough
		case entry.Tag == 0:
			open = open[:last]
		case entry.Children:
			open = append(open, level{entry: entry, scope: mix(open[last].scope, nameOf(entry), 0)})
		case entry.Tag == dwarf.TagMember && !flag(entry, dwarf.AttrDeclaration):
			start, _, _ := place(entry, 0)
			open[last].members = mix(open[last].members, nameOf(entry), start)
		default:
			p.named.add(entry, open[0].entry.Offset, open[last].scope, 0)
		}
	})
}

func (x *typeIndex) add(entry *dwarf.Entry, unit dwarf.Offset, scope, members uint64) {
	name := typeName{kindOf(entry.Tag), nameOf(entry)}
	if name.kind == "" || name.name == "" {
		return
	}
	if flag(entry, dwarf.AttrDeclaration) {
		if scope != 0 {
			x.scopes[entry.Offset] = scope
		}
		return
	}
	size, _ := number(entry, dwarf.AttrByteSize)
	members = mix(members, "", size)
	known := x.definitions[name]
	if i := slices.IndexFunc(known, func(d definition) bool { return d.scope == scope && d.members == members }); i >= 0 {
		known[i].units = append(known[i].units, unit)
		return
	}
	x.definitions[name] = append(known, definition{entry.Offset, scope, members, []dwarf.Offset{unit}})
}

func keep(definitions []definition, wanted func(definition) bool) []definition {
	return slices.DeleteFunc(slices.Clone(definitions), func(d definition) bool { return !wanted(d) })
}

// definitionOf finds what a declaration stands for, if only one type can be meant.
func (p *Program) definitionOf(declaration *dwarf.Entry) (dwarf.Offset, bool) {
	x := p.index()
	found := keep(x.definitions[typeName{kindOf(declaration.Tag), nameOf(declaration)}], func(d definition) bool { return d.scope == x.scopes[declaration.Offset] })
	if len(found) != 1 {
		return 0, false
	}
	return found[0].offset, true
}

// definitionsFor returns what a name can mean in a unit, which may be nil: its own types first, and those outside namespaces.
func (p *Program) definitionsFor(u *unit, name typeName) []definition {
	found := p.index().definitions[name]
	for _, preferred := range []func(definition) bool{
		func(d definition) bool { return u != nil && slices.Contains(d.units, u.root.Offset) },
		func(d definition) bool { return d.scope == 0 },
	} {
		if some := keep(found, preferred); len(some) > 0 {
			found = some
		}
	}
	// A typedef has no members to compare, and an enum's are passed over.
	if name.kind == "typedef" || name.kind == "enum" {
		return found[:min(len(found), 1)]
	}
	return found
}
