package utypes

import (
	"debug/dwarf"
	"slices"
)

// In optimised code a statement often starts at an instruction that belongs to another function, which is inlined
// beside its own. So the scopes at an address do not say whose line it is. In C the source does: it is the line of
// the last function that is defined above it.

// Owner is the function that a statement is in, or one of the places where that is inlined. Entry is 0 if nothing says which.
type Owner struct {
	Function string
	Entry    dwarf.Offset
	// Outside is set if the statement's instruction is not the owner's.
	Outside bool
}

// definedAt is a function's place in the source.
type definedAt struct {
	file string
	line int
}

// An incarnation is a function with code, or a place where one is inlined.
type incarnation struct {
	definedAt
	name          string
	entry, within dwarf.Offset
	ranges        [][2]uint64
	start         uint64
}

// OwnerOf takes a statement of C, and its file by the name that the line table has.
func (p *Program) OwnerOf(address uint64, file string, line int) (owner Owner, err error) {
	err = p.run(func() {
		u := p.unitAt(address)
		if u == nil {
			return
		}
		outer := p.functionAt(u, address, "")
		if outer == nil {
			return
		}
		p.readIncarnations(u)
		nearest := definedAt{file: file}
		for _, at := range u.definitions {
			if at.file == file && at.line <= line {
				nearest.line = max(nearest.line, at.line)
			}
		}
		var all []incarnation
		for _, in := range u.incarnations {
			if in.within == outer.Offset && in.definedAt == nearest {
				all = append(all, in)
			}
		}
		owner = choose(all, address)
	})
	return owner, err
}

// choose takes the incarnations in the order of their entries, so the last that holds an address is the innermost.
func choose(all []incarnation, address uint64) Owner {
	var touching []incarnation
	for _, in := range slices.Backward(all) {
		if slices.ContainsFunc(in.ranges, func(r [2]uint64) bool { return r[0] <= address && address < r[1] }) {
			return Owner{in.name, in.entry, false}
		}
		if in.start == address || slices.ContainsFunc(in.ranges, func(r [2]uint64) bool { return r[1] == address }) {
			touching = append(touching, in)
		}
	}
	if len(touching) > 0 {
		all = touching
	}
	if len(all) == 1 {
		return Owner{all[0].name, all[0].entry, true}
	}
	return Owner{}
}

func (p *Program) readIncarnations(u *unit) {
	if u.definitions != nil {
		return
	}
	u.definitions = []definedAt{}
	homes := map[*unit]bool{u: true}
	p.each(u, func(entry *dwarf.Entry, parents []*dwarf.Entry) {
		if entry.Tag != dwarf.TagSubprogram && entry.Tag != dwarf.TagInlinedSubroutine || flag(entry, dwarf.AttrDeclaration) {
			return
		}
		in := incarnation{name: p.symbolOf(entry), entry: entry.Offset, within: entry.Offset, ranges: p.ranges(u, entry)}
		in.line, _ = p.declared(entry)
		origin := p.having(entry, dwarf.AttrDeclFile)
		home := u
		if origin.Offset < u.root.Offset || origin.Offset > entry.Offset {
			home = p.unitOf(origin.Offset)
		}
		if files, n := p.filesOf(home), sectionOffset(origin, dwarf.AttrDeclFile); n < uint64(len(files)) && files[n] != nil {
			in.file = files[n].Name
		}
		if !homes[home] { // after link-time optimisation a function is defined in another unit
			homes[home] = true
			p.readIncarnations(home)
			u.definitions = append(u.definitions, home.definitions...)
		}
		in.start, _ = entry.Val(dwarf.AttrEntrypc).(uint64)
		if entry.Tag == dwarf.TagSubprogram {
			u.definitions = append(u.definitions, in.definedAt)
		} else if i := slices.IndexFunc(parents, func(e *dwarf.Entry) bool { return e.Tag == dwarf.TagSubprogram }); i >= 0 {
			in.within = parents[i].Offset
		}
		u.incarnations = append(u.incarnations, in)
	})
}

// unitOf returns the unit that holds an entry.
func (p *Program) unitOf(offset dwarf.Offset) *unit {
	var holder *unit
	for _, u := range p.allUnits() { // split units are in the order in which they were opened
		if u.root.Offset <= offset && (holder == nil || u.root.Offset > holder.root.Offset) {
			holder = u
		}
	}
	return holder
}

func (p *Program) filesOf(u *unit) []*dwarf.LineFile {
	if u.files == nil {
		u.files = []*dwarf.LineFile{}
		if lines := must(p.source.Data.LineReader(u.main)); lines != nil {
			u.files = lines.Files()
		}
	}
	return u.files
}
