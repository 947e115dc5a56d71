package render

import (
	"bytes"
	"slices"
	"time"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/event"
)

func isChart(s *event.MapSchema) bool {
	return s.Aggregate == object.Hist || s.Aggregate == object.LHist || s.Aggregate == object.TSeries
}

// AppendMap appends a map as bpftrace's text. An empty map has none.
func (p *Printer) AppendMap(dst []byte, m *event.Map) []byte {
	s, name := m.Schema, AppendEscaped(nil, m.Schema.Name)
	t, appendKey := p.keysInTurn(m)
	for _, i := range t.order {
		if p.Spill != nil {
			dst = p.Spill(dst)
		}
		if dst = append(dst, name...); s.Keyed {
			dst = append(appendKey(append(dst, '['), i), ']')
		}
		switch row := &t.rows[i]; {
		case t.numeric:
			dst = appendScaled(append(dst, ": "...), m, t.cells[i].number)
		case s.Aggregate == object.TSeries:
			dst = p.appendSeries(append(dst, ":\n"...), s, s.Points(*row))
		case isChart(s):
			dst = p.appendHistogram(append(dst, ":\n"...), m, *row)
		case s.Aggregate == object.Stats:
			dst = appendStats(dst, m, *row, [...]string{": { .count = ", ", .average = ", ", .total = ", " }"})
		case s.Aggregate == object.Quantiles:
			dst = append(appendQuantiles(append(dst, ": { "...), m, *row, ".", " = ", "<0"), " }"...)
		default:
			dst = p.appendPlain(append(dst, ": "...), s.Value.Value(row.Value))
		}
		dst = append(dst, '\n')
	}
	return dst
}

func appendScaled(dst []byte, m *event.Map, n uint64) []byte {
	signed := m.Schema.IsSigned()
	return appendNumber(dst, event.Divide(n, m.Div, signed), signed)
}

func appendStats(dst []byte, m *event.Map, row event.Entry, words [4]string) []byte {
	average, _ := m.Schema.Number(row)
	dst = appendNumber(append(dst, words[0]...), row.Word(0), false)
	dst = appendScaled(append(dst, words[1]...), m, average)
	dst = appendNumber(append(dst, words[2]...), row.Word(1), m.Schema.Signed)
	return append(dst, words[3]...)
}

// appendQuantiles puts each name between two texts.
func appendQuantiles(dst []byte, m *event.Map, row event.Entry, before, after, negative string) []byte {
	q := m.Schema.Quantiles(row)
	name := func(name string) []byte { return append(append(append(dst, before...), name...), after...) }
	dst = append(appendNumber(name("count"), q.Count, false), ", "...)
	for i, value := range []int64{q.P50, q.P90, q.P99, q.P999} {
		if dst = name([...]string{"p50", "p90", "p99", "p99.9"}[i]); value < 0 {
			dst = append(dst, negative...)
		} else {
			dst = appendNumber(dst, event.Divide(uint64(value), m.Div, false), false)
		}
		dst = append(dst, ", "...)
	}
	return appendNumber(name("max"), event.Divide(q.Max, m.Div, m.Schema.Signed), m.Schema.Signed)
}

// AppendMapJSON appends a map as a line of bpftrace's JSON. An empty map has
// none. The printer's Escaping has to be Unicode.
func (p *Printer) AppendMapJSON(dst []byte, m *event.Map) []byte {
	s, t := m.Schema, p.tabulate(m, ",")
	if len(t.rows) == 0 {
		return dst
	}
	kind := "map"
	switch s.Aggregate {
	case object.Hist, object.LHist:
		kind = "hist"
	case object.Stats, object.Avg:
		kind = "stats"
	case object.TSeries:
		kind = "tseries"
	case object.Quantiles:
		kind = "quantiles"
	}
	dst = append(append(append(dst, `{"type": "`...), kind...), `", "data": {`...)
	dst = append(AppendJSONString(dst, s.Name), ": "...)
	if !s.Keyed {
		return p.endMapJSON(append(p.appendMapValueJSON(dst, m, t.rows[t.order[0]]), '}'), m, t)
	}
	dst = append(slices.Grow(dst, len(t.text)+len(t.rows)*len(`"": 1000, `)), '{')
	for n, i := range t.order {
		if dst = append(AppendJSONText(appendAfterFirst(dst, n, ", "), t.key(i)), ": "...); t.numeric {
			dst = appendScaled(dst, m, t.cells[i].number)
		} else {
			dst = p.appendMapValueJSON(dst, m, t.rows[i])
		}
	}
	return p.endMapJSON(append(dst, "}}"...), m, t)
}

// endMapJSON adds what bpftrace's JSON lacks, to the maps that bpftrace could not have printed.
func (p *Printer) endMapJSON(dst []byte, m *event.Map, t *table) []byte {
	if !m.Window && p.Clock.Node == "" && !p.Merged {
		return append(dst, "}\n"...)
	}
	dst = append(p.Clock.Time(m.Time).UTC().AppendFormat(append(dst, `, "time": "`...), "2006-01-02T15:04:05.000000000Z"), '"')
	if !m.Schema.Keyed {
		return append(dst, "}\n"...)
	}
	dst = append(dst, `, "keys": {`...)
	for n, i := range t.order {
		dst = append(AppendJSONText(appendAfterFirst(dst, n, ", "), t.key(i)), ": ["...)
		for j, part := range KeyParts(m.Schema.Key.Value(t.rows[i].Key)) {
			dst = p.appendPlainJSON(appendAfterFirst(dst, j, ", "), part)
		}
		dst = append(dst, ']')
	}
	return append(dst, "}}\n"...)
}

// HasParts reports whether a key is a tuple or a record.
func HasParts(key *decode.Type) bool {
	return key.Kind == decode.Tuple || key.Kind == decode.Struct && key.Name == ""
}

// KeyParts returns the members of a key that HasParts, and otherwise the key.
func KeyParts(key decode.Value) []decode.Value {
	if !HasParts(key.Type) {
		return []decode.Value{key}
	}
	parts := make([]decode.Value, len(key.Type.Members))
	for i := range parts {
		parts[i] = key.Member(i)
	}
	return parts
}

func (p *Printer) appendMapValueJSON(dst []byte, m *event.Map, row event.Entry) []byte {
	s := m.Schema
	switch n, isNumber := s.Number(row); {
	case s.Aggregate == object.TSeries:
		dst = append(dst, '[')
		first := len(dst)
		for _, point := range s.Points(row) {
			if !point.Empty {
				dst = append(appendAfterFirst(dst, len(dst)-first, ", "), `{"interval_start": "`...)
				dst = p.Clock.Time(point.Start).UTC().AppendFormat(dst, time.RFC3339Nano)
				dst = append(appendNumber(append(dst, `", "value": `...), point.Value, s.Signed), '}')
			}
		}
		return append(dst, ']')
	case isChart(s):
		return p.appendHistogramJSON(dst, m, row)
	case s.Aggregate == object.Stats:
		return appendStats(dst, m, row, [...]string{`{"count": `, `, "average": `, `, "total": `, "}"})
	case s.Aggregate == object.Quantiles:
		return append(appendQuantiles(append(dst, '{'), m, row, `"`, `": `, "null"), '}')
	case isNumber:
		return appendScaled(dst, m, n)
	}
	return p.appendPlainJSON(dst, s.Value.Value(row.Value))
}

// Largest returns a line for each of a map's largest keys, the largest first, and how many keys it has.
func (p *Printer) Largest(m *event.Map, most int) (values, keys []string, count int) {
	s, t := m.Schema, p.tabulate(m, ", ")
	for _, i := range slices.Backward(t.order[max(len(t.order)-most, 0):]) {
		var value []byte
		switch s.Aggregate {
		case object.Quantiles:
			value = appendQuantiles(nil, m, t.rows[i], "", "=", "<0")
		case object.Stats:
			value = appendStats(nil, m, t.rows[i], [...]string{"count=", ", average=", ", total=", ""})
		default:
			value = appendScaled(nil, m, t.cells[i].number)
		}
		// A stack's frames go on one line, the innermost first.
		key := bytes.ReplaceAll(bytes.ReplaceAll(t.key(i), []byte("\n"+frameIndent), []byte(" < ")), []byte("\n"), nil)
		key = bytes.ReplaceAll(bytes.TrimPrefix(key, []byte(" < ")), []byte(",  < "), []byte(", "))
		values, keys = append(values, string(value)), append(keys, string(bytes.ReplaceAll(key, []byte("\t"), []byte(" "))))
	}
	return values, keys, len(t.order)
}
