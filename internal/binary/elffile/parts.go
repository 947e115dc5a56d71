package elffile

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/ktrace/ktrace/internal/binary/unitindex"
)

// Parts is a trusted file whose DWARF is too large to parse as a whole, as the kernel's is. It gives out one compilation unit at a time.
type Parts struct {
	file     *File
	sections map[string][]byte
	// symbols and names are the symbol table as it is in the file, since sorting it takes longer than most searches.
	symbols, names []byte
}

// Parts reads the sections, or maps them where they are not compressed.
func (f *File) Parts() (p *Parts, err error) {
	h := f.headers
	if !h.hasDWARF() {
		return nil, ErrNoDWARF
	}
	p, memory := &Parts{file: f}, &arena{trusted: true}
	runtime.AddCleanup(f, (*arena).free, memory)
	if p.sections, err = memory.readSections(h, slices.Concat(lineSections, locationSections), ""); err != nil {
		return nil, err
	}
	p.symbols, p.names, err = h.tableAndStrings(elf.SHT_SYMTAB)
	return p, err
}

// Source is what an index of the units is made from.
func (p *Parts) Source() unitindex.Source {
	h, info := p.file.headers, p.sections["info"]
	source := unitindex.Source{Info: io.NewSectionReader(bytes.NewReader(info), 0, int64(len(info))), Sections: p.sections}
	_, isFile := h.reader.(*os.File)
	if s := h.section(".debug_info"); isFile && s != nil && elf.SectionFlag(s.Flags)&elf.SHF_COMPRESSED == 0 {
		source.Info = io.NewSectionReader(h.reader, int64(s.Off), int64(s.Size))
	}
	return source
}

// Unit returns the file with no DWARF but that of the unit at an offset. Its entries' offsets count from there.
func (p *Parts) Unit(offset uint64) (*File, error) {
	info := p.sections["info"]
	for header := range UnitHeaders(info[min(offset, uint64(len(info))):]) {
		return p.view(info[offset:][:header.End])
	}
	return nil, fmt.Errorf("it has no compilation unit at %#x", offset)
}

// Whole returns the file with all its units, for when they depend on each other.
func (p *Parts) Whole() (*File, error) { return p.view(p.sections["info"]) }

func (p *Parts) view(info []byte) (*File, error) {
	f := p.file
	d := &debugInfo{memory: &arena{trusted: true}, sections: maps.Clone(p.sections)}
	d.sections["info"] = info
	if err := d.memory.guard(d.parseAll); err != nil {
		return nil, err
	}
	// The tables are those of the whole file, which they keep alive, and with it the sections.
	view := &File{
		BuildID: f.BuildID, headers: f.headers, options: f.options, dwarf: d,
		debugFile: f.debugFile, symbolTables: f.symbolTables, goTable: f.goTable, goVersion: f.goVersion,
		unwindIndex: f.unwindIndex, imports: f.imports, pointers: f.pointers, frameEntries: f.frameEntries,
	}
	d.whole = sync.OnceValues(func() (DWARF, error) {
		return DWARF{Data: d.data, Sections: d.sections, Split: (&splitFiles{file: view, memory: d.memory}).unit}, nil
	})
	return view, nil
}

// Named returns the symbols that have a name, of any type.
func (p *Parts) Named(name string) []Symbol {
	text := []byte(name + "\x00")
	return p.symbolsWhere(func(s elf.Sym64) bool { return int(s.Name) < len(p.names) && bytes.HasPrefix(p.names[s.Name:], text) })
}

// FunctionsOf returns, by address, the functions in the code of a file that Unit or Whole gave.
func (p *Parts) FunctionsOf(view *File) ([]Symbol, error) {
	view.mu.Lock()
	defer view.mu.Unlock()
	d := view.dwarf
	if d == nil {
		return nil, errors.Join(ErrNoDWARF, view.dwarfErr)
	}
	if !d.indexed {
		if err := d.memory.guard(d.index); err != nil {
			return nil, err
		}
		d.indexed = true
	}
	return p.symbolsWhere(func(s elf.Sym64) bool {
		if elf.ST_TYPE(s.Info) != elf.STT_FUNC {
			return false
		}
		last := s.Value + max(s.Size, 1) - 1 // the first instructions may be padding that no unit covers
		i := sort.Search(len(d.spans), func(i int) bool { return d.spans[i].start > last })
		return i > 0 && last < d.spans[i-1].end
	}), nil
}

func (p *Parts) symbolsWhere(wanted func(elf.Sym64) bool) (symbols []Symbol) {
	h := p.file.headers
	for s, rest, ok := h.nextSymbol(p.symbols); ok; s, rest, ok = h.nextSymbol(rest) {
		if s.Shndx == 0 || !wanted(s) {
			continue
		}
		symbol := Symbol{Name: string(cString(p.names, s.Name)), Start: s.Value, Size: s.Size, Type: elf.ST_TYPE(s.Info)}
		if elf.ST_BIND(s.Info) == elf.STB_LOCAL {
			symbol.Source = 1
		}
		symbols = append(symbols, symbol)
	}
	slices.SortFunc(symbols, func(a, b Symbol) int { return cmp.Or(cmp.Compare(a.Start, b.Start), strings.Compare(a.Name, b.Name)) })
	return symbols
}

// SectionAt returns the name and the address of the section that is loaded at an address, or "".
func (f *File) SectionAt(address uint64) (name string, start uint64) {
	for _, s := range f.headers.sections {
		if elf.SectionFlag(s.Flags)&elf.SHF_ALLOC != 0 && address-s.Addr < s.Size {
			return string(cString(f.headers.names, s.Name)), s.Addr
		}
	}
	return "", 0
}
