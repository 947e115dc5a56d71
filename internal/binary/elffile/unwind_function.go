package elffile

import (
	"cmp"
	"debug/elf"
	"slices"
	"sort"

	"github.com/ktrace/ktrace/internal/binary/cfi"
)

// Unwinding is what a file's unwind tables say of one function. It is found without parsing those of the others.
type Unwinding struct {
	// Rows are in order, and each starts at an instruction.
	Rows []FrameRow
	// LandingPads are where exceptions enter it.
	LandingPads []uint64
}

// FrameRow holds from its address to the next row's.
type FrameRow struct {
	Address uint64
	Frame   Frame
}

// Frame says whether a function has something on the stack.
type Frame uint8

// The states.
const (
	FrameUnknown Frame = iota
	// FrameBare is as at a function's first instruction.
	FrameBare
	FrameMade
)

// FrameAt returns the state just before an instruction runs.
func (u Unwinding) FrameAt(address uint64) Frame {
	if i := sort.Search(len(u.Rows), func(i int) bool { return u.Rows[i].Address > address }); i > 0 {
		return u.Rows[i-1].Frame
	}
	return FrameUnknown
}

func (f *File) frameArch() *cfi.Arch {
	if f.Machine() == elf.EM_386 {
		return cfi.I386
	}
	return cfi.ArchOf(f.Machine())
}

func (f *File) readFrameEntries() (entries []cfi.Entry) {
	if f.frameArch() == nil {
		return nil
	}
	sections := []cfi.Section{f.headers.ehFrame()}
	if f.headers.wide && !f.IsGo() {
		sections = append(sections, f.debugFrame())
	}
	for _, s := range sections {
		for entry := range s.Entries(f.frameArch()) {
			if !entry.IsSignal() && len(entries) < cfi.MaxRows {
				entries = append(entries, entry)
			}
		}
		f.hold(len(s.Data))
	}
	slices.SortStableFunc(entries, func(a, b cfi.Entry) int { return cmp.Compare(a.Start, b.Start) })
	f.hold(88 * len(entries))
	return slices.CompactFunc(entries, func(a, b cfi.Entry) bool { return a.Start == b.Start })
}

// frameEntriesFrom returns the entries that end after an address.
func (f *File) frameEntriesFrom(address uint64) []cfi.Entry {
	entries := f.frameEntries()
	i := sort.Search(len(entries), func(i int) bool { return entries[i].Start > address })
	if i > 0 && address < entries[i-1].End {
		i--
	}
	return entries[i:]
}

// DescribedFunction returns the exact extent of the function that holds an address, if the unwind tables or Go's own have it.
func (f *File) DescribedFunction(address uint64) (Symbol, bool) {
	if table := f.goTable(); table != nil {
		if function, _, found := table.find(address); found {
			return function, true
		}
	}
	if entries := f.frameEntriesFrom(address); len(entries) > 0 && entries[0].Start <= address {
		return Symbol{Start: entries[0].Start, Size: entries[0].End - entries[0].Start, Type: elf.STT_FUNC}, true
	}
	return Symbol{}, false
}

// DescribedFunctions lists the functions of the unwind tables that start in a range.
func (f *File) DescribedFunctions(start, end uint64) (functions []Symbol) {
	for _, entry := range f.frameEntriesFrom(start) {
		if entry.Start >= end {
			break
		}
		if entry.Start >= start {
			functions = append(functions, Symbol{Start: entry.Start, Size: entry.End - entry.Start, Type: elf.STT_FUNC})
		}
	}
	return functions
}

// FrameRules returns the rows and the rules of the function that holds an address.
func (f *File) FrameRules(address uint64) ([]cfi.Row, []cfi.Rule) {
	if entries := f.frameEntriesFrom(address); len(entries) > 0 && entries[0].Start <= address {
		return entries[0].Rows(f.frameArch())
	}
	return nil, nil
}

// Unwinding reads a function's unwind tables.
func (f *File) Unwinding(function Symbol) (u Unwinding) {
	const maxExceptionTable, maxEntries = 64 << 10, 64
	if table := f.goTable(); table != nil && f.IsGoFunction(function) {
		return Unwinding{Rows: table.frameRows(function)}
	}
	arch := f.frameArch()
	for i, entry := range f.frameEntriesFrom(function.Start) {
		if entry.Start >= function.Start+function.Size || i >= maxEntries {
			break
		}
		rows, rules := entry.Rows(arch)
		for _, row := range rows {
			frame := FrameMade
			if rule := rules[row.Rule]; rule.Kind != cfi.Call {
				frame = FrameUnknown
			} else if rule.CFA == (cfi.Place{Base: cfi.SP}) && rule.CFAOffset <= arch.ReturnAddressSize {
				frame = FrameBare
			}
			u.Rows = append(u.Rows, FrameRow{row.Address, frame})
		}
		if entry.ExceptionTable != 0 {
			u.LandingPads = append(u.LandingPads, entry.LandingPads(f.Read(entry.ExceptionTable, min(64+8*function.Size, maxExceptionTable)))...)
		}
	}
	return u
}

// The fields of Go's _func that lead to its programs.
const goDepthProgram, goLineProgram = 16, 24

// changes yields the values of one of a function's programs, each with the address from which it holds.
func (t *goTable) changes(function Symbol, field uint64, yield func(value int32, address uint64)) {
	symbol, descriptor, found := t.find(function.Start)
	if !found || t.descriptorSize == 0 {
		return
	}
	address := symbol.Start
	for value, end := range t.values(uint32At(t.descriptors, descriptor+field)) {
		yield(value, address)
		address = symbol.Start + end
	}
}

func (t *goTable) frameRows(function Symbol) (rows []FrameRow) {
	t.changes(function, goDepthProgram, func(depth int32, address uint64) {
		row := FrameRow{address, FrameBare}
		if depth != 0 {
			row.Frame = FrameMade
		}
		rows = append(rows, row)
	})
	return rows
}

func (t *goTable) lineStarts(function Symbol) (starts []uint64) {
	t.changes(function, goLineProgram, func(_ int32, address uint64) { starts = append(starts, address) })
	return starts
}
