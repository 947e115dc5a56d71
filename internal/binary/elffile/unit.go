package elffile

import (
	"cmp"
	"debug/dwarf"
	"errors"
	"io"
	"slices"
	"sort"
)

// unit is the lines and inlined calls of one compilation unit.
type unit struct {
	// alone is its bytes, if it is parsed apart from the others. offset is its place in data.
	alone  []byte
	offset dwarf.Offset

	data               *dwarf.Data
	hasLines, hasCalls bool
	files              []string
	rows               []lineRow
	// calls is sorted by start, and then from the outermost in.
	calls []inlinedCall
}

// lineRow holds from its address to the next row's. Line 0 is no line.
type lineRow struct {
	address    uint64
	file, line uint32
}

// inlinedCall is one range of code of an inlined function.
type inlinedCall struct {
	start, end uint64
	reach      uint64 // the highest end of this call and those before it
	function   dwarf.Offset
	file, line uint32
	depth      uint32
}

// maxParsed bounds the parsed units of one file. Past it they are parsed anew.
const maxParsed = 64 << 20

// parse reads a unit's lines and its inlined calls.
func (d *debugInfo) parse(u *unit) error {
	if err := d.parseLines(u); err != nil || u.hasCalls {
		return err
	}
	u.hasCalls = true
	reader := u.data.Reader()
	reader.Seek(u.offset)
	root, err := reader.Next()
	if err == nil && root != nil && root.Children {
		err = u.readCalls(reader)
	}
	d.parsed += 40 * len(u.calls)
	return err
}

func (d *debugInfo) parseLines(u *unit) (err error) {
	if u.hasLines {
		return nil
	}
	if d.parsed > maxParsed {
		for _, span := range d.spans {
			*span.unit = unit{alone: span.unit.alone, offset: span.unit.offset}
		}
		d.parsed = 0
	}
	if u.data = d.data; u.alone != nil {
		if u.data, err = d.parseWith("info", u.alone); err != nil {
			return err
		}
		d.parsed += 8 << 10 // about what its abbreviations take
	}
	u.hasLines = true
	reader := u.data.Reader()
	reader.Seek(u.offset)
	root, err := reader.Next()
	if err != nil || root == nil {
		return err
	}
	err = u.readLines(root)
	d.parsed += 16 * len(u.rows)
	for _, name := range u.files {
		d.parsed += 16 + len(name)
	}
	return err
}

func (u *unit) readLines(root *dwarf.Entry) error {
	lines, err := u.data.LineReader(root)
	if lines == nil {
		return err
	}
	indexes := map[*dwarf.LineFile]uint32{}
	for i, file := range lines.Files() {
		name := ""
		if file != nil {
			name = file.Name
		}
		indexes[file], u.files = uint32(i), append(u.files, name)
	}
	var entry dwarf.LineEntry
	for first, dropped := true, false; ; first = entry.EndSequence {
		if err := lines.Next(&entry); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if dropped = first && entry.Address == 0 || !first && dropped; dropped {
			continue
		}
		row := lineRow{entry.Address, indexes[entry.File], uint32(entry.Line)}
		if entry.EndSequence {
			row.line = 0
		}
		// Of several rows at one address, the last describes the instruction.
		if last := len(u.rows) - 1; !first && u.rows[last].address == row.address {
			u.rows[last] = row
		} else {
			u.rows = append(u.rows, row)
		}
	}
	// Where one sequence ends and another starts, the end comes first.
	slices.SortFunc(u.rows, func(a, b lineRow) int { return cmp.Or(cmp.Compare(a.address, b.address), cmp.Compare(a.line, b.line)) })
	return nil
}

func (u *unit) readCalls(reader *dwarf.Reader) error {
	for depth := uint32(1); depth > 0; {
		entry, err := reader.Next()
		if err != nil {
			return err
		} else if entry == nil {
			break
		}
		switch entry.Tag {
		case 0:
			depth--
		case dwarf.TagEnumerationType, dwarf.TagSubroutineType, dwarf.TagArrayType:
			reader.SkipChildren()
			continue
		case dwarf.TagInlinedSubroutine:
			function, _ := entry.Val(dwarf.AttrAbstractOrigin).(dwarf.Offset)
			file, _ := entry.Val(dwarf.AttrCallFile).(int64)
			line, _ := entry.Val(dwarf.AttrCallLine).(int64)
			ranges, _ := u.data.Ranges(entry)
			for _, r := range ranges {
				u.calls = append(u.calls, inlinedCall{start: r[0], end: r[1], function: function, file: uint32(file), line: uint32(line), depth: depth})
			}
		}
		if entry.Children {
			depth++
		}
	}
	slices.SortFunc(u.calls, func(a, b inlinedCall) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.depth, b.depth))
	})
	var reach uint64
	for i := range u.calls {
		reach = max(reach, u.calls[i].end)
		u.calls[i].reach = reach
	}
	return nil
}

func (u *unit) at(file, line uint32) Place {
	if int(file) >= len(u.files) || line == 0 {
		return Place{}
	}
	name := u.files[file]
	return Place{File: name[:min(len(name), longestName)], Line: int(line)}
}

func (u *unit) placesAt(address uint64) []Place {
	const deepestInlining = 64
	places := make([]Place, 1)
	if i := sort.Search(len(u.rows), func(i int) bool { return u.rows[i].address > address }); i > 0 {
		places[0] = u.at(u.rows[i-1].file, u.rows[i-1].line)
	}
	var calls []*inlinedCall
	i := sort.Search(len(u.calls), func(i int) bool { return u.calls[i].start > address }) - 1
	for ; i >= 0 && u.calls[i].reach > address && len(calls) < deepestInlining; i-- {
		if address < u.calls[i].end {
			calls = append(calls, &u.calls[i])
		}
	}
	slices.SortStableFunc(calls, func(a, b *inlinedCall) int { return cmp.Compare(b.depth, a.depth) })
	for _, call := range calls {
		last := &places[len(places)-1]
		if last.Function = u.functionName(call.function); last.Function == "" {
			places = places[:len(places)-1] // its name is in another file
		}
		places = append(places, u.at(call.file, call.line))
	}
	return places
}

// functionName prefers the mangled name, which holds the function's scope.
func (u *unit) functionName(offset dwarf.Offset) (name string) {
	const maxHops = 4
	reader := u.data.Reader()
	for hop := 0; hop < maxHops && offset != 0; hop++ {
		reader.Seek(offset)
		entry, _ := reader.Next()
		if entry == nil {
			break
		}
		plain, _ := entry.Val(dwarf.AttrName).(string)
		if linkage, _ := entry.Val(dwarf.AttrLinkageName).(string); isMangled(linkage) {
			name = linkage
			break
		}
		name = cmp.Or(name, plain)
		origin, _ := entry.Val(dwarf.AttrAbstractOrigin).(dwarf.Offset)
		specification, _ := entry.Val(dwarf.AttrSpecification).(dwarf.Offset)
		offset = cmp.Or(origin, specification)
	}
	return name[:min(len(name), longestName)]
}

func isMangled(name string) bool {
	return len(name) > 2 && name[0] == '_' && (name[1] == 'Z' || name[1] == 'R')
}
