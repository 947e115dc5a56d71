package elffile

import (
	"cmp"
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
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.dwarfErr == nil {
		var d *debugInfo
		if d, err = f.loadDWARF(); err == nil {
			places, err = d.place(address)
		}
		if errors.Is(err, ErrNoDWARF) {
			err = nil
		} else if err != nil {
			f.dropDWARF(err)
		}
	}
	if places == nil && f.goTable() != nil {
		places = f.goTable().place(address)
	}
	return places, err
}

type unitSpan struct {
	start, end uint64
	unit       *unit
}

// index finds the addresses of each compilation unit.
func (d *debugInfo) index() error {
	for reader := d.data.Reader(); ; reader.SkipChildren() {
		entry, err := reader.Next()
		if err != nil {
			return err
		} else if entry == nil {
			break
		}
		ranges, _ := d.data.Ranges(entry)
		u := &unit{offset: entry.Offset}
		for _, r := range ranges {
			if r[0] != 0 { // the linker leaves code that it has dropped at 0
				d.spans = append(d.spans, unitSpan{r[0], r[1], u})
			}
		}
	}
	slices.SortFunc(d.spans, func(a, b unitSpan) int { return cmp.Compare(a.start, b.start) })
	return nil
}

// place returns the line at an address, and then each line that it was inlined into.
func (d *debugInfo) place(address uint64) (places []Place, err error) {
	const overlaps = 8
	if !d.indexed {
		d.indexed = true
		if err := d.memory.guard(d.index); err != nil {
			return nil, err
		}
	}
	end := sort.Search(len(d.spans), func(i int) bool { return d.spans[i].start > address })
	for _, span := range slices.Backward(d.spans[max(end-overlaps, 0):end]) {
		if address < span.end {
			err = d.memory.guard(func() error {
				if err := d.parse(span.unit); err != nil {
					return err
				}
				places = d.placeIn(span.unit, address)
				return nil
			})
			break
		}
	}
	return places, err
}
