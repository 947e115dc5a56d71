package render

import (
	"bytes"
	"strconv"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/event"
)

// Stacks, branches and maps take many lines. An out record sums each up in its
// own line, and lists it below.

const listingIndent = "    "

// snapshot returns the map that a field of the record in hand stands for, or nil.
func (p *Printer) snapshot(v decode.Value) *event.Map {
	if p.record == nil {
		return nil
	}
	maps := p.record.Maps
	for _, member := range p.record.Schema.Plan.Root.Members {
		if member.Type.Kind != decode.Map || len(maps) == 0 {
			continue
		}
		if member.Type.Number == v.Type.Number {
			return maps[0]
		}
		maps = maps[1:]
	}
	return nil
}

// isListed reports whether a map is more than one small value.
func isListed(s *event.MapSchema) bool {
	return s.Keyed || isChart(s) || s.Aggregate == object.Stats || s.Value.Root.Symbolic
}

func (p *Printer) appendListingSummary(dst []byte, v decode.Value) []byte {
	start := len(dst)
	switch v.Type.Kind {
	case decode.Stack:
		stack := p.scope.Stack(v)
		dst = appendCount(append(AppendEscaped(append(dst, '<'), stack.Source), ", "...), len(withoutEnding(stack)), "frame", "frames")
		if stack.Truncated {
			dst = append(dst, ", truncated"...)
		}
	case decode.Branches:
		dst = appendCount(append(dst, '<'), len(p.scope.Branches(v)), "branch", "branches")
	default:
		m := p.snapshot(v)
		if m == nil {
			return p.appendText(dst, v.Type, *missing)
		}
		rows := m.Rows(p.Names)
		if len(rows) == 1 && !isListed(m.Schema) {
			if n, ok := m.Schema.Number(rows[0]); ok {
				return appendNumber(dst, n, m.Schema.IsSigned())
			}
			return p.appendShown(dst, m.Schema.Value.Value(rows[0].Value), false)
		}
		dst = appendCount(append(dst, '<'), len(rows), "entry", "entries")
	}
	return p.paint(append(dst, '>'), start, colorQuiet)
}

func appendCount(dst []byte, n int, one, many string) []byte {
	dst = append(strconv.AppendInt(dst, int64(n), 10), ' ')
	if n == 1 {
		return append(dst, one...)
	}
	return append(dst, many...)
}

func (p *Printer) appendListings(dst []byte, fields decode.Value) []byte {
	for i, member := range fields.Type.Members {
		field := fields.Member(i)
		if member.Type.Kind == decode.Map {
			dst = p.appendMapListing(dst, p.snapshot(field))
		}
		field.Walk(func(v decode.Value) {
			start := len(dst)
			dst = append(dst, listingIndent...)
			dst = append(p.paint(AppendEscaped(dst, member.Name), len(dst), colorName), ":\n"...)
			heading := len(dst)
			switch v.Type.Kind {
			case decode.Stack:
				dst = p.appendFrames(dst, p.scope.Stack(v), v.Type.Mode, frameIndent)
			case decode.Branches:
				dst = p.appendBranches(dst, v, frameIndent)
			}
			if len(dst) == heading {
				dst = dst[:start]
			}
		})
	}
	return dst
}

func (p *Printer) appendMapListing(dst []byte, m *event.Map) []byte {
	if m == nil || !isListed(m.Schema) {
		return dst
	}
	scope := p.scope
	for line := range bytes.Lines(p.AppendMap(nil, m)) {
		if len(line) > 1 {
			dst = append(append(dst, listingIndent...), line...)
		}
	}
	p.scope = scope
	return dst
}

// appendRowsJSON appends a map as out's JSON has it.
func (p *Printer) appendRowsJSON(dst []byte, m *event.Map) []byte {
	if m == nil {
		return appendUnreadJSON(dst, *missing)
	}
	s, scope, record := m.Schema, p.scope, p.record
	p.scope, p.record = m.Scope(p.Names), nil
	dst = append(dst, '[')
	for i, row := range m.Rows(p.Names) {
		dst = append(appendAfterFirst(dst, i, ","), `{"key":`...)
		switch key := s.Key.Value(row.Key); key.Type.Kind {
		case decode.Void:
			dst = append(dst, "[]"...)
		case decode.Tuple:
			dst = p.appendTyped(dst, key)
		default:
			dst = append(p.appendTyped(append(dst, '['), key), ']')
		}
		if dst = append(dst, `,"value":`...); s.Aggregate == object.Plain {
			dst = p.appendTyped(dst, s.Value.Value(row.Value))
		} else {
			dst = p.appendMapValueJSON(dst, m, row)
		}
		dst = append(dst, '}')
	}
	p.scope, p.record = scope, record
	return append(dst, ']')
}
