package cfi

import (
	"cmp"
	"slices"
	"sort"
)

// Limits on one file. The largest browsers have about half as many rows.
const (
	MaxRows  = 5 << 20
	MaxRules = 1 << 16
)

// Row holds from its address to the next row's. Rule is an index into the rules, of which the first is of kind None.
type Row struct {
	Address uint64
	Rule    uint32
}

// Builder gathers the rows of one file from several sources, best first. A range of
// code is taken whole from the first source that describes any of it, so rows never overlap.
type Builder struct {
	rules   []Rule
	numbers map[Rule]uint32
	rows    []Row
	// settled is sorted, and pending holds the ranges of the current source.
	settled, pending []codeRange
	// first is where in rows the open range starts.
	first int
}

type codeRange struct {
	start, end  uint64
	first, last int // in rows
}

// NewBuilder returns a builder that has no rows.
func NewBuilder() *Builder { return &Builder{rules: []Rule{{}}, numbers: map[Rule]uint32{{}: 0}} }

// Full reports whether the builder has stopped taking rows.
func (b *Builder) Full() bool { return len(b.rows) >= MaxRows }

// Add adds a row to the open range, or opens one. Addresses must not fall.
func (b *Builder) Add(address uint64, rule Rule) {
	number, known := b.numbers[rule]
	if !known && len(b.rules) < MaxRules {
		number = uint32(len(b.rules))
		b.numbers[rule], b.rules = number, append(b.rules, rule)
	}
	switch last := len(b.rows) - 1; {
	case last >= b.first && b.rows[last].Address >= address:
		b.rows[last].Rule = number
	case last >= b.first && b.rows[last].Rule == number, b.Full():
	default:
		b.rows = append(b.rows, Row{address, number})
	}
}

// End closes the open range before an address.
func (b *Builder) End(address uint64) {
	if b.Full() { // some of its rows may be missing
		b.first = len(b.rows)
		return
	}
	for len(b.rows) > b.first && b.rows[len(b.rows)-1].Address >= address {
		b.rows = b.rows[:len(b.rows)-1]
	}
	if len(b.rows) > b.first {
		b.pending = append(b.pending, codeRange{b.rows[b.first].Address, address, b.first, len(b.rows)})
	}
	b.first = len(b.rows)
}

// Abandon drops the open range.
func (b *Builder) Abandon() { b.End(0) }

// Range adds a range that has one rule.
func (b *Builder) Range(start, end uint64, rule Rule) {
	b.Add(start, rule)
	b.End(end)
}

// EndSource makes the ranges so far take precedence over those to come.
func (b *Builder) EndSource() {
	byStart := func(x, y codeRange) int { return cmp.Or(cmp.Compare(x.start, y.start), x.first-y.first) }
	slices.SortFunc(b.pending, byStart)
	var taken []codeRange
	var reach uint64
	for _, r := range b.pending {
		if next, found := b.after(r.start); r.start >= reach && (!found || next.start >= r.end) {
			taken, reach = append(taken, r), r.end
		}
	}
	if len(taken) > 0 {
		b.settled = append(b.settled, taken...)
		slices.SortFunc(b.settled, byStart)
	}
	b.pending = nil
}

// after returns the first settled range that ends after an address.
func (b *Builder) after(address uint64) (codeRange, bool) {
	i := sort.Search(len(b.settled), func(i int) bool { return b.settled[i].end > address })
	if i == len(b.settled) {
		return codeRange{}, false
	}
	return b.settled[i], true
}

// FillGap gives a rule to the code from an address up to the next settled range, but to no more than size bytes.
func (b *Builder) FillGap(address, size uint64, rule Rule) {
	end := address + size
	if next, found := b.after(address); found {
		end = min(end, next.start)
	}
	b.Range(address, end, rule)
}

// GapsBeforeOutermost yields the extent of each gap between settled ranges that ends at an outermost function.
func (b *Builder) GapsBeforeOutermost(yield func(start, end uint64) bool) {
	for i := 1; i < len(b.settled); i++ {
		r := b.settled[i]
		if start := b.settled[i-1].end; start < r.start && b.rules[b.rows[r.first].Rule].Kind == Outermost && !yield(start, r.start) {
			return
		}
	}
}

// Finish returns the rows in order, with one of rule 0 at each gap and at the end.
func (b *Builder) Finish() ([]Row, []Rule) {
	b.EndSource()
	rows := make([]Row, 0, len(b.rows)+len(b.settled))
	for i, r := range b.settled {
		for _, row := range b.rows[r.first:r.last] {
			if len(rows) == 0 || rows[len(rows)-1].Rule != row.Rule {
				rows = append(rows, row)
			}
		}
		if i+1 == len(b.settled) || b.settled[i+1].start > r.end {
			rows = append(rows, Row{Address: r.end})
		}
	}
	return rows, b.rules
}
