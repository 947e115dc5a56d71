package utypes

import (
	"cmp"
	"debug/dwarf"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/internal/binary/cursor"
)

// Storage is where a global variable is kept.
type Storage uint8

// The kinds.
const (
	// Unplaced is for one that has no place of its own, or none that the debug information gives.
	Unplaced Storage = iota
	Static
	PerThread
)

// Global is a variable that is declared outside functions.
type Global struct {
	// Name has its namespaces and classes, or its Go package. Symbol is the linker's name for it.
	Name, Symbol string
	Storage      Storage
	// Address is the one that it was linked for or, with PerThread, its offset in the file's block.
	Address uint64
	// File is the source file that it was compiled with.
	File  string
	unit  *unit
	entry *dwarf.Entry
}

// IsExternal reports whether other source files can name it.
func (g Global) IsExternal() bool { return flag(g.entry, dwarf.AttrExternal) }

// Describes reports whether this is what the linker has made of another.
func (g Global) Describes(other Global) bool {
	return g.entry.Val(dwarf.AttrAbstractOrigin) == other.entry.Offset
}

// Globals finds the variables whose full names are a name, or end in it.
func (p *Program) Globals(name string) (found []Global, err error) {
	err = p.run(func() {
		// A definition may have its name and scope from a declaration anywhere else.
		names := map[dwarf.Offset]string{}
		var definitions []Global
		visit := func(u *unit, entry *dwarf.Entry, scope []string) {
			own := nameOf(entry)
			if own != "" && (strings.HasSuffix(name, own) || strings.HasSuffix(own, name)) {
				if full := strings.Join(append(slices.Clip(scope), own), "::"); endsInName(full, name) {
					names[entry.Offset] = full
				}
			}
			_, fits := names[entry.Offset]
			refers := entry.AttrField(dwarf.AttrSpecification) != nil || entry.AttrField(dwarf.AttrAbstractOrigin) != nil
			if entry.Tag == dwarf.TagVariable && !flag(entry, dwarf.AttrDeclaration) && (fits || refers) {
				definitions = append(definitions, Global{unit: u, entry: entry})
			}
		}
		for _, u := range p.allUnits() {
			p.open(u)
			p.eachVariable(u.root.Offset, func(entry *dwarf.Entry, scope []string) { visit(u, entry, scope) })
		}
		for _, g := range definitions {
			for _, origin := range p.origins(g.entry) {
				if origin.Offset >= inShared && endsInName(nameOf(origin), name) {
					g.Name = nameOf(origin)
				}
				g.Name = cmp.Or(names[origin.Offset], g.Name)
			}
			if g.Name != "" {
				g.Symbol, g.File = p.symbolOf(g.entry), nameOf(g.unit.root)
				g.Storage, g.Address = g.unit.storageOf(g.entry)
				found = append(found, g)
			}
		}
	})
	return found, err
}

func endsInName(full, name string) bool {
	scope, ends := strings.CutSuffix(full, name)
	return ends && (scope == "" || strings.HasSuffix(scope, "::") || strings.HasSuffix(scope, ".") || strings.HasSuffix(scope, "/"))
}

// eachVariable visits the variables and the static members that a unit declares outside functions.
func (p *Program) eachVariable(root dwarf.Offset, visit func(entry *dwarf.Entry, scope []string)) {
	first, reader := p.entry(root)
	var scope []string
	for first.Children {
		entry := reader.next()
		switch {
		case entry == nil, entry.Tag == 0 && len(scope) == 0:
			return
		case entry.Tag == 0:
			scope = scope[:len(scope)-1]
		case entry.Children && (entry.Tag == dwarf.TagNamespace || kindOf(entry.Tag) == "struct"):
			scope = append(scope, nameOf(entry))
		default:
			if entry.Tag == dwarf.TagVariable || entry.Tag == dwarf.TagMember && flag(entry, dwarf.AttrDeclaration) {
				visit(entry, slices.DeleteFunc(slices.Clone(scope), func(name string) bool { return name == "" }))
			}
			p.skipChildren(reader, entry)
		}
	}
}

// storageOf takes only a whole variable in one place: an optimiser may split one, or shrink it to a flag.
func (u *unit) storageOf(variable *dwarf.Entry) (Storage, uint64) {
	const (
		opAddr, opConst4u, opConst8u                   = 0x03, 0x0c, 0x0e
		opAddrx, opConstx, opGNUAddrIndex, opGNUConstx = 0xa1, 0xa2, 0xfb, 0xfc
		formTLSAddress, pushTLSAddress                 = "\x9b", "\xe0"
	)
	expression, _ := variable.Val(dwarf.AttrLocation).([]byte)
	c := cursor.Cursor{Data: expression}
	var operand uint64
	switch c.Fixed(1) {
	case opAddr:
		operand = c.Fixed(u.WordSize)
	case opConst4u:
		operand = c.Fixed(4)
	case opConst8u:
		operand = c.Fixed(8)
	case opAddrx, opConstx, opGNUAddrIndex, opGNUConstx:
		table := cursor.Cursor{Data: u.Addresses[c.Unsigned()*uint64(u.WordSize):]}
		operand = table.Fixed(u.WordSize)
	default:
		return Unplaced, 0
	}
	switch rest := string(c.Rest()); {
	case rest == formTLSAddress || rest == pushTLSAddress:
		return PerThread, operand
	case rest == "" && operand != 0: // the linker leaves a variable that it has dropped at 0
		return Static, operand
	}
	return Unplaced, 0
}

// IsBeside reports whether a variable is of the source file that has the code at an address.
func (p *Program) IsBeside(g Global, address uint64) (is bool) {
	_ = p.run(func() { is = p.unitAt(address) == g.unit }) // Globals has told of any damage
	return is
}

// TypeOfGlobal returns a variable's type.
func (p *Program) TypeOfGlobal(g Global) (t btf.Type, err error) {
	err = p.run(func() {
		entry := p.having(g.entry, dwarf.AttrType)
		if p.source.Known != nil {
			p.adopt(entry, map[dwarf.Offset]bool{})
		}
		t = p.typeOf(entry, 0)
	})
	return t, err
}
