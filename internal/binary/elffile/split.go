package elffile

import (
	"bytes"
	"debug/dwarf"
	"fmt"
	"iter"
	"maps"
	"path/filepath"
	"slices"

	"github.com/ktrace/ktrace/internal/binary/cursor"
)

// With split DWARF a program keeps only a skeleton of each unit. The rest is in a .dwo file, or with all the others in a .dwp.

// UnitHeader describes one unit of .debug_info.
type UnitHeader struct {
	Start, End, Version int
	// Root is where its first entry is.
	Root int
	// Abbreviations is where its table is in .debug_abbrev.
	Abbreviations uint64
	// ID joins a skeleton to its split unit. Before version 5 an attribute has it instead.
	ID uint64
}

// UnitHeaders yields those of a .debug_info section.
func UnitHeaders(info []byte) iter.Seq[UnitHeader] {
	const typeUnit, skeleton, split, splitType = 2, 4, 5, 6
	return func(yield func(UnitHeader) bool) {
		for all := (cursor.Cursor{Data: info}); !all.Done(); {
			h, offsetSize := UnitHeader{Start: all.At}, 4
			length := all.Fixed(4)
			if length == 1<<32-1 {
				length, offsetSize = all.Fixed(8), 8
			}
			unit := cursor.Cursor{Data: all.Take(length)}
			h.End, h.Version = all.At, int(unit.Fixed(2))
			var kind uint64
			if h.Version >= 5 {
				kind = unit.Fixed(1)
				unit.Take(1) // the size of an address
			}
			h.Abbreviations = unit.Fixed(offsetSize)
			switch {
			case h.Version < 5:
				unit.Take(1) // the size of an address
			case kind == skeleton, kind == split:
				h.ID = unit.Fixed(8)
			case kind == typeUnit, kind == splitType:
				unit.Take(uint64(8 + offsetSize)) // the type's signature and place
			}
			h.Root = h.End - len(unit.Rest())
			if all.Failed || !yield(h) {
				return
			}
		}
	}
}

// ListsHeader is what Split cuts from the lists of a unit of version 5, so that their indexes need no base.
const ListsHeader = 12

var splitSections = []string{"info", "abbrev", "str", "str_offsets", "loc", "loclists", "rnglists"}

// splitFiles reads a program's split units.
type splitFiles struct {
	file   *File
	memory *arena
	// packed holds the sections of the .dwp, and index its table of units.
	searched bool
	packed   map[string][]byte
	index    []byte
}

// paths lists where a file may be: by its name, beside the program, or in a folder of debug files.
func (s *splitFiles) paths(name string) []string {
	paths := []string{name, filepath.Join(filepath.Dir(s.file.options.Path), filepath.Base(name))}
	for _, dir := range s.file.debugDirs() {
		paths = append(paths, filepath.Join(dir, name), filepath.Join(dir, filepath.Base(name)))
	}
	return paths
}

// read calls fits with the sections of each file that it finds, until that accepts one. It leaves no file open.
func (s *splitFiles) read(name string, fits func(*headers, map[string][]byte) bool) (found bool) {
	s.file.firstOf(s.paths(name), "", func(h *headers) bool {
		if !found {
			sections, err := s.memory.readSections(h, splitSections, ".dwo")
			found = err == nil && fits(h, sections)
		}
		return false
	})
	return found
}

func (s *splitFiles) unit(skeleton *dwarf.Entry, id uint64, addresses []byte) (data *dwarf.Data, sections map[string][]byte, err error) {
	const attrGNUDwoName = 0x2130
	if !s.searched {
		s.searched = true
		s.read(s.file.options.Path+".dwp", func(h *headers, sections map[string][]byte) bool {
			s.packed, s.index = sections, h.content(".debug_cu_index", maxTable)
			return s.index != nil
		})
	}
	fits := func(_ *headers, candidate map[string][]byte) bool {
		data, sections = parseSplitUnit(candidate, id, addresses)
		return data != nil
	}
	name, named := skeleton.Val(dwarf.AttrDwoName).(string)
	if !named {
		name, _ = skeleton.Val(attrGNUDwoName).(string)
	}
	if dir, _ := skeleton.Val(dwarf.AttrCompDir).(string); !filepath.IsAbs(name) {
		name = filepath.Join(dir, name)
	}
	if !fits(nil, s.packedUnit(id)) && !s.read(name, fits) {
		err = fmt.Errorf("its types are in %q, which is missing or from another build", name)
	}
	return data, sections, err
}

// packedUnit returns a unit's parts of the sections of the .dwp, or nil.
func (s *splitFiles) packedUnit(id uint64) map[string][]byte {
	index := cursor.Cursor{Data: s.index}
	version, columns, units, slots := index.Fixed(4), index.Fixed(4), index.Fixed(4), index.Fixed(4)
	ids, rows, kinds := index.Take(8*slots), index.Take(4*slots), index.Take(4*columns)
	offsets, sizes := index.Take(4*columns*units), index.Take(4*columns*units)
	names := map[uint32]string{1: "info", 3: "abbrev", 5: "loc", 6: "str_offsets"}
	if version >= 5 {
		names[5], names[8] = "loclists", "rnglists"
	}
	for slot := uint64(0); slot < slots && !index.Failed; slot++ {
		if le.Uint64(ids[8*slot:]) != id {
			continue
		}
		sections := map[string][]byte{"str": s.packed["str"]}
		for column := range columns {
			cell, name := 4*((uint64(uint32At(rows, 4*slot))-1)*columns+column), names[uint32At(kinds, 4*column)]
			part := cursor.Cursor{Data: s.packed[name]}
			part.Take(uint64(uint32At(offsets, cell)))
			sections[name] = part.Take(uint64(uint32At(sizes, cell)))
		}
		return sections
	}
	return nil
}

// parseSplitUnit returns nil unless the sections hold the unit with this id. debug/dwarf takes a base that a unit does not
// state to be 0, so each section is cut to start there.
func parseSplitUnit(whole map[string][]byte, id uint64, addresses []byte) (*dwarf.Data, map[string][]byte) {
	const attrGNUDwoID, stringsHeader = 0x2131, 8
	for h := range UnitHeaders(whole["info"]) {
		if h.Version >= 5 && h.ID != id {
			continue
		}
		s := maps.Clone(whole)
		s["info"], s["addr"] = s["info"][h.Start:h.End], addresses
		if h.Version < 5 {
			s["abbrev"] = withStandardForms(s["abbrev"])
		} else {
			for name, header := range map[string]int{"str_offsets": stringsHeader, "loclists": ListsHeader, "rnglists": ListsHeader} {
				s[name] = s[name][min(header, len(s[name])):]
			}
		}
		data, err := parseDWARF(s)
		if err != nil {
			continue
		}
		if root, _ := data.Reader().Next(); root != nil && (h.Version >= 5 || root.Val(attrGNUDwoID) == int64(id)) {
			return data, s
		}
	}
	return nil, nil
}

// withStandardForms replaces GNU's two forms of split DWARF by the same ones of version 5, padded to their length.
func withStandardForms(abbreviations []byte) []byte {
	const implicitConstant = 0x21
	standard := map[uint64]string{0x1f01: "\x9b\x00", 0x1f02: "\x9a\x00"}
	c := cursor.Cursor{Data: bytes.Clone(abbreviations)}
	for !c.Done() {
		if c.Unsigned() == 0 {
			continue
		}
		c.Unsigned() // the tag
		c.Take(1)
		for c.Unsigned() != 0 {
			if form := c.Unsigned(); form == implicitConstant {
				c.Signed()
			} else {
				copy(c.Data[c.At-min(c.At, 2):], standard[form])
			}
		}
		c.Take(1)
	}
	return slices.Clip(c.Data)
}
