package elffile

import (
	"cmp"
	"debug/dwarf"
	"errors"
	"slices"
	"sort"
)

// Place is a line of source, in Function if that was inlined.
type Place struct {
	Function string
	File     string
	Line     int
}

// Places returns the line at an address, and then each line that it was inlined
// into. After an error, the file goes on without its DWARF.
func (f *File) Places(address uint64) (places []Place, err error) {
	err = f.withUnitAt(address, func(d *debugInfo, u *unit) error {
		if err := d.parse(u); err != nil {
			return err
		}
		places = u.placesAt(address)
		return nil
	})
	if places == nil && f.goTable() != nil {
		places = f.goPlaces(f.goTable(), address)
	}
	return places, err
}

// LineStarts returns, in order, the addresses in a function at which the line table has a row.
func (f *File) LineStarts(function Symbol) (starts []uint64) {
	if table := f.goTable(); table != nil && f.IsGoFunction(function) {
		return table.lineStarts(function)
	}
	_ = f.withUnitAt(function.Start, func(d *debugInfo, u *unit) error { // a damaged table is as none
		if err := d.parseLines(u); err != nil {
			return err
		}
		first := sort.Search(len(u.rows), func(i int) bool { return u.rows[i].address >= function.Start })
		for _, row := range u.rows[first:] {
			if row.address-function.Start >= function.Size {
				break
			}
			if row.line != 0 {
				starts = append(starts, row.address)
			}
		}
		return nil
	})
	return starts
}

// withUnitAt calls read, under the watchdog, with the compilation unit that holds an address, if there is one.
func (f *File) withUnitAt(address uint64, read func(*debugInfo, *unit) error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.dwarfErr != nil {
		return nil
	}
	d, err := f.loadDWARF()
	if errors.Is(err, ErrNoDWARF) {
		return nil
	}
	if err == nil && !d.indexed {
		d.indexed = true
		err = d.memory.guard(d.index)
	}
	if err == nil {
		if u := d.unitAt(address); u != nil {
			err = d.memory.guard(func() error { return read(d, u) })
		}
	}
	if err != nil {
		f.dropDWARF(err)
	}
	return err
}

type unitSpan struct {
	start, end uint64
	unit       *unit
}

// index finds the addresses of each compilation unit.
func (d *debugInfo) index() (err error) {
	var roots []byte
	if d.data == nil {
		roots = rootAbbreviations(d.sections)
	}
	if roots != nil {
		err = d.indexAlone(roots)
	} else {
		err = d.indexTogether()
	}
	slices.SortFunc(d.spans, func(a, b unitSpan) int { return cmp.Compare(a.start, b.start) })
	return err
}

func (d *debugInfo) indexTogether() error {
	if err := d.parseAll(); err != nil {
		return err
	}
	for reader := d.data.Reader(); ; reader.SkipChildren() {
		root, err := reader.Next()
		if err != nil || root == nil {
			return err
		}
		d.addUnit(&unit{offset: root.Offset}, d.data, root)
	}
}

func (d *debugInfo) addUnit(u *unit, data *dwarf.Data, root *dwarf.Entry) {
	ranges, _ := data.Ranges(root)
	for _, r := range ranges {
		if r[0] != 0 { // the linker leaves code that it has dropped at 0
			d.spans = append(d.spans, unitSpan{r[0], r[1], u})
		}
	}
}

func (d *debugInfo) unitAt(address uint64) *unit {
	const overlaps = 8
	end := sort.Search(len(d.spans), func(i int) bool { return d.spans[i].start > address })
	for _, span := range slices.Backward(d.spans[max(end-overlaps, 0):end]) {
		if address < span.end {
			return span.unit
		}
	}
	return nil
}
