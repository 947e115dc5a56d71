package elffile

import (
	"cmp"
	"crypto/sha256"
	"debug/elf"
	"encoding/hex"
	"errors"
	"io"
	"iter"
	"slices"
)

// AccessModel is how a file's code finds one of its variables.
type AccessModel uint8

// The models. All from LocalExec on are for thread-local variables, and have the names that the ABI gives them.
const (
	// Direct is at the address Offset of the file.
	Direct AccessModel = iota
	// ThroughGOT is at the address in Slot, since the program may have its own copy of a library's variable.
	ThroughGOT
	// LocalExec is at Offset from the thread pointer, and InitialExec further on by the word in Slot.
	LocalExec
	InitialExec
	// LocalDynamic is at Offset in the block of the module whose number is in Slot. GeneralDynamic has the offset in the next word.
	LocalDynamic
	GeneralDynamic
	// Descriptor is at Offset from what the TLS descriptor in Slot stands for.
	Descriptor
)

// Access says where a variable is in a process.
type Access struct {
	Model AccessModel
	// Slot is an address in the GOT.
	Slot   uint64
	Offset int64
	// GetAddr is the slot of __tls_get_addr, for the two dynamic models on x86-64, or else 0.
	GetAddr uint64
}

// IsProgram reports whether the file is a program and no library.
func (f *File) IsProgram() bool {
	entries, _, _ := f.headers.linkedTable(elf.SHT_DYNAMIC) // a damaged table says nothing
	for size := 2 * f.WordSize(); len(entries) >= size; entries = entries[size:] {
		tag := elf.DynTag(le.Uint32(entries))
		if tag == elf.DT_DEBUG || tag == elf.DT_FLAGS_1 && elf.DynFlag1(le.Uint32(entries[size/2:]))&elf.DF_1_PIE != 0 {
			return true
		}
	}
	return f.Fixed()
}

// Fingerprint tells one build from another.
func (f *File) Fingerprint() (string, error) {
	if f.BuildID != "" {
		return f.BuildID, nil
	}
	hash := sha256.New()
	for _, p := range f.headers.segments {
		if elf.ProgType(p.Type) == elf.PT_LOAD && f.headers.holds(p.Off, p.Filesz) {
			if _, err := io.Copy(hash, io.NewSectionReader(f.headers.reader, int64(p.Off), int64(p.Filesz))); err != nil {
				return "", err
			}
		}
	}
	return hex.EncodeToString(hash.Sum(nil)[:20]), nil
}

// ThreadLocals returns the offsets, in the file's block, of the thread-local variables that have a name.
func (f *File) ThreadLocals(name string) (offsets []uint64) {
	for _, source := range f.symbolSources() {
		raw, names, _ := source.tableAndStrings(source.kind) // a damaged table has none
		for s, rest, ok := source.nextSymbol(raw); ok; s, rest, ok = source.nextSymbol(rest) {
			if elf.ST_TYPE(s.Info) == elf.STT_TLS && s.Shndx != 0 && string(unversioned(cString(names, s.Name))) == name && !slices.Contains(offsets, s.Value) {
				offsets = append(offsets, s.Value)
			}
		}
	}
	return offsets
}

// dynamicRelocations yields each with its symbol, which is empty if it has none.
func (f *File) dynamicRelocations() iter.Seq2[elf.Rela64, elf.Sym64] {
	return func(yield func(elf.Rela64, elf.Sym64) bool) {
		symbols, _, _ := f.headers.linkedTable(elf.SHT_DYNSYM) // a damaged table has none
		for _, section := range []string{".rela.dyn", ".rela.plt"} {
			for r := range f.headers.relocations(section) {
				symbol, _, _ := f.headers.nextSymbol(symbols[min(uint64(elf.R_SYM64(r.Info))*elf.Sym64Size, uint64(len(symbols))):])
				if !yield(r, symbol) {
					return
				}
			}
		}
	}
}

var errNarrow = errors.New("in 32-bit code ktrace reads only a program's own global variables, and none that is thread-local")

// VariableAccess says how to find the variable that was linked for an address.
func (f *File) VariableAccess(address uint64) (Access, error) {
	direct := Access{Model: Direct, Offset: int64(address)}
	switch {
	case f.IsProgram():
		return direct, nil
	case !f.headers.wide:
		return Access{}, errNarrow
	}
	const amd64Word, arm64Word = uint32(elf.R_X86_64_64), uint32(elf.R_AARCH64_ABS64)
	exposed := false
	for r, symbol := range f.dynamicRelocations() {
		if symbol.Shndx == 0 || symbol.Value != address || elf.ST_TYPE(symbol.Info) != elf.STT_OBJECT {
			continue
		}
		switch elf.R_TYPE64(r.Info) {
		case amd64Data, arm64Data:
			return Access{Model: ThroughGOT, Slot: r.Off}, nil
		case amd64Word, arm64Word:
			exposed = true
		}
	}
	if exposed {
		return Access{}, errors.New("the program may use a copy of it, and the library's code does not say where")
	}
	return direct, nil
}

var threadModels = map[uint32]AccessModel{
	uint32(elf.R_X86_64_TPOFF64): InitialExec, uint32(elf.R_AARCH64_TLS_TPREL64): InitialExec,
	uint32(elf.R_X86_64_DTPMOD64): LocalDynamic, uint32(elf.R_AARCH64_TLS_DTPMOD64): LocalDynamic,
	uint32(elf.R_X86_64_TLSDESC): Descriptor, uint32(elf.R_AARCH64_TLSDESC): Descriptor,
}

// ThreadAccess says how to find the thread-local variable at an offset in the file's block.
func (f *File) ThreadAccess(offset uint64) (Access, error) {
	block := f.headers.segmentOfType(elf.PT_TLS)
	switch {
	case !f.headers.wide:
		return Access{}, errNarrow
	case block == nil || offset >= block.Memsz:
		return Access{}, errors.New("it lies outside the file's thread-local storage")
	case f.IsProgram():
		return Access{Model: LocalExec, Offset: f.firstBlock(block) + int64(offset)}, nil
	}
	// Another file may stand in for a named symbol. So only the variable's own relocation will do, or else one for the file as a whole.
	var own, whole []Access
	for r, symbol := range f.dynamicRelocations() {
		model, isTLS := threadModels[elf.R_TYPE64(r.Info)]
		switch {
		case !isTLS:
		case elf.R_SYM64(r.Info) == 0:
			whole = append(whole, Access{Model: model, Slot: r.Off, Offset: int64(offset) - r.Addend})
		case symbol.Shndx == 0 || symbol.Value != offset:
		case model == LocalDynamic:
			own = append(own, Access{Model: GeneralDynamic, Slot: r.Off})
		default:
			own = append(own, Access{Model: model, Slot: r.Off, Offset: -r.Addend})
		}
	}
	if own == nil {
		own = whole
	}
	if own == nil {
		return Access{}, errors.New("the library's own code never uses it, so nothing says where it is")
	}
	access := slices.MinFunc(own, func(a, b Access) int { return cmp.Compare(a.Model, b.Model) })
	if f.isAMD64() && (access.Model == LocalDynamic || access.Model == GeneralDynamic) {
		access.GetAddr = f.slotOf("__tls_get_addr")
	}
	return access, nil
}

// slotOf returns 0 unless the GOT has a slot for a function.
func (f *File) slotOf(function string) uint64 {
	_, names, _ := f.headers.tableAndStrings(elf.SHT_DYNSYM) // a damaged table has none
	for r, symbol := range f.dynamicRelocations() {
		if kind := elf.R_TYPE64(r.Info); (kind == amd64Jump || kind == amd64Data) && string(cString(names, symbol.Name)) == function {
			return r.Off
		}
	}
	return 0
}

// firstBlock returns how far from the thread pointer a program has its block: below it on x86-64, and past two words on arm64.
func (f *File) firstBlock(block *elf.Prog64) int64 {
	const controlBlock = 16
	mask := max(block.Align, 1) - 1
	if f.isAMD64() {
		return -int64(block.Memsz + -(block.Vaddr+block.Memsz)&mask)
	}
	return int64(controlBlock + (block.Vaddr-controlBlock)&mask)
}
