package elffile

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"sync"
)

// Limits on what a file may make ktrace read.
const (
	maxSections = 1 << 16
	maxNames    = 4 << 20   // bytes of section names
	maxTable    = 256 << 20 // bytes of one table of symbols, strings or relocations
	maxNote     = 4 << 10
)

var le = binary.LittleEndian

// headers is the start of a little-endian ELF file.
type headers struct {
	reader   io.ReaderAt
	size     uint64
	wide     bool
	kind     elf.Type
	machine  elf.Machine
	entry    uint64
	segments []elf.Prog64
	sections []elf.Section64
	names    []byte

	stubSections func() []*elf.Section64
}

func readHeaders(reader io.ReaderAt, size int64) (*headers, error) {
	h := &headers{reader: reader, size: uint64(size)}
	h.stubSections = sync.OnceValue(h.findStubSections)
	ident, err := h.read(0, elf.EI_NIDENT, elf.EI_NIDENT)
	if err != nil || !bytes.HasPrefix(ident, []byte(elf.ELFMAG)) || elf.Data(ident[elf.EI_DATA]) != elf.ELFDATA2LSB {
		return nil, ErrNotELF
	}
	h.wide = elf.Class(ident[elf.EI_CLASS]) == elf.ELFCLASS64
	first, err := readRecords(h, 0, 1, widenHeader)
	if err != nil {
		return nil, err
	}
	header := first[0]
	h.kind, h.machine, h.entry = elf.Type(header.Type), elf.Machine(header.Machine), header.Entry
	if h.segments, err = readRecords(h, header.Phoff, int(header.Phnum), widenSegment); err != nil {
		return nil, err
	}
	return h, h.readSections(&header)
}

func (h *headers) readSections(header *elf.Header64) (err error) {
	count, namesIndex := uint64(header.Shnum), uint32(header.Shstrndx)
	if count == 0 && header.Shoff != 0 { // the numbers are too large for the header
		first, err := readRecords(h, header.Shoff, 1, widenSection)
		if err != nil {
			return err
		}
		count, namesIndex = first[0].Size, cmp.Or(first[0].Link, namesIndex)
	}
	if h.sections, err = readRecords(h, header.Shoff, int(min(count, maxSections)), widenSection); err != nil {
		return err
	}
	if int(namesIndex) < len(h.sections) {
		names := h.sections[namesIndex]
		h.names, err = h.read(names.Off, names.Size, maxNames)
	}
	return err
}

func (h *headers) wordSize() int {
	if h.wide {
		return 8
	}
	return 4
}

// readRecords reads headers of the file's class, and returns them in the 64-bit form.
func readRecords[Narrow, Wide any](h *headers, offset uint64, count int, widen func(Narrow) Wide) ([]Wide, error) {
	wide := make([]Wide, count)
	source := io.NewSectionReader(h.reader, int64(min(offset, h.size)), int64(h.size))
	var err error
	if h.wide {
		err = binary.Read(source, le, wide)
	} else {
		narrow := make([]Narrow, count)
		err = binary.Read(source, le, narrow)
		for i := range narrow {
			wide[i] = widen(narrow[i])
		}
	}
	if err != nil {
		return nil, errors.New("its headers are cut short")
	}
	return wide, nil
}

func widenHeader(h elf.Header32) elf.Header64 {
	return elf.Header64{
		Type: h.Type, Machine: h.Machine, Entry: uint64(h.Entry), Phoff: uint64(h.Phoff), Shoff: uint64(h.Shoff),
		Phnum: h.Phnum, Shnum: h.Shnum, Shstrndx: h.Shstrndx,
	}
}

func widenSegment(p elf.Prog32) elf.Prog64 {
	return elf.Prog64{Type: p.Type, Flags: p.Flags, Off: uint64(p.Off), Vaddr: uint64(p.Vaddr), Filesz: uint64(p.Filesz)}
}

func widenSection(s elf.Section32) elf.Section64 {
	return elf.Section64{
		Name: s.Name, Type: s.Type, Flags: uint64(s.Flags), Addr: uint64(s.Addr),
		Off: uint64(s.Off), Size: uint64(s.Size), Link: s.Link,
	}
}

func (h *headers) holds(offset, size uint64) bool { return offset <= h.size && size <= h.size-offset }

func (h *headers) read(offset, size, limit uint64) ([]byte, error) {
	if size > limit {
		return nil, fmt.Errorf("it has a table of %d MiB, and the limit is %d", size>>20, limit>>20)
	}
	if !h.holds(offset, size) {
		return nil, errors.New("it has a table past its end")
	}
	data := make([]byte, size)
	if n, err := h.reader.ReadAt(data, int64(offset)); n < len(data) {
		return nil, err
	}
	return data, nil
}

// section returns nil if the file has no content of that name.
func (h *headers) section(name string) *elf.Section64 {
	for i := range h.sections {
		if s := &h.sections[i]; elf.SectionType(s.Type) != elf.SHT_NOBITS && string(cString(h.names, s.Name)) == name {
			return s
		}
	}
	return nil
}

func (h *headers) sectionOfType(kind elf.SectionType) *elf.Section64 {
	for i := range h.sections {
		if s := &h.sections[i]; elf.SectionType(s.Type) == kind {
			return s
		}
	}
	return nil
}

// linkedTable returns the first section of a type, and where the strings are that it refers to.
func (h *headers) linkedTable(kind elf.SectionType) (entries []byte, strings *elf.Section64, err error) {
	table := h.sectionOfType(kind)
	if table == nil || int(table.Link) >= len(h.sections) {
		return nil, nil, nil
	}
	entries, err = h.read(table.Off, table.Size, maxTable)
	return entries, &h.sections[table.Link], err
}

// tableAndStrings is linkedTable with the strings read.
func (h *headers) tableAndStrings(kind elf.SectionType) (entries, names []byte, err error) {
	entries, strings, err := h.linkedTable(kind)
	if strings == nil || err != nil {
		return nil, nil, err
	}
	names, err = h.read(strings.Off, strings.Size, maxTable)
	return entries, names, err
}

// content returns nil if the section is missing or cannot be read.
func (h *headers) content(name string, limit uint64) []byte {
	s := h.section(name)
	if s == nil {
		return nil
	}
	data, _ := h.read(s.Off, s.Size, limit)
	return data
}

// longestName cuts names, so that no table can multiply its size through them.
const longestName = 4096

func cString(table []byte, offset uint32) []byte {
	text := table[min(int(offset), len(table)):]
	text = text[:min(len(text), longestName)]
	if end := bytes.IndexByte(text, 0); end >= 0 {
		return text[:end]
	}
	return text
}

// segment returns the segment with these flags whose bytes in the file are loaded at an address, or nil.
func (h *headers) segment(address uint64, flags elf.ProgFlag) *elf.Prog64 {
	for i := range h.segments {
		if p := &h.segments[i]; elf.ProgType(p.Type) == elf.PT_LOAD && elf.ProgFlag(p.Flags)&flags == flags && address-p.Vaddr < p.Filesz {
			return p
		}
	}
	return nil
}

func (h *headers) segmentOfType(kind elf.ProgType) *elf.Prog64 {
	for i := range h.segments {
		if p := &h.segments[i]; elf.ProgType(p.Type) == kind {
			return p
		}
	}
	return nil
}

// bytesAt returns up to size bytes from an address.
func (h *headers) bytesAt(address, size uint64) []byte {
	p := h.segment(address, 0)
	if p == nil {
		return nil
	}
	into := address - p.Vaddr
	data, _ := h.read(p.Off+into, min(size, p.Filesz-into), maxTable)
	return data
}

// relocations yields the entries of a section of a 64-bit file.
func (h *headers) relocations(section string) iter.Seq[elf.Rela64] {
	const size, maxRelocations = 24, 1 << 20
	return func(yield func(elf.Rela64) bool) {
		for r := range slices.Chunk(h.content(section, maxRelocations*size), size) {
			if len(r) < size || !yield(elf.Rela64{Off: le.Uint64(r), Info: le.Uint64(r[8:]), Addend: int64(le.Uint64(r[16:]))}) {
				return
			}
		}
	}
}
