package elffile

import (
	"bytes"
	"cmp"
	"debug/elf"
	"fmt"
	"iter"
	"slices"
	"sort"
	"strings"
)

// Symbol is a range of addresses: a function, a variable or a label in assembly.
type Symbol struct {
	Name        string
	Start, Size uint64
	Type        elf.SymType
	// Source is 0 for a symbol that other files can use, and otherwise numbers the source file that has it. Only Symbols sets it.
	Source int
}

// IsFunction reports whether the symbol is a function.
func (s Symbol) IsFunction() bool { return s.Type == elf.STT_FUNC || s.Type == elf.STT_GNU_IFUNC }

// symbolSource is one of the symbol tables that serve a file.
type symbolSource struct {
	*headers
	kind elf.SectionType
}

func (f *File) symbolSources() []symbolSource {
	sources := []symbolSource{{f.headers, elf.SHT_SYMTAB}, {f.headers, elf.SHT_DYNSYM}}
	if debug := f.debugFile(); debug != nil {
		sources = slices.Insert(sources, 0, symbolSource{debug.headers, elf.SHT_SYMTAB})
	} else if mini := f.headers.miniDebugInfo(); mini != nil {
		sources = append(sources, symbolSource{mini, elf.SHT_SYMTAB})
	}
	return sources
}

// Symbols lists the functions and variables that the file defines, by address and then by name.
func (f *File) Symbols() (symbols []Symbol, err error) {
	for _, source := range f.symbolSources() {
		raw, names, err := source.tableAndStrings(source.kind)
		if err != nil && source.headers == f.headers { // a damaged debug file only adds nothing
			return nil, fmt.Errorf("its symbol table is damaged: %w", err)
		}
		text := string(names) // which all names share, however they overlap
		sourceFile := 1
		for s, rest, ok := source.nextSymbol(raw); ok; s, rest, ok = source.nextSymbol(rest) {
			length := len(unversioned(cString(names, s.Name)))
			symbol := Symbol{Start: s.Value, Size: s.Size, Type: elf.ST_TYPE(s.Info)}
			if symbol.Type == elf.STT_FILE {
				sourceFile++
			}
			if elf.ST_BIND(s.Info) == elf.STB_LOCAL {
				symbol.Source = sourceFile
			}
			if s.Shndx != 0 && length > 0 && (symbol.IsFunction() || symbol.Type == elf.STT_OBJECT) {
				symbol.Name = text[s.Name:][:length]
				symbols = append(symbols, symbol)
			}
		}
	}
	if f.headers.sectionOfType(elf.SHT_SYMTAB) == nil && f.goTable() != nil {
		symbols = slices.AppendSeq(symbols, f.goTable().functions)
	}
	slices.SortFunc(symbols, func(a, b Symbol) int { return cmp.Or(cmp.Compare(a.Start, b.Start), strings.Compare(a.Name, b.Name)) })
	return slices.CompactFunc(symbols, func(a, b Symbol) bool { return a.Start == b.Start && a.Name == b.Name }), nil
}

func unversioned(name []byte) []byte {
	name, _, _ = bytes.Cut(name, []byte("@"))
	return name
}

func (f *File) readSymbolTables() (tables []symbolTable, err error) {
	for _, source := range f.symbolSources() {
		table, err := source.symbols(source.kind)
		if err != nil && source.headers == f.headers {
			return nil, err
		}
		f.hold(24*len(table.entries) + len(table.names))
		tables = append(tables, table)
	}
	return tables, nil
}

// IndexSymbols reads the tables behind Symbol and Lookup now, and says why they will find nothing, if so.
func (f *File) IndexSymbols() error {
	_, err := f.symbolTables()
	return err
}

// Symbol returns the best name of what holds an address.
func (f *File) Symbol(address uint64) (Symbol, bool) {
	tables, _ := f.symbolTables()
	for i := range tables {
		if symbol, ok := tables[i].find(address); ok {
			return symbol, true
		}
	}
	if table := f.goTable(); table != nil {
		if symbol, _, ok := table.find(address); ok {
			return symbol, true
		}
	}
	return f.stubSymbol(address)
}

// Lookup returns the address of a symbol.
func (f *File) Lookup(name string) (uint64, bool) {
	tables, _ := f.symbolTables()
	for i := range tables {
		if address, ok := tables[i].lookup(name); ok {
			return address, true
		}
	}
	return 0, false
}

// Exports returns what the file offers to other files or, if it is static, all that it defines. It reads
// no debug file and builds no index, so it is the quick way to tell what a file is. Only the names with a prefix are kept.
func (f *File) Exports(prefixes ...string) map[string]Symbol {
	kind := elf.SHT_DYNSYM
	if f.headers.sectionOfType(kind) == nil {
		kind = elf.SHT_SYMTAB
	}
	exports := map[string]Symbol{}
	raw, names, _ := f.headers.tableAndStrings(kind) // a damaged table has none
	for s, rest, ok := f.headers.nextSymbol(raw); ok; s, rest, ok = f.headers.nextSymbol(rest) {
		const longest = 256
		start := names[min(int(s.Name), len(names)):]
		if s.Shndx != 0 && slices.ContainsFunc(prefixes, func(prefix string) bool { return bytes.HasPrefix(start, []byte(prefix)) }) {
			name := string(cString(start[:min(len(start), longest)], 0))
			exports[name] = Symbol{Name: name, Start: s.Value, Size: s.Size, Type: elf.ST_TYPE(s.Info)}
		}
	}
	return exports
}

// DynamicFunctions yields the functions that the file offers to others, each version of a name by itself.
func (f *File) DynamicFunctions() iter.Seq[Symbol] {
	return func(yield func(Symbol) bool) {
		raw, names, _ := f.headers.tableAndStrings(elf.SHT_DYNSYM) // a damaged table has none
		text := string(names)
		for s, rest, ok := f.headers.nextSymbol(raw); ok; s, rest, ok = f.headers.nextSymbol(rest) {
			symbol := Symbol{Start: s.Value, Size: s.Size, Type: elf.ST_TYPE(s.Info)}
			if length := len(cString(names, s.Name)); s.Shndx != 0 && length > 0 && symbol.IsFunction() {
				if symbol.Name = text[s.Name:][:length]; !yield(symbol) {
					return
				}
			}
		}
	}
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

func (h *headers) nextSymbol(raw []byte) (s elf.Sym64, rest []byte, ok bool) {
	switch {
	case h.wide && len(raw) >= elf.Sym64Size:
		s = elf.Sym64{Name: le.Uint32(raw), Info: raw[4], Shndx: le.Uint16(raw[6:]), Value: le.Uint64(raw[8:]), Size: le.Uint64(raw[16:])}
		return s, raw[elf.Sym64Size:], true
	case !h.wide && len(raw) >= elf.Sym32Size:
		s = elf.Sym64{Name: le.Uint32(raw), Value: uint64(le.Uint32(raw[4:])), Size: uint64(le.Uint32(raw[8:])), Info: raw[12], Shndx: le.Uint16(raw[14:])}
		return s, raw[elf.Sym32Size:], true
	}
	return s, nil, false
}

func (h *headers) symbols(kind elf.SectionType) (symbolTable, error) {
	raw, names, err := h.tableAndStrings(kind)
	if err != nil {
		return symbolTable{}, err
	}
	table := symbolTable{names: names}
	for s, rest, ok := h.nextSymbol(raw); ok; s, rest, ok = h.nextSymbol(rest) {
		if s.Shndx == 0 || int(s.Shndx) >= len(h.sections) || s.Name == 0 || int(s.Name) >= len(names) {
			continue
		}
		section := h.sections[s.Shndx]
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
	name := unversioned(cString(t.names, best.name))
	return Symbol{Name: string(name), Start: best.start, Size: uint64(best.size), Type: elf.ST_TYPE(best.info)}, true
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
