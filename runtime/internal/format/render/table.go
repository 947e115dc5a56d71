package render

import (
	"bytes"
	"hash/maphash"
	"slices"
	"strconv"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/event"
)

// table is a map's rows, with the text of their keys.
type table struct {
	// rows and cells are not sorted: order holds their indexes.
	rows  []event.Entry
	cells []cell
	order []int
	text  []byte
	// numeric is set if a cell's number is all that a row's value shows.
	numeric bool
	// repeats numbers from 2 the keys that differ from an earlier one, and yet have its text.
	repeats map[int]int
}

// cell holds where a key's text ends, which is where the next starts, and the row's number.
type cell struct {
	end    int
	number uint64
}

func (t *table) key(i int) []byte {
	start := 0
	if i > 0 {
		start = t.cells[i-1].end
	}
	key := slices.Clip(t.text[start:t.cells[i].end])
	if n := t.repeats[i]; n > 0 {
		return numbered(key, n)
	}
	return key
}

func numbered(key []byte, n int) []byte { return appendRepeat(slices.Clip(key), n) }

func appendRepeat(dst []byte, n int) []byte { return strconv.AppendInt(append(dst, '#'), int64(n), 10) }

// rank returns a table whose keys have no text yet.
func (p *Printer) rank(m *event.Map) *table {
	p.scope, p.wording, p.lossy = m.Scope(p.Names), &m.Schema.Wording, false
	s, t := m.Schema, new(table)
	t.rows, t.order = m.Ranking(p.Names)
	t.cells = make([]cell, len(t.rows))
	for i, row := range t.rows {
		t.cells[i].number, t.numeric = s.Number(row)
	}
	t.numeric = t.numeric && !isChart(s) && s.Aggregate != object.Stats && s.Aggregate != object.Quantiles
	return t
}

func (p *Printer) tabulate(m *event.Map, separator string) *table {
	s, t := m.Schema, p.rank(m)
	t.text = make([]byte, 0, 8*len(t.rows))
	for i, row := range t.rows {
		if s.Keyed {
			t.text = p.appendKey(t.text, s.Key.Value(row.Key), separator)
		}
		t.cells[i].end = len(t.text)
	}
	if p.lossy {
		t.numberRepeats()
	}
	return t
}

// keysInTurn returns a table, and a function that appends its keys when it is called for each row in order.
// Stacks are too long to hold them all as text. A key that ends in one cannot look like a numbered repeat, so it need not wait for the later ones.
func (p *Printer) keysInTurn(m *event.Map) (*table, func(dst []byte, i int) []byte) {
	last := m.Schema.Key.Root
	if last.Kind == decode.Tuple && len(last.Members) > 0 {
		last = last.Members[len(last.Members)-1].Type
	}
	if last.Kind != decode.Stack {
		t := p.tabulate(m, ", ")
		return t, func(dst []byte, i int) []byte { return append(dst, t.key(i)...) }
	}
	t, seed := p.rank(m), maphash.MakeSeed()
	seen := make(map[uint64]int, len(t.rows))
	return t, func(dst []byte, i int) []byte {
		start := len(dst)
		dst = p.appendKey(dst, m.Schema.Key.Value(t.rows[i].Key), ", ")
		hash := maphash.Bytes(seed, dst[start:])
		if seen[hash]++; seen[hash] > 1 {
			return appendRepeat(dst, seen[hash])
		}
		return dst
	}
}

func (t *table) numberRepeats() {
	last := make(map[string]int, len(t.rows))
	var repeated []int
	for _, i := range t.order {
		if key := t.key(i); last[string(key)] > 0 {
			repeated = append(repeated, i)
		} else {
			last[string(key)] = 1
		}
	}
	t.repeats = make(map[int]int, len(repeated))
	for _, i := range repeated {
		key := t.key(i)
		n := last[string(key)] + 1
		for last[string(numbered(key, n))] > 0 {
			n++
		}
		last[string(key)], last[string(numbered(key, n))], t.repeats[i] = n, 1, n
	}
}

// appendKey joins the parts of a key. In JSON a comma within a string is escaped, so that the key can be split again.
func (p *Printer) appendKey(dst []byte, key decode.Value, separator string) []byte {
	if key.Type.Kind != decode.Tuple {
		p.lossy = p.lossy || key.Type.Kind == decode.Struct || key.Type.Kind == decode.Array
		return p.appendPlain(dst, key)
	}
	for i := range key.Type.Members {
		dst = appendAfterFirst(dst, i, separator)
		start, part := len(dst), key.Member(i)
		dst = p.appendPlain(dst, part)
		if bytes.IndexByte(dst[start:], ',') < 0 {
			continue
		}
		p.lossy = true
		if kind := part.Type.Kind; p.Escaping == Unicode && kind != decode.Tuple && kind != decode.Struct && kind != decode.Array {
			dst = append(dst[:start], bytes.ReplaceAll(dst[start:], []byte(","), []byte(`\x2c`))...)
		}
	}
	return dst
}
