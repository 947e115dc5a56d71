package utypes

import (
	"bytes"
	"debug/dwarf"
)

// Source is a program's debug information.
type Source struct {
	Data *dwarf.Data
	// Shared and SharedStrings are from the file that dwz makes of what several programs have in common. They may be nil.
	Shared        *dwarf.Data
	SharedStrings []byte
}

// inShared marks the offsets of the shared file's entries.
const inShared dwarf.Offset = 1 << 31

// A reader reads entries of either file as if the two were one.
type reader struct {
	*dwarf.Reader
	source *Source
	mark   dwarf.Offset
}

func (s *Source) readerAt(offset dwarf.Offset) *reader {
	data := s.Data
	if offset&inShared != 0 {
		if data = s.Shared; data == nil {
			panic("a reference points into a file that it does not name")
		}
	}
	r := &reader{data.Reader(), s, offset & inShared}
	r.seek(offset)
	return r
}

func (r *reader) seek(offset dwarf.Offset) { r.Seek(offset &^ inShared) }

// next returns nil at the end.
func (r *reader) next() *dwarf.Entry {
	entry := must(r.Next())
	if entry == nil {
		return nil
	}
	entry.Offset |= r.mark
	for i := range entry.Field {
		field := &entry.Field[i]
		switch value := field.Val.(type) {
		case dwarf.Offset:
			field.Val = value | r.mark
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
