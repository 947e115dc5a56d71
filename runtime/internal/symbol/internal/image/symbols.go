package image

import (
	"bytes"
	"cmp"
	"debug/elf"
	"slices"
	"sort"
)

// Symbol is a named range of link-time addresses.
type Symbol struct {
	Name        string
	Start, Size uint64
}

// symbolTable is an ELF symbol table, sorted by address.
type symbolTable struct {
	entries []symbolEntry
	names   []byte
}

type symbolEntry struct {
	start uint64
	size  uint32
	name  uint32
	info  uint8
}

// rawSymbols returns the entries and strings of the first section of a type.
func (f *elfFile) rawSymbols(kind elf.SectionType) (entries, names []byte, err error) {
	index := slices.IndexFunc(f.sections, func(s elf.Section64) bool { return elf.SectionType(s.Type) == kind })
	if index < 0 || int(f.sections[index].Link) >= len(f.sections) {
		return nil, nil, nil
	}
	table := f.sections[index]
	if entries, err = f.read(table.Off, table.Size, mostTable); err != nil {
		return nil, nil, err
	}
	strings := f.sections[table.Link]
	names, err = f.read(strings.Off, strings.Size, mostTable)
	return entries, names, err
}

func (f *elfFile) nextSymbol(raw []byte) (s elf.Sym64, rest []byte, ok bool) {
	switch {
	case f.wide && len(raw) >= elf.Sym64Size:
		s = elf.Sym64{Name: le.Uint32(raw), Info: raw[4], Shndx: le.Uint16(raw[6:]), Value: le.Uint64(raw[8:]), Size: le.Uint64(raw[16:])}
		return s, raw[elf.Sym64Size:], true
	case !f.wide && len(raw) >= elf.Sym32Size:
		s = elf.Sym64{Name: le.Uint32(raw), Value: uint64(le.Uint32(raw[4:])), Size: uint64(le.Uint32(raw[8:])), Info: raw[12], Shndx: le.Uint16(raw[14:])}
		return s, raw[elf.Sym32Size:], true
	}
	return s, nil, false
}

func (f *elfFile) symbols(kind elf.SectionType) (symbolTable, error) {
	raw, names, err := f.rawSymbols(kind)
	if err != nil {
		return symbolTable{}, err
	}
	table := symbolTable{names: names}
	for s, rest, ok := f.nextSymbol(raw); ok; s, rest, ok = f.nextSymbol(rest) {
		if s.Shndx == 0 || int(s.Shndx) >= len(f.sections) || s.Name == 0 || int(s.Name) >= len(names) {
			continue
		}
		section := f.sections[s.Shndx]
		entry := symbolEntry{start: s.Value, size: uint32(min(s.Size, 1<<31)), name: s.Name, info: s.Info}
		switch kind := elf.ST_TYPE(s.Info); {
		case kind == elf.STT_OBJECT && s.Size > 0:
		case kind != elf.STT_FUNC && kind != elf.STT_GNU_IFUNC && kind != elf.STT_NOTYPE:
			continue
		case elf.SectionFlag(section.Flags)&elf.SHF_EXECINSTR == 0 || names[s.Name] == '$': // arm64 marks code with $x
			continue
		case s.Size == 0:
			// A label in assembly reaches to the next symbol, but not past its section.
			entry.size = uint32(min(section.Addr+section.Size-s.Value, 1<<31))
			entry.info |= unsized
		}
		table.entries = append(table.entries, entry)
	}
	slices.SortFunc(table.entries, func(a, b symbolEntry) int { return cmp.Compare(a.start, b.start) })
	return table, nil
}

// unsized is a bit of symbolEntry.info that ELF's bindings leave free.
const unsized = 1 << 6

// find returns the best symbol that covers the address.
func (t *symbolTable) find(address uint64) (Symbol, bool) {
	const neighbours = 32 // how far to look back past aliases, labels and nested symbols
	end := sort.Search(len(t.entries), func(i int) bool { return t.entries[i].start > address })
	var best *symbolEntry
	for i := end - 1; i >= max(end-neighbours, 0); i-- {
		e := &t.entries[i]
		if address-e.start >= uint64(e.size) || e.info&unsized != 0 && e.start != t.entries[end-1].start {
			continue
		}
		if best == nil || t.better(e, best) {
			best = e
		}
	}
	if best == nil {
		return Symbol{}, false
	}
	name, _, _ := bytes.Cut(cString(t.names, best.name), []byte("@")) // without its version
	return Symbol{Name: string(name), Start: best.start, Size: uint64(best.size)}, true
}

// better prefers the name that a programmer would have written.
func (t *symbolTable) better(a, b *symbolEntry) bool {
	nameA, nameB := cString(t.names, a.name), cString(t.names, b.name)
	underscores := func(name []byte) int { return len(name) - len(bytes.TrimLeft(name, "_")) }
	local := func(e *symbolEntry) int {
		if elf.ST_BIND(e.info&^unsized) == elf.STB_LOCAL {
			return 1
		}
		return 0
	}
	return cmp.Or(
		cmp.Compare(a.info&unsized, b.info&unsized),
		cmp.Compare(b.start, a.start),
		local(a)-local(b),
		underscores(nameA)-underscores(nameB),
		len(nameA)-len(nameB),
		bytes.Compare(nameA, nameB),
	) < 0
}

func (t *symbolTable) lookup(name string) (uint64, bool) {
	for _, e := range t.entries {
		if text := t.names[e.name:]; len(text) > len(name) && text[len(name)] == 0 && string(text[:len(name)]) == name {
			return e.start, true
		}
	}
	return 0, false
}

func (t *symbolTable) weight() int { return len(t.entries)*24 + len(t.names) }
