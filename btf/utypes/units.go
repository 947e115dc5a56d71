package utypes

import (
	"cmp"
	"debug/dwarf"
	"errors"
	"io"
	"slices"
	"sort"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/location"
)

// The attributes of split DWARF before version 5.
const (
	attrGNUDwoID      dwarf.Attr = 0x2131
	attrGNURangesBase dwarf.Attr = 0x2132
	attrGNUAddrBase   dwarf.Attr = 0x2133
)

// A unit is what one source file was compiled to.
type unit struct {
	location.Unit
	// main is its first entry in the program. root is the same, or that of its split unit once that is open.
	main, root *dwarf.Entry
	// id is that of its split unit, and unopened says why that cannot be read.
	id       uint64
	unopened error

	// These are read when they are first needed.
	functions    []function
	lines        []row
	files        []*dwarf.LineFile
	definitions  []definedAt
	incarnations []incarnation
}

type unitSpan struct {
	start, end uint64
	unit       *unit
}

// A function is one range of a function's code.
type function struct {
	start, end uint64
	offset     dwarf.Offset
}

// A row is the start of a statement.
type row struct {
	address      uint64
	line, column int
	prologueEnd  bool
}

func sectionOffset(entry *dwarf.Entry, attributes ...dwarf.Attr) uint64 {
	for _, attribute := range attributes {
		if n, has := number(entry, attribute); has {
			return uint64(n)
		}
	}
	return 0
}

func (p *Program) allUnits() []*unit {
	if p.units != nil {
		return p.units
	}
	sections := p.source.Sections
	headers := slices.Collect(elffile.UnitHeaders(sections["info"]))
	for reader := p.readerAt(0); ; reader.SkipChildren() {
		root := reader.next()
		if root == nil {
			break
		}
		u := &unit{main: root, root: root, id: sectionOffset(root, attrGNUDwoID)}
		if i := sort.Search(len(headers), func(i int) bool { return headers[i].End > int(root.Offset) }); i < len(headers) {
			u.Version, u.id = headers[i].Version, cmp.Or(headers[i].ID, u.id)
		}
		u.Base, _ = root.Val(dwarf.AttrLowpc).(uint64)
		u.WordSize, u.LocationsBase = reader.AddressSize(), sectionOffset(root, dwarf.AttrLoclistsBase)
		u.Addresses = sections["addr"][sectionOffset(root, dwarf.AttrAddrBase, attrGNUAddrBase):]
		if u.Locations = sections["loclists"]; u.Version < 5 {
			u.Locations = sections["loc"]
		}
		p.units = append(p.units, u)
		for _, r := range must(p.source.Data.Ranges(root)) {
			if r[0] != 0 { // the linker leaves code that it has dropped at 0
				p.spans = append(p.spans, unitSpan{r[0], r[1], u})
			}
		}
	}
	slices.SortStableFunc(p.spans, func(a, b unitSpan) int { return cmp.Compare(a.start, b.start) })
	return p.units
}

// unitAt returns the open unit that holds an address, or nil.
func (p *Program) unitAt(address uint64) *unit {
	const overlaps = 64
	p.allUnits()
	end := sort.Search(len(p.spans), func(i int) bool { return p.spans[i].start > address })
	for _, span := range slices.Backward(p.spans[max(end-overlaps, 0):end]) {
		if address < span.end {
			p.open(span.unit)
			return span.unit
		}
	}
	return nil
}

// open replaces a skeleton by its split unit.
func (p *Program) open(u *unit) {
	if u.id == 0 || u.Split || u.unopened != nil || p.source.Split == nil {
		return
	}
	data, sections, err := p.source.Split(u.main, u.id, u.Addresses)
	if u.unopened = err; err != nil {
		return
	}
	p.parts = append(p.parts, part{p.nextBase, data})
	u.root, _ = p.entry(p.nextBase)
	p.nextBase += dwarf.Offset(len(sections["info"]))
	u.Split, u.LocationsBase, u.Locations, u.Ranges = true, 0, sections["loclists"], sections["rnglists"]
	if u.Version < 5 {
		u.Locations, u.Ranges = sections["loc"], p.source.Sections["ranges"][sectionOffset(u.main, attrGNURangesBase):]
	}
}

// ranges returns the code of an entry, in the order given. debug/dwarf does not know a split unit's base address.
func (p *Program) ranges(u *unit, entry *dwarf.Entry) (ranges [][2]uint64) {
	if !u.Split || entry.AttrField(dwarf.AttrRanges) == nil {
		return must(p.source.Data.Ranges(entry))
	}
	offset, indexed := entry.Val(dwarf.AttrRanges).(uint64)
	if !indexed {
		offset = u.listOffset(sectionOffset(entry, dwarf.AttrRanges))
	}
	for r := range u.RangeList(offset) {
		ranges = append(ranges, [2]uint64{r.Start, r.End})
	}
	return ranges
}

// listOffset allows for the header that the lists of a split unit have lost.
func (u *unit) listOffset(offset uint64) uint64 {
	if u.Split && u.Version >= 5 {
		return offset - elffile.ListsHeader
	}
	return offset
}

// each visits all of a unit's entries, with those that each lies in.
func (p *Program) each(u *unit, visit func(entry *dwarf.Entry, parents []*dwarf.Entry)) {
	root, reader := p.entry(u.root.Offset)
	for parents := []*dwarf.Entry{root}; root.Children && len(parents) > 0; {
		switch entry := reader.next(); {
		case entry == nil:
			return
		case entry.Tag == 0:
			parents = parents[:len(parents)-1]
		default:
			if visit(entry, parents); entry.Children {
				parents = append(parents, entry)
			}
		}
	}
}

// functionAt returns the function whose code holds an address, or nil. The linker
// may have merged several that have the same code, and then the symbol picks one.
func (p *Program) functionAt(u *unit, address uint64, symbol string) (found *dwarf.Entry) {
	if u.functions == nil {
		u.functions = []function{}
		p.each(u, func(entry *dwarf.Entry, _ []*dwarf.Entry) {
			if entry.Tag == dwarf.TagSubprogram {
				for _, r := range p.ranges(u, entry) {
					u.functions = append(u.functions, function{r[0], r[1], entry.Offset})
				}
			}
		})
	}
	for _, f := range u.functions {
		if f.start != 0 && f.start <= address && address < f.end {
			if found, _ = p.entry(f.offset); p.symbolOf(found) == symbol {
				break
			}
		}
	}
	return found
}

// statements returns the unit's statements from start to end, by address.
func (p *Program) statements(u *unit, start, end uint64) []row {
	if u.lines == nil {
		u.lines = []row{}
		for lines := must(p.source.Data.LineReader(u.main)); lines != nil; {
			var entry dwarf.LineEntry
			err := lines.Next(&entry)
			if errors.Is(err, io.EOF) {
				break
			}
			if must(entry, err).IsStmt && !entry.EndSequence || entry.PrologueEnd {
				u.lines = append(u.lines, row{entry.Address, entry.Line, entry.Column, entry.PrologueEnd})
			}
		}
		slices.SortStableFunc(u.lines, func(a, b row) int { return cmp.Compare(a.address, b.address) })
	}
	from := func(address uint64) int {
		return sort.Search(len(u.lines), func(i int) bool { return u.lines[i].address >= address })
	}
	return u.lines[from(start):max(from(start), from(end))]
}

// prologueEnd returns where a function has its frame. Where no row says so, that is its second statement.
func (p *Program) prologueEnd(u *unit, code [2]uint64) uint64 {
	rows := p.statements(u, code[0], code[1])
	i := slices.IndexFunc(rows, func(r row) bool { return r.prologueEnd })
	if i < 0 {
		i = slices.IndexFunc(rows, func(r row) bool { return r.address > code[0] })
	}
	if i < 0 {
		return code[1]
	}
	return rows[i].address
}
