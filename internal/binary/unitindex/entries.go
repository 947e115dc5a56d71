package unitindex

import (
	"debug/dwarf"
	"slices"

	"github.com/ktrace/ktrace/internal/binary/cursor"
)

// A scanner reads the entries of one unit after another, and reuses its memory.
type scanner struct {
	sections map[string][]byte
	cursor.Cursor

	// abbreviations is by code, and their fields lie in fields.
	abbreviations []abbreviation
	fields        []field
	foreign       bool
	stringsBase   uint64
}

type abbreviation struct {
	tag    dwarf.Tag
	fields []field
	// size is that of an entry, or -1 if that varies.
	size       int
	hasSibling bool
}

type field struct {
	attribute dwarf.Attr
	form      uint64
}

// An entry has the few attributes that an index needs. The form of one that is missing is 0.
type entry struct {
	*abbreviation
	name, sibling, lines, language, stringsBase value
	isDeclaration, isSkeleton                   bool
}

// open reads a unit's header and its first entry. That is empty for a unit that is left out.
func (s *scanner) open(unit []byte) (root entry, err error) {
	const compileUnit, wordSize, rust = 1, 8, 0x1c
	s.Cursor = cursor.Cursor{Data: unit, At: 4}
	if s.Done() { // padding
		return root, nil
	}
	var addressSize, table uint64
	kind := uint64(compileUnit)
	if s.Fixed(2) >= 5 {
		kind, addressSize, table = s.Fixed(1), s.Fixed(1), s.Fixed(4)
	} else {
		table, addressSize = s.Fixed(4), s.Fixed(1)
	}
	if kind != compileUnit {
		return root, ErrEntangled
	}
	if addressSize != wordSize || !s.readAbbreviations(table) {
		return root, errDamaged
	}
	if a := s.next(); a != nil {
		root = s.read(a)
	}
	s.stringsBase = root.stringsBase.number
	switch {
	case s.foreign && root.language.number == rust: // a crate's units refer to each other, and to no others
		return entry{}, nil
	case s.foreign || root.isSkeleton:
		return root, ErrEntangled
	case s.Failed:
		return root, errDamaged
	}
	return root, nil
}

func (s *scanner) readAbbreviations(offset uint64) bool {
	const maxCode = 1 << 16
	c := cursor.Cursor{Data: s.sections["abbrev"]}
	c.Take(offset)
	clear(s.abbreviations)
	s.fields, s.foreign = s.fields[:0], false
	for code := c.Unsigned(); code != 0 && code < maxCode; code = c.Unsigned() {
		a, first := abbreviation{tag: dwarf.Tag(c.Unsigned())}, len(s.fields)
		c.Take(1) // whether it has children
		for {
			f := field{dwarf.Attr(c.Unsigned()), c.Unsigned()}
			if f.form == 0 {
				break
			} else if f.form == formImplicitConst {
				c.Signed()
			}
			if size, fixed := fixedSize(f.form); fixed && a.size >= 0 {
				a.size += size
			} else {
				a.size = -1
			}
			a.hasSibling = a.hasSibling || f.attribute == dwarf.AttrSibling
			s.fields, s.foreign = append(s.fields, f), s.foreign || isForeign(f.form)
		}
		if missing := int(code) + 1 - len(s.abbreviations); missing > 0 {
			s.abbreviations = append(s.abbreviations, make([]abbreviation, missing)...)
		}
		a.fields = slices.Clip(s.fields[first:])
		s.abbreviations[code] = a
	}
	return !c.Failed
}

// next reads the code of an entry. It returns nil at the end of a list of children.
func (s *scanner) next() *abbreviation {
	code := s.Unsigned()
	if code == 0 {
		return nil
	}
	if code >= uint64(len(s.abbreviations)) || s.abbreviations[code].tag == 0 {
		s.Failed = true
		return nil
	}
	return &s.abbreviations[code]
}

func (s *scanner) read(a *abbreviation) entry {
	const attrGNUDwoName = 0x2130
	e := entry{abbreviation: a}
	for _, f := range a.fields {
		switch v := readValue(&s.Cursor, f.form); f.attribute {
		case dwarf.AttrName:
			e.name = v
		case dwarf.AttrSibling:
			e.sibling = v
		case dwarf.AttrStmtList:
			e.lines = v
		case dwarf.AttrLanguage:
			e.language = v
		case dwarf.AttrStrOffsetsBase:
			e.stringsBase = v
		case dwarf.AttrDeclaration:
			e.isDeclaration = true
		case attrGNUDwoName:
			e.isSkeleton = true
		}
	}
	return e
}

// functions steps over the members of types where the compiler says how. A function's own children may be functions.
func (s *scanner) functions(_ entry, add func(name []byte)) error {
	for !s.Done() {
		switch a := s.next(); {
		case a == nil:
		case a.tag == dwarf.TagSubprogram:
			if e := s.read(a); !e.isDeclaration {
				add(s.text(e.name, s.Data))
			}
		case a.hasSibling && a.tag != dwarf.TagLexDwarfBlock && a.tag != dwarf.TagNamespace:
			sibling := s.read(a).sibling.number
			s.Take(sibling - uint64(s.At)) // one that lies behind fails
		case a.size >= 0:
			s.Take(uint64(a.size))
		default:
			s.read(a)
		}
	}
	if s.Failed {
		return errDamaged
	}
	return nil
}
