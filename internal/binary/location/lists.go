package location

import (
	"iter"

	"github.com/ktrace/ktrace/internal/binary/cursor"
)

// Unit is what one compilation unit's lists and expressions refer to.
type Unit struct {
	Version, WordSize int
	// Split is set for a unit in a .dwo or .dwp file.
	Split bool
	// Base is what addresses in a list count from, until it says otherwise.
	Base uint64
	// Addresses is its part of .debug_addr. The other two are the sections that suit its version.
	Addresses, Locations, Ranges []byte
	// LocationsBase is where the offsets of its lists are in Locations.
	LocationsBase uint64
}

func (u *Unit) address(index uint64) uint64 {
	c := cursor.Cursor{Data: u.Addresses}
	c.Take(index * uint64(u.WordSize))
	return c.Fixed(u.WordSize)
}

// ListOffset returns the offset of the location list with this index.
func (u *Unit) ListOffset(index uint64) uint64 {
	c := cursor.Cursor{Data: u.Locations}
	c.Take(u.LocationsBase + 4*index)
	return u.LocationsBase + c.Fixed(4)
}

// Entry is one range of code in a list.
type Entry struct {
	Start, End uint64
	Expression []byte
}

// Find returns the expression that a location list has for an instruction, or nil. A value can change several
// times between two instructions, which makes empty ranges. With first it is the value before all that.
func (u *Unit) Find(offset, pc uint64, first bool) []byte {
	for entry := range u.list(u.Locations, offset, true) {
		if entry.Start <= pc && (pc < entry.End || first && entry.Start == pc) {
			return entry.Expression
		}
	}
	return nil
}

// RangeList yields the ranges at an offset.
func (u *Unit) RangeList(offset uint64) iter.Seq[Entry] { return u.list(u.Ranges, offset, false) }

// The kinds of entry in DWARF 5's location lists. Its range lists have the same, but for listDefault.
const (
	listEnd = iota
	listBaseIndex
	listStartEndIndex
	listStartIndexLength
	listOffsetPair
	listDefault
	listBase
	listStartEnd
	listStartLength
	listGNUViews
)

func (u *Unit) list(section []byte, offset uint64, located bool) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		c := &cursor.Cursor{Data: section}
		c.Take(offset)
		for base := u.Base; !c.Done(); {
			entry, kind := u.entry(c, base, located)
			switch kind {
			case listEnd:
				return
			case listBase, listBaseIndex:
				base = entry.Start
				continue
			case listGNUViews:
				continue
			}
			if located && u.Version < 5 {
				entry.Expression = c.Take(c.Fixed(2))
			} else if located {
				entry.Expression = c.Take(c.Unsigned())
			}
			if c.Failed || !yield(entry) {
				return
			}
		}
	}
}

func (u *Unit) entry(c *cursor.Cursor, base uint64, located bool) (e Entry, kind uint64) {
	if u.Version < 5 && (!located || !u.Split) {
		switch start, end := c.Fixed(u.WordSize), c.Fixed(u.WordSize); {
		case start == 0 && end == 0:
			return e, listEnd
		case start == 1<<(8*u.WordSize)-1:
			return Entry{Start: end}, listBase
		default:
			return Entry{Start: base + start, End: base + end}, listOffsetPair
		}
	}
	if kind = c.Fixed(1); !located && kind >= listDefault {
		kind++
	}
	switch kind {
	case listBaseIndex, listStartEndIndex, listStartIndexLength:
		e.Start = u.address(c.Unsigned())
	case listOffsetPair, listGNUViews:
		e.Start = base + c.Unsigned()
	case listBase, listStartEnd, listStartLength:
		e.Start = c.Fixed(u.WordSize)
	case listDefault:
		e.End--
	default:
		return e, listEnd
	}
	switch {
	case kind == listStartEndIndex:
		e.End = u.address(c.Unsigned())
	case kind == listStartIndexLength && u.Version < 5:
		e.End = e.Start + c.Fixed(4)
	case kind == listStartIndexLength, kind == listStartLength:
		e.End = e.Start + c.Unsigned()
	case kind == listOffsetPair, kind == listGNUViews:
		e.End = base + c.Unsigned()
	case kind == listStartEnd:
		e.End = c.Fixed(u.WordSize)
	}
	return e, kind
}
