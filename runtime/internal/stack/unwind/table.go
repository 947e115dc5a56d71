package unwind

import (
	"math"
	"sort"
	"unsafe"

	"github.com/ktrace/ktrace/internal/binary/cfi"
	"github.com/ktrace/ktrace/internal/binary/elffile"
)

// A table is one file's rows by offset in the file, as the probes read them and as the cache keeps them:
//
//	header   the words below
//	pages    for each page of code, and one more, the index of its first row
//	rows     an offset within a page, and then the number of a rule; the first stands before every page
//	rules    cfi.Rule, as it lies in memory
//
// Every index counts from the table's start, so it can be copied anywhere.
type table []uint32

const (
	tableFirstPage   = iota
	tablePages       // how many
	tableRules       // where they start
	tableCodeOffset  // that of the first segment of code
	tableInterpreter // what interp.Set.Recognize says, which the cache does not keep
	tableHeader
)

const (
	pageBits  = 12
	ruleBits  = 32 - pageBits
	ruleMask  = 1<<ruleBits - 1
	ruleWords = int(unsafe.Sizeof(cfi.Rule{}) / 4)

	// maxTableWords leaves room in the store for other files.
	maxTableWords = storeWords * 3 / 4
	// tableFormat is part of each key in the cache. Raise it when the layout or the rows of a file change.
	tableFormat = "4"
)

// noRows is the table of a file that has none.
var noRows = make(table, tableHeader)

// newTable returns noRows for a file whose table would be too large.
func newTable(rows []cfi.Row, rules []cfi.Rule, segments []elffile.CodeSegment) table {
	rows = byOffset(rows, segments)
	if len(rows) == 0 {
		return noRows
	}
	firstPage := rows[0].Address >> pageBits
	pages := int(rows[len(rows)-1].Address>>pageBits-firstPage) + 1
	firstRow := tableHeader + pages + 1
	size := firstRow + 1 + len(rows) + len(rules)*ruleWords
	if size > maxTableWords {
		return noRows
	}
	t := make(table, firstRow+1, size)
	for page := range pages + 1 {
		t[tableHeader+page] = uint32(len(t))
		for ; len(rows) > 0 && rows[0].Address>>pageBits == firstPage+uint64(page); rows = rows[1:] {
			t = append(t, uint32(rows[0].Address<<ruleBits)|rows[0].Rule)
		}
	}
	t[tableFirstPage], t[tablePages], t[tableRules], t[tableCodeOffset] = uint32(firstPage), uint32(pages), uint32(len(t)), uint32(segments[0].Offset)
	return append(t, unsafe.Slice((*uint32)(unsafe.Pointer(&rules[0])), len(rules)*ruleWords)...)
}

// byOffset gives the rows that lie in the segments their offsets in place of their addresses.
func byOffset(rows []cfi.Row, segments []elffile.CodeSegment) (placed []cfi.Row) {
	const maxSegments = 8
	var reach uint64
	for _, s := range segments[:min(len(segments), maxSegments)] {
		if s.Offset < reach || s.Offset+s.Size > math.MaxUint32 {
			continue
		}
		first := sort.Search(len(rows), func(i int) bool { return rows[i].Address > s.Address })
		start := len(placed)
		for _, row := range rows[max(first-1, 0):] {
			into := max(row.Address, s.Address) - s.Address
			if into >= s.Size {
				break
			}
			placed = append(placed, cfi.Row{Address: s.Offset + into, Rule: row.Rule})
		}
		if len(placed) > start {
			reach = s.Offset + s.Size
			placed = append(placed, cfi.Row{Address: reach})
		}
	}
	return placed
}

// rule returns the rule of the code at an offset in the file.
func (t table) rule(offset uint64) cfi.Rule {
	page := offset>>pageBits - uint64(t[tableFirstPage])
	if page >= uint64(t[tablePages]) {
		return cfi.Rule{}
	}
	first, end := int(t[tableHeader+page]), int(t[tableHeader+page+1])
	key := uint32(offset<<ruleBits) | ruleMask
	row := t[first-1+sort.Search(end-first, func(i int) bool { return t[first+i] > key })]
	words := t[int(t[tableRules])+int(row&ruleMask)*ruleWords:][:ruleWords]
	return *(*cfi.Rule)(unsafe.Pointer(&words[0]))
}

func (t table) bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(&t[0])), 4*len(t)) }

func tableOf(data []byte) table {
	t := make(table, max(len(data)/4, tableHeader))
	copy(t.bytes(), data)
	return t
}
