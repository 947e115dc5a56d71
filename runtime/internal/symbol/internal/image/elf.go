package image

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
)

// Limits on what a file may make ktrace read. debug/elf has none, which is why it is not used.
const (
	mostSections = 1 << 16
	mostNames    = 4 << 20   // bytes of section names
	mostTable    = 256 << 20 // bytes of one table of symbols, strings or relocations
	mostNote     = 4 << 10
)

var le = binary.LittleEndian

// elfFile is the headers of a little-endian ELF file.
type elfFile struct {
	reader   io.ReaderAt
	size     uint64
	wide     bool
	machine  elf.Machine
	entry    uint64
	segments []elf.Prog64
	sections []elf.Section64
	names    []byte
}

func readELF(reader io.ReaderAt, size int64) (*elfFile, error) {
	f := &elfFile{reader: reader, size: uint64(size)}
	ident, err := f.read(0, elf.EI_NIDENT, elf.EI_NIDENT)
	if err != nil || !bytes.HasPrefix(ident, []byte(elf.ELFMAG)) || elf.Data(ident[elf.EI_DATA]) != elf.ELFDATA2LSB {
		return nil, ErrNotELF
	}
	f.wide = elf.Class(ident[elf.EI_CLASS]) == elf.ELFCLASS64
	headers, err := readRecords(f, 0, 1, widenHeader)
	if err != nil {
		return nil, err
	}
	header := headers[0]
	f.machine, f.entry = elf.Machine(header.Machine), header.Entry
	if f.segments, err = readRecords(f, header.Phoff, int(header.Phnum), widenSegment); err != nil {
		return nil, err
	}
	if f.sections, err = readRecords(f, header.Shoff, min(int(header.Shnum), mostSections), widenSection); err != nil {
		return nil, err
	}
	if int(header.Shstrndx) < len(f.sections) {
		names := f.sections[header.Shstrndx]
		f.names, err = f.read(names.Off, names.Size, mostNames)
	}
	return f, err
}

// readRecords reads headers of the file's class, and returns them in the 64-bit form.
func readRecords[Narrow, Wide any](f *elfFile, offset uint64, count int, widen func(Narrow) Wide) ([]Wide, error) {
	wide := make([]Wide, count)
	source := io.NewSectionReader(f.reader, int64(min(offset, f.size)), int64(f.size))
	var err error
	if f.wide {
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
		Machine: h.Machine, Entry: uint64(h.Entry), Phoff: uint64(h.Phoff), Shoff: uint64(h.Shoff),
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

func (f *elfFile) holds(offset, size uint64) bool { return offset <= f.size && size <= f.size-offset }

func (f *elfFile) read(offset, size, limit uint64) ([]byte, error) {
	if size > limit {
		return nil, fmt.Errorf("it has a table of %d MiB, and the limit is %d", size>>20, limit>>20)
	}
	if !f.holds(offset, size) {
		return nil, errors.New("it has a table past its end")
	}
	data := make([]byte, size)
	if n, err := f.reader.ReadAt(data, int64(offset)); n < len(data) {
		return nil, err
	}
	return data, nil
}

// section returns nil if the file has no content of that name.
func (f *elfFile) section(name string) *elf.Section64 {
	for i := range f.sections {
		if s := &f.sections[i]; elf.SectionType(s.Type) != elf.SHT_NOBITS && string(cString(f.names, s.Name)) == name {
			return s
		}
	}
	return nil
}

// content returns nil if the section is missing or cannot be read.
func (f *elfFile) content(name string, limit uint64) []byte {
	s := f.section(name)
	if s == nil {
		return nil
	}
	data, _ := f.read(s.Off, s.Size, limit)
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

func (f *elfFile) buildID() string {
	if id := BuildID(f.content(".note.gnu.build-id", mostNote)); id != "" {
		return id
	}
	for _, p := range f.segments {
		if elf.ProgType(p.Type) == elf.PT_NOTE {
			notes, _ := f.read(p.Off, p.Filesz, mostNote)
			if id := BuildID(notes); id != "" {
				return id
			}
		}
	}
	return ""
}

// BuildID returns the GNU build id among ELF notes, in hex, or "".
func BuildID(notes []byte) string {
	const header, kindBuildID = 12, 3
	for len(notes) >= header {
		nameSize, size, kind := int(le.Uint32(notes)), int(le.Uint32(notes[4:])), le.Uint32(notes[8:])
		start := header + (nameSize+3)&^3
		if start+size > len(notes) {
			break
		}
		if kind == kindBuildID && string(notes[header:header+nameSize]) == "GNU\x00" {
			return hex.EncodeToString(notes[start : start+size])
		}
		notes = notes[min(start+(size+3)&^3, len(notes)):]
	}
	return ""
}

// address returns the link-time address of the code at an offset in the file.
func (f *elfFile) address(offset uint64) (uint64, bool) {
	for _, p := range f.segments {
		if elf.ProgType(p.Type) == elf.PT_LOAD && offset-p.Off < p.Filesz {
			return p.Vaddr + offset - p.Off, true
		}
	}
	return 0, false
}

// bytesAt returns up to size bytes from a link-time address.
func (f *elfFile) bytesAt(address, size uint64) []byte {
	for _, p := range f.segments {
		if into := address - p.Vaddr; elf.ProgType(p.Type) == elf.PT_LOAD && into < p.Filesz {
			data, _ := f.read(p.Off+into, min(size, p.Filesz-into), mostTable)
			return data
		}
	}
	return nil
}
