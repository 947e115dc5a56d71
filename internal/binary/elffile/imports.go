package elffile

import (
	"cmp"
	"debug/elf"
	"slices"

	"github.com/ktrace/ktrace/internal/binary/cursor"
	"github.com/ktrace/ktrace/internal/binary/instructions"
)

// Import is a function that the loader puts into a slot of the GOT.
type Import struct {
	// Name is empty for one that Resolver, in the same file, picks (IFUNC).
	Name     string
	Resolver uint64
}

type importTable struct {
	slots map[uint64]importSlot
	names []byte
}

type importSlot struct {
	name     uint32
	resolver uint64
}

// The relocations of both 64-bit CPUs, whose numbers do not overlap.
const (
	amd64Jump, amd64Data, amd64Indirect, amd64Relative = uint32(elf.R_X86_64_JMP_SLOT), uint32(elf.R_X86_64_GLOB_DAT), uint32(elf.R_X86_64_IRELATIVE), uint32(elf.R_X86_64_RELATIVE)
	arm64Jump, arm64Data, arm64Indirect, arm64Relative = uint32(elf.R_AARCH64_JUMP_SLOT), uint32(elf.R_AARCH64_GLOB_DAT), uint32(elf.R_AARCH64_IRELATIVE), uint32(elf.R_AARCH64_RELATIVE)
)

func (f *File) readImports() importTable {
	symbols, names, _ := f.headers.tableAndStrings(elf.SHT_DYNSYM)
	table := importTable{map[uint64]importSlot{}, names}
	for _, section := range []string{".rela.plt", ".rela.iplt", ".rela.dyn"} {
		for r := range f.headers.relocations(section) {
			switch elf.R_TYPE64(r.Info) {
			case amd64Jump, amd64Data, arm64Jump, arm64Data:
				table.slots[r.Off] = importSlot{name: uint32At(symbols, uint64(elf.R_SYM64(r.Info))*elf.Sym64Size)}
			case amd64Indirect, arm64Indirect:
				table.slots[r.Off] = importSlot{resolver: uint64(r.Addend)}
			}
		}
	}
	f.hold(40*len(table.slots) + len(names))
	return table
}

// ImportAt returns the function that a slot of the GOT is for.
func (f *File) ImportAt(slot uint64) (Import, bool) {
	table := f.imports()
	found, ok := table.slots[slot]
	return Import{string(cString(table.names, found.name)), found.resolver}, ok
}

// StubImport returns the function that the PLT stub at an address leads to.
func (f *File) StubImport(address uint64) (Import, bool) {
	const longestStub = 16
	code := f.Read(address, longestStub)
	if f.Machine() == elf.EM_AARCH64 {
		for at := uint64(0); at <= 4; at += 4 { // it may start with a landing pad
			page, isPage := instructions.A64(uint32At(code, at)).Page(address + at)
			if offset, isLoad := instructions.A64(uint32At(code, at+4)).LoadOffset(); isPage && isLoad {
				return f.ImportAt(page + offset)
			}
		}
	}
	const endbr64 = 0xfa1e0ff3
	if uint32At(code, 0) == endbr64 {
		code, address = code[4:], address+4
	}
	if jump, ok := instructions.AMD64.Decode(code, address); ok && f.isAMD64() && jump.Kind == instructions.IndirectJump && jump.Loads {
		return f.ImportAt(jump.Operand)
	}
	return Import{}, false
}

// Stub returns the name of the function that the PLT stub at an address leads to, in an x86-64 file.
func (f *File) Stub(address uint64) (name string, ok bool) {
	if !f.isAMD64() {
		return "", false
	}
	imported, ok := f.StubImport(address)
	return imported.Name, ok
}

// InPLT reports whether an address is that of a stub which leads to an import.
func (f *File) InPLT(address uint64) bool { return f.headers.pltAt(address) != nil }

// pltAt returns the section of stubs that holds an address, or nil.
func (h *headers) pltAt(address uint64) *elf.Section64 {
	for _, s := range h.stubSections() {
		if address-s.Addr < s.Size {
			return s
		}
	}
	return nil
}

func (h *headers) findStubSections() (sections []*elf.Section64) {
	for _, name := range []string{".plt", ".plt.sec", ".plt.got", ".iplt"} {
		if s := h.section(name); s != nil {
			sections = append(sections, s)
		}
	}
	return sections
}

// stubSymbol names an address in the PLT.
func (f *File) stubSymbol(address uint64) (Symbol, bool) {
	s := f.headers.pltAt(address)
	if s == nil {
		return Symbol{}, false
	}
	size := max(s.Entsize, 8)
	start := address - (address-s.Addr)%size
	if name, _ := f.Stub(start); name != "" {
		return Symbol{Name: name + "@plt", Start: start, Size: size}, true
	}
	return Symbol{}, false
}

// A pointer is an address in the same file that the loader writes somewhere.
type pointer struct{ place, target uint64 }

func (f *File) readPointers() (pointers []pointer) {
	for r := range f.headers.relocations(".rela.dyn") {
		if kind := elf.R_TYPE64(r.Info); kind == amd64Relative || kind == arm64Relative {
			pointers = append(pointers, pointer{r.Off, uint64(r.Addend)})
		}
	}
	slices.SortFunc(pointers, func(a, b pointer) int { return cmp.Compare(a.place, b.place) })
	f.hold(16 * len(pointers))
	return pointers
}

// Pointer returns the word at an address as it would be if the file were loaded where it was linked for.
func (f *File) Pointer(address uint64) uint64 {
	word := cursor.Cursor{Data: f.Read(address, uint64(f.WordSize()))}
	if value := word.Fixed(f.WordSize()); value != 0 || f.Fixed() {
		return value
	}
	pointers := f.pointers() // lld leaves the place itself empty
	if i, found := slices.BinarySearchFunc(pointers, address, func(p pointer, place uint64) int { return cmp.Compare(p.place, place) }); found {
		return pointers[i].target
	}
	return 0
}

// RestartableRanges returns the extents of the code that rseq(2) restarts when it is interrupted.
func (f *File) RestartableRanges() (ranges [][2]uint64) {
	const size, startField, lengthField, maxRanges = 32, 8, 16, 4096
	s := f.headers.section("__rseq_cs")
	for i := uint64(0); s != nil && i < min(s.Size/size, maxRanges); i++ {
		start := f.Pointer(s.Addr + i*size + startField)
		ranges = append(ranges, [2]uint64{start, start + uint64(uint32At(f.Read(s.Addr+i*size+lengthField, 4), 0))})
	}
	return ranges
}
