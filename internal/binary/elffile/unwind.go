package elffile

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"fmt"

	"github.com/ktrace/ktrace/internal/binary/cfi"
)

// UnwindInfo is all that a file says of how its functions find their callers. It is read, and not yet parsed.
type UnwindInfo struct {
	file     *File
	arch     *cfi.Arch
	sections []cfi.Section
	goTable  *goTable
	// derived describes the code that toolchains leave without call frame information.
	derived []derivedRange
	// entry is where a process starts, or 0 in a library.
	entry uint64
}

type derivedRange struct {
	Start, End uint64
	Rule       cfi.Rule
}

// UnwindInfo reads .eh_frame, .debug_frame and Go's table. A file for a CPU that package cfi does not know has none of them.
func (f *File) UnwindInfo() *UnwindInfo {
	u := &UnwindInfo{file: f, arch: cfi.ArchOf(f.Machine())}
	if u.arch == nil || !f.headers.wide {
		return u
	}
	u.sections = []cfi.Section{f.headers.ehFrame()}
	// Go's .debug_frame says less than its own table, and is wrong where a function changes stacks.
	if table := f.goTable(); table != nil && table.descriptorSize != 0 {
		u.goTable = table
	} else {
		u.sections = append(u.sections, f.debugFrame())
	}
	standsAlone := len(f.Libraries()) == 0
	if standsAlone || f.Fixed() || f.headers.segmentOfType(elf.PT_INTERP) != nil {
		u.entry = f.Entry()
	}
	u.deriveStubs()
	if standsAlone {
		u.deriveSigreturn()
	}
	if u.arch == cfi.AMD64 {
		u.deriveStartFiles()
	}
	return u
}

func (h *headers) ehFrame() cfi.Section {
	if s := h.section(".eh_frame"); s != nil {
		return cfi.Section{Data: h.content(".eh_frame", maxTable), Address: s.Addr}
	}
	// A file without section headers still has the pointer that the C++ runtime goes by.
	if p := h.segmentOfType(elf.PT_GNU_EH_FRAME); p != nil {
		if header := h.bytesAt(p.Vaddr, 8); len(header) == 8 && bytes.HasPrefix(header, []byte{1, 0x1b}) {
			address := p.Vaddr + 4 + uint64(int32(le.Uint32(header[4:])))
			return cfi.Section{Data: h.bytesAt(address, maxTable), Address: address}
		}
	}
	return cfi.Section{}
}

func (f *File) debugFrame() cfi.Section {
	h := f.headers
	if h.dwarfSection("frame") == nil && f.debugFile() != nil {
		h = f.debugFile().headers
	}
	s := h.dwarfSection("frame")
	if s == nil {
		return cfi.Section{}
	}
	header, source, err := h.openSection(s)
	if err != nil || header.Size > maxTable {
		return cfi.Section{}
	}
	data := make([]byte, header.Size)
	if decompress(data, source, elf.CompressionType(header.Type)) != nil {
		return cfi.Section{}
	}
	return cfi.Section{Data: data, IsDebug: true}
}

// Size returns how many bytes Rows has to parse.
func (u *UnwindInfo) Size() (size int) {
	for _, s := range u.sections {
		size += len(s.Data)
	}
	if u.goTable != nil {
		size += len(u.goTable.descriptors)
	}
	return size
}

// Digest is equal for files that have the same rows. A build id alone would not do: any file can claim another's.
func (u *UnwindInfo) Digest() (digest [sha256.Size]byte) {
	hash := sha256.New()
	fmt.Fprintln(hash, u.file.Machine(), u.entry, u.file.headers.segments, len(u.derived))
	_ = binary.Write(hash, le, u.derived) // it has a fixed size, and a hash takes everything
	for _, s := range u.sections {
		fmt.Fprintln(hash, s.Address, s.IsDebug, len(s.Data))
		hash.Write(s.Data)
	}
	if t := u.goTable; t != nil {
		fmt.Fprintln(hash, t.text)
		hash.Write(t.data)
	}
	return [sha256.Size]byte(hash.Sum(nil))
}

// Rows returns the rows by address, and their rules.
func (u *UnwindInfo) Rows() ([]cfi.Row, []cfi.Rule) {
	b := cfi.NewBuilder()
	if u.goTable != nil {
		u.goTable.addRows(b, u.arch)
		b.EndSource()
	}
	for _, s := range u.sections {
		b.AddSection(u.arch, s)
	}
	for _, r := range u.derived {
		b.Range(r.Start, r.End, r.Rule)
	}
	b.EndSource()
	if u.arch == cfi.AMD64 {
		u.addCloneGaps(b)
	}
	if u.entry != 0 { // the dynamic linker's has no rows, nor has that of many a static program
		const longestEntry = 80
		b.FillGap(u.entry, longestEntry, cfi.Rule{Kind: cfi.Outermost})
	}
	rows, rules := b.Finish()
	if u.arch == cfi.ARM64 {
		u.mendLazyBinding(rows, rules)
		return u.markClones(rows, rules)
	}
	return rows, rules
}

// CodeSegment is a part of the file that is loaded as code.
type CodeSegment struct{ Address, Offset, Size uint64 }

// CodeSegments lists them in the order of the headers, which is that of their addresses.
func (f *File) CodeSegments() (segments []CodeSegment) {
	for _, p := range f.headers.segments {
		if elf.ProgType(p.Type) == elf.PT_LOAD && elf.ProgFlag(p.Flags)&elf.PF_X != 0 && f.headers.holds(p.Off, p.Filesz) {
			segments = append(segments, CodeSegment{p.Vaddr, p.Off, p.Filesz})
		}
	}
	return segments
}
