// Package binary reads what user probes need from a program's ELF file: its
// symbols, its USDT notes and its debug information. The file may be damaged
// or hostile, so reads are bounded and a fault in a parser is an error.
package binary

import (
	"archive/zip"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/utypes"
)

// largestSection bounds what one section may take in memory, once uncompressed.
const largestSection = 2 << 30

// ErrNotELF says that a file is no program or library.
var ErrNotELF = errors.New("it is not an ELF file")

// File is an open program or library. It is safe for concurrent use.
type File struct {
	// Path is the file that holds the code, which for a library in a ZIP archive is the archive.
	Path string
	// Symbols returns the functions and variables that the file defines, by address.
	Symbols func() ([]Symbol, error)
	// DWARF returns the debug information, from the file or from its debug file.
	DWARF func() (utypes.Source, error)

	elf    *elf.File
	start  uint64 // of the ELF file within Path
	places DebugPlaces
	debug  func() *debugFile
}

// Symbol is a function or a variable.
type Symbol struct {
	Name          string
	Address, Size uint64
	Type          elf.SymType
}

// IsCode reports whether the symbol is a function.
func (s Symbol) IsCode() bool { return s.Type == elf.STT_FUNC || s.Type == elf.STT_GNU_IFUNC }

// Open opens a file, or the member of an archive that follows "!/". The file stays open until it is collected.
func Open(path string, places DebugPlaces) (*File, error) {
	path, member, inArchive := strings.Cut(path, "!/")
	content, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	f := &File{Path: path, places: places}
	if inArchive {
		if content, f.start, err = storedMember(content, member); err != nil {
			return nil, err
		}
	}
	if f.elf, err = parse(content); err != nil {
		return nil, err
	}
	if machine := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[probe.Host().Name]; f.elf.Machine != machine {
		return nil, fmt.Errorf("it is for another CPU (%s)", f.elf.Machine)
	}
	f.debug = sync.OnceValue(f.findDebugFile)
	f.Symbols = sync.OnceValues(f.readSymbols)
	f.DWARF = sync.OnceValues(f.readDWARF)
	return f, nil
}

// openRegular refuses a pipe or a device, on which a read could wait for ever.
func openRegular(path string) (*io.SectionReader, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	return io.NewSectionReader(file, 0, info.Size()), nil
}

func storedMember(content *io.SectionReader, name string) (*io.SectionReader, uint64, error) {
	archive, err := zip.NewReader(content, content.Size())
	if err != nil {
		return nil, 0, err
	}
	i := slices.IndexFunc(archive.File, func(member *zip.File) bool { return member.Name == name })
	if i < 0 {
		return nil, 0, fmt.Errorf("the archive has no %s: %w", name, os.ErrNotExist)
	}
	if archive.File[i].Method != zip.Store {
		return nil, 0, errors.New("it is compressed, so no process runs it from the archive")
	}
	start, err := archive.File[i].DataOffset()
	return io.NewSectionReader(content, start, int64(archive.File[i].UncompressedSize64)), uint64(start), err
}

// guard turns a panic of debug/elf or debug/dwarf, which are not hardened, into an error.
func guard(what string, err *error) {
	if fault := recover(); fault != nil {
		*err = fmt.Errorf("its %s is damaged: %v", what, fault)
	}
}

func parse(content io.ReaderAt) (file *elf.File, err error) {
	defer guard("ELF header", &err)
	var magic [len(elf.ELFMAG)]byte
	if _, _ = content.ReadAt(magic[:], 0); string(magic[:]) != elf.ELFMAG { // a failed read gives no magic
		return nil, ErrNotELF
	}
	if file, err = elf.NewFile(content); err != nil {
		return nil, fmt.Errorf("its ELF header is damaged: %w", err)
	}
	for _, section := range file.Sections {
		if section.Size > largestSection && section.Type != elf.SHT_NOBITS && section.Flags&elf.SHF_ALLOC == 0 {
			return nil, fmt.Errorf("its section %q is larger than the 2 GiB that ktrace reads", section.Name)
		}
	}
	return file, nil
}

func (f *File) readSymbols() (symbols []Symbol, err error) {
	defer guard("symbol table", &err)
	tables := []func() ([]elf.Symbol, error){f.elf.Symbols, f.elf.DynamicSymbols}
	if f.elf.SectionByType(elf.SHT_SYMTAB) == nil && f.debug() != nil {
		tables[0] = f.debug().Symbols
	}
	for _, read := range tables {
		table, err := read()
		if err != nil && !errors.Is(err, elf.ErrNoSymbols) {
			return nil, fmt.Errorf("its symbol table is damaged: %w", err)
		}
		for _, entry := range table {
			name, _, _ := strings.Cut(entry.Name, "@")
			symbol := Symbol{name, entry.Value, entry.Size, elf.ST_TYPE(entry.Info)}
			if entry.Section != elf.SHN_UNDEF && name != "" && (symbol.IsCode() || symbol.Type == elf.STT_OBJECT) {
				symbols = append(symbols, symbol)
			}
		}
	}
	if f.IsGo() && f.elf.SectionByType(elf.SHT_SYMTAB) == nil {
		symbols = append(symbols, f.goSymbols()...)
	}
	slices.SortFunc(symbols, func(a, b Symbol) int {
		return cmp.Or(cmp.Compare(a.Address, b.Address), strings.Compare(a.Name, b.Name))
	})
	return slices.CompactFunc(symbols, func(a, b Symbol) bool { return a.Address == b.Address && a.Name == b.Name }), nil
}

// Offset returns where in Path the bytes are that are loaded at an address, in a segment with the given flags.
func (f *File) Offset(address uint64, flags elf.ProgFlag) (uint64, bool) {
	if segment := f.segment(address, flags); segment != nil {
		return f.start + segment.Off + address - segment.Vaddr, true
	}
	return 0, false
}

func (f *File) segment(address uint64, flags elf.ProgFlag) *elf.Prog {
	for _, segment := range f.elf.Progs {
		if segment.Type == elf.PT_LOAD && segment.Flags&flags == flags && address >= segment.Vaddr && address-segment.Vaddr < segment.Filesz {
			return segment
		}
	}
	return nil
}

// Entry returns the address where a process starts, which nothing calls.
func (f *File) Entry() uint64 { return f.elf.Entry }

// Fixed reports whether the file is always loaded at the addresses it was linked for.
func (f *File) Fixed() bool { return f.elf.Type == elf.ET_EXEC }

// Libraries returns the names of the libraries that the file needs.
func (f *File) Libraries() (names []string, err error) {
	defer guard("dynamic section", &err)
	return f.elf.ImportedLibraries()
}
