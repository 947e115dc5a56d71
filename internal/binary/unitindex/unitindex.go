// Package unitindex says which compilation units of a large file have a function, or code from a source file.
//
// A kernel has thousands of units and hundreds of megabytes of DWARF, of which debug/dwarf takes many seconds to
// read each entry. This package steps over all but the names, so that debug/dwarf need only be given the few units that matter.
package unitindex

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"strconv"
)

// Source is a file's DWARF.
type Source struct {
	// Info is .debug_info, which is read a unit at a time so that it does not stay in memory.
	Info *io.SectionReader
	// Sections holds the others, by names such as "abbrev".
	Sections map[string][]byte
}

// Index gives the offsets of the units for each name. It is text, a line for each, so that it can be kept and searched as it is.
type Index []byte

// ErrEntangled says that the units refer to each other or to other files, as after link-time optimisation, so that none can be read alone.
var ErrEntangled = errors.New("the compilation units depend on each other")

var errDamaged = errors.New("it is damaged")

// Units returns those of a name, in order.
func (x Index) Units(name string) (units []uint64) {
	_, rest, _ := bytes.Cut(x, []byte("\n"+name+"\t"))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	for field := range bytes.FieldsSeq(line) {
		if offset, err := strconv.ParseUint(string(field), 36, 64); err == nil {
			units = append(units, offset)
		}
	}
	return units
}

// Names yields them in order.
func (x Index) Names() iter.Seq[string] {
	return func(yield func(string) bool) {
		for line := range bytes.Lines(x) {
			if name, _, found := bytes.Cut(line, []byte("\t")); found && !yield(string(name)) {
				return
			}
		}
	}
}

// Functions indexes the functions that each unit defines, whether they have a symbol or are only inlined.
func Functions(source Source) (Index, error) {
	return build(source, 1<<62, (*scanner).functions)
}

// Files indexes the source files in which each unit has a statement. A path is as the compiler was given it.
func Files(source Source) (Index, error) {
	const longestRoot = 16 << 10
	return build(source, longestRoot, (*scanner).files)
}

// build reads the first bytes of each unit, and has scan find its names.
func build(source Source, first uint64, scan func(s *scanner, root entry, add func(name []byte)) error) (Index, error) {
	lists := map[string]*[]uint64{}
	s := scanner{sections: source.Sections}
	var buffer []byte
	for start, size := uint64(0), uint64(source.Info.Size()); start < size; {
		length, err := unitLength(source.Info, start)
		if err != nil {
			return nil, err
		}
		buffer = slices.Grow(buffer[:0], int(min(length, first)))[:min(length, first)]
		if _, err := source.Info.ReadAt(buffer, int64(start)); err != nil {
			return nil, err
		}
		root, err := s.open(buffer)
		if err == nil && root.abbreviation != nil {
			err = scan(&s, root, func(name []byte) {
				list := lists[string(name)]
				if list == nil {
					list = new([]uint64)
					lists[string(name)] = list
				}
				if n := len(*list); n == 0 || (*list)[n-1] != start {
					*list = append(*list, start)
				}
			})
		}
		if err != nil {
			return nil, fmt.Errorf("the unit at %#x: %w", start, err)
		}
		start += length
	}
	return encode(lists), nil
}

func unitLength(info *io.SectionReader, start uint64) (uint64, error) {
	var field [4]byte
	if _, err := info.ReadAt(field[:], int64(start)); err != nil {
		return 0, errDamaged
	}
	length := 4 + uint64(binary.LittleEndian.Uint32(field[:]))
	if length > uint64(info.Size())-start {
		return 0, fmt.Errorf("the unit at %#x is damaged, or in the 64-bit format", start)
	}
	return length, nil
}

func encode(lists map[string]*[]uint64) (x Index) {
	for _, name := range slices.Sorted(maps.Keys(lists)) {
		if name == "" || bytes.ContainsAny([]byte(name), "\t\n") {
			continue
		}
		x = append(append(append(x, '\n'), name...), '\t')
		for _, offset := range *lists[name] {
			x = append(strconv.AppendUint(x, offset, 36), ' ')
		}
	}
	return x
}
