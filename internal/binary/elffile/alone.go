package elffile

import (
	"debug/dwarf"
	"maps"

	"github.com/ktrace/ktrace/internal/binary/cursor"
)

// debug/dwarf parses the abbreviations of all units at once, and keeps them: 13 MB for the C library.
// Lines need only a few units. So where no unit refers to another, each is parsed as if it were the only one.

// rootAbbreviations returns a copy of .debug_abbrev in which each unit has only its root's abbreviation.
// It returns nil unless each unit has a table of its own, and refers to no other unit.
func rootAbbreviations(sections map[string][]byte) []byte {
	info, tables := sections["info"], cursor.Cursor{Data: sections["abbrev"]}
	roots := make([]byte, len(tables.Data))
	var end int
	for h := range UnitHeaders(info) {
		if h.Abbreviations < uint64(tables.At) {
			return nil
		}
		tables.Take(h.Abbreviations - uint64(tables.At))
		entries := cursor.Cursor{Data: info[h.Root:h.End]}
		root := findAbbreviation(&tables, entries.Unsigned())
		if root == nil {
			return nil
		}
		copy(roots[h.Abbreviations:], root)
		end = h.End
	}
	if end == 0 || end < len(info) {
		return nil
	}
	return roots
}

// findAbbreviation reads a whole table. It returns nil if that lacks the code, or has a form that can refer to another unit.
func findAbbreviation(table *cursor.Cursor, wanted uint64) (found []byte) {
	const formRefAddr, formIndirect, formImplicitConst = 0x10, 0x16, 0x21
	for {
		start := table.At
		code := table.Unsigned()
		if table.Failed {
			return nil
		} else if code == 0 {
			return found
		}
		table.Unsigned() // the tag
		table.Take(1)    // whether it has children
		for more := true; more; {
			attribute, form := table.Unsigned(), table.Unsigned()
			switch form {
			case formRefAddr, formIndirect:
				return nil
			case formImplicitConst:
				table.Signed()
			}
			more = attribute != 0 || form != 0
		}
		if code == wanted {
			found = table.Data[start:table.At]
		}
	}
}

// indexAlone is index for units that rootAbbreviations has accepted.
func (d *debugInfo) indexAlone(roots []byte) error {
	data, err := d.parseWith("abbrev", roots)
	if err != nil {
		return err
	}
	info, reader := d.sections["info"], data.Reader()
	for h := range UnitHeaders(info) {
		reader.Seek(dwarf.Offset(h.Root))
		root, err := reader.Next()
		if err != nil || root == nil {
			return err
		}
		d.addUnit(&unit{alone: info[h.Start:h.End], offset: dwarf.Offset(h.Root - h.Start)}, data, root)
	}
	return nil
}

// parseWith parses the DWARF with other contents for one section.
func (d *debugInfo) parseWith(section string, contents []byte) (*dwarf.Data, error) {
	sections := maps.Clone(d.sections)
	sections[section] = contents
	return parseDWARF(sections)
}
