package utypes

import (
	"bytes"
	"debug/dwarf"
	"sort"

	"github.com/cilium/ebpf/btf"
)

// Source is a program's debug information.
type Source struct {
	Data *dwarf.Data
	// Shared and SharedStrings are from the file that dwz makes of what several programs have in common. They may be nil.
	Shared        *dwarf.Data
	SharedStrings []byte
	// Sections holds the sections behind Data, by names such as "info". Without it no value has a location.
	Sections map[string][]byte
	// Go is set for a Go program.
	Go func() GoRuntime
	// Known, if set, gives the type that is to stand for a named struct, union, enum or typedef, or nil.
	Known func(kind, name string) btf.Type
	// Split, if set, reads the unit that a skeleton stands for. It is given the unit's part of .debug_addr.
	Split func(skeleton *dwarf.Entry, id uint64, addresses []byte) (*dwarf.Data, map[string][]byte, error)
}

// inShared marks the offsets of the shared file's entries.
const inShared dwarf.Offset = 1 << 31

// A part is the entries of one file. Each has its own range of offsets: first
// the program's, then the split units as they are opened, and the shared file's from inShared.
type part struct {
	base dwarf.Offset
	data *dwarf.Data
}

// A reader reads the entries of one part.
type reader struct {
	*dwarf.Reader
	source *Source
	base   dwarf.Offset
}

func (p *Program) readerAt(offset dwarf.Offset) *reader {
	in := part{inShared, p.source.Shared}
	if offset < inShared {
		in = p.parts[sort.Search(len(p.parts), func(i int) bool { return p.parts[i].base > offset })-1]
	}
	if in.data == nil {
		panic("a reference points into a file that it does not name")
	}
	r := &reader{in.data.Reader(), &p.source, in.base}
	r.seek(offset)
	return r
}

func (r *reader) seek(offset dwarf.Offset) { r.Seek(offset - r.base) }

// next returns nil at the end.
func (r *reader) next() *dwarf.Entry {
	entry := must(r.Next())
	if entry == nil {
		return nil
	}
	entry.Offset += r.base
	for i := range entry.Field {
		field := &entry.Field[i]
		switch value := field.Val.(type) {
		case dwarf.Offset:
			if r.base != 0 {
				field.Val = value + r.base
			}
		case int64:
			switch field.Class {
			case dwarf.ClassReferenceAlt:
				field.Val = dwarf.Offset(value) | inShared
			case dwarf.ClassStringAlt:
				text, _, _ := bytes.Cut(r.source.SharedStrings[value:], []byte{0})
				field.Val = string(text)
			}
		}
	}
	return entry
}
