package elffile

import (
	"bytes"
	"debug/elf"
	"errors"
	"io"
	"slices"
)

// maxObject bounds a relocatable file, which is held in memory. The largest drivers have about half as much.
const maxObject = 2 << 30

// Link returns a relocatable file, such as a kernel module, as if it had been linked: each section has an address
// of its own, and the symbols and the DWARF refer to those. In the file itself they all start at 0.
func (f *File) Link() (*File, error) {
	original := f.headers
	if original.kind != elf.ET_REL || !original.wide {
		return nil, errors.New("it is no 64-bit relocatable file")
	}
	content, err := original.read(0, original.size, maxObject)
	if err != nil {
		return nil, err
	}
	l := linker{headers: *original, content: content}
	l.sections = slices.Clone(l.sections)
	if err := l.placeSections(); err != nil {
		return nil, err
	}
	symbols := l.placeSymbols()
	for i := range l.sections {
		if s := &l.sections[i]; elf.SectionType(s.Type) == elf.SHT_RELA && int(s.Info) < len(l.sections) { //nolint:misspell // ELF calls it that
			l.relocate(&l.sections[s.Info], l.bytesOf(s), symbols)
		}
	}
	linked, err := Open(bytes.NewReader(l.content), int64(len(l.content)), Options{Trusted: true})
	if err == nil {
		linked.headers.sections, linked.headers.segments = l.sections, l.segments
	}
	return linked, err
}

// A linker changes a copy of a file in place.
type linker struct {
	headers
	content []byte
}

func (l *linker) bytesOf(s *elf.Section64) []byte {
	if size := uint64(len(l.content)); elf.SectionType(s.Type) == elf.SHT_NOBITS || s.Off > size || s.Size > size-s.Off {
		return nil
	}
	return l.content[s.Off:][:s.Size]
}

// placeSections leaves a gap after each, so that an address just past one is in no other. It also unpacks those that are compressed.
func (l *linker) placeSections() error {
	const page = 4 << 10
	next := uint64(page)
	for i := range l.sections {
		s := &l.sections[i]
		switch flags := elf.SectionFlag(s.Flags); {
		case flags&elf.SHF_ALLOC != 0:
			s.Addr, next = next, (next+s.Size+2*page-1)&^(page-1)
			segment := elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R), Off: s.Off, Vaddr: s.Addr, Filesz: uint64(len(l.bytesOf(s)))}
			if flags&elf.SHF_EXECINSTR != 0 {
				segment.Flags |= uint32(elf.PF_X)
			}
			l.segments = append(l.segments, segment)
		case flags&elf.SHF_COMPRESSED != 0:
			header, source, err := l.openSection(s)
			if err != nil || header.Size > uint64(maxObject-len(l.content)) {
				return errors.Join(io.ErrUnexpectedEOF, err)
			}
			s.Off, s.Size, s.Flags = uint64(len(l.content)), header.Size, s.Flags&^uint64(elf.SHF_COMPRESSED)
			l.content = append(l.content, make([]byte, header.Size)...)
			if err := decompress(l.bytesOf(s), source, elf.CompressionType(header.Type)); err != nil {
				return err
			}
		}
	}
	return nil
}

// placeSymbols returns the address of each. That of a symbol in another file is 0.
func (l *linker) placeSymbols() (addresses []uint64) {
	table := l.sectionOfType(elf.SHT_SYMTAB)
	if table == nil {
		return nil
	}
	for raw := l.bytesOf(table); len(raw) >= elf.Sym64Size; raw = raw[elf.Sym64Size:] {
		s, _, _ := l.nextSymbol(raw)
		if int(s.Shndx) < len(l.sections) {
			s.Value += l.sections[s.Shndx].Addr
		}
		le.PutUint64(raw[8:], s.Value)
		addresses = append(addresses, s.Value)
	}
	return addresses
}

// relocate knows the kinds that DWARF and unwind tables have, and x86's jumps.
func (l *linker) relocate(target *elf.Section64, relocations []byte, symbols []uint64) {
	const size = 24
	data := l.bytesOf(target)
	for ; len(relocations) >= size; relocations = relocations[size:] {
		offset, info := le.Uint64(relocations), le.Uint64(relocations[8:])
		width, isRelative := l.relocationKind(elf.R_TYPE64(info))
		if width == 0 || int(elf.R_SYM64(info)) >= len(symbols) || offset > uint64(len(data)) || width > len(data[offset:]) {
			continue
		}
		value := symbols[elf.R_SYM64(info)] + le.Uint64(relocations[16:])
		switch {
		case width == 8 && symbols[elf.R_SYM64(info)] == 0 && l.isUndefined(elf.R_SYM64(info)):
			value = 0 // as for code that a linker has dropped
		case isRelative:
			value -= target.Addr + offset
		}
		var word [8]byte
		le.PutUint64(word[:], value)
		copy(data[offset:], word[:width])
	}
}

func (l *linker) isUndefined(symbol uint32) bool {
	s, _, _ := l.nextSymbol(l.bytesOf(l.sectionOfType(elf.SHT_SYMTAB))[int(symbol)*elf.Sym64Size:])
	return s.Shndx == 0
}

func (l *linker) relocationKind(kind uint32) (width int, isRelative bool) {
	x86, arm := elf.R_X86_64(kind), elf.R_AARCH64(kind)
	switch onX86, onARM := l.machine == elf.EM_X86_64, l.machine == elf.EM_AARCH64; {
	case onX86 && x86 == elf.R_X86_64_64, onARM && arm == elf.R_AARCH64_ABS64:
		return 8, false
	case onX86 && x86 == elf.R_X86_64_32, onARM && arm == elf.R_AARCH64_ABS32:
		return 4, false
	case onX86 && (x86 == elf.R_X86_64_PC32 || x86 == elf.R_X86_64_PLT32), onARM && arm == elf.R_AARCH64_PREL32:
		return 4, true
	}
	return 0, false
}
