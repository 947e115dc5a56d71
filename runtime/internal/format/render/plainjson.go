package render

import (
	"math"
	"strconv"

	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/event"
)

// AppendValueJSON appends the value of a print record in bpftrace's JSON shape.
// The printer's Escaping has to be Unicode.
func (p *Printer) AppendValueJSON(dst []byte, r *event.Record) []byte {
	p.begin(r)
	fields := r.Fields()
	if len(fields.Type.Members) == 0 {
		return append(dst, "null"...)
	}
	return p.appendPlainJSON(dst, fields.Member(0))
}

func (p *Printer) appendPlainJSON(dst []byte, v decode.Value) []byte {
	switch t := v.Type; {
	case !v.Present():
	case t.Kind == decode.Void:
		return append(dst, "null"...)
	case t.Kind == decode.Bool:
		return strconv.AppendBool(dst, v.Uint() != 0)
	case isNumber(t):
		return appendInteger(dst, v)
	case t.Kind == decode.Float && isFinite(v):
		return p.appendNamed(dst, v)
	case t.Kind == decode.Pointer:
		if target, state := v.Follow(); isRead(state) {
			return p.appendPlainJSON(dst, target)
		}
	case t.Kind == decode.Array:
		n, whole := v.Len()
		dst = append(dst, '[')
		for i := range n {
			dst = p.appendPlainJSON(appendAfterFirst(dst, i, ","), v.Index(i))
		}
		if !whole {
			dst = AppendJSONText(appendAfterFirst(dst, n, ","), omittedMark)
		}
		return append(dst, ']')
	case t.Kind == decode.Tuple:
		dst = append(dst, '[')
		for i := range t.Members {
			dst = p.appendPlainJSON(appendAfterFirst(dst, i, ","), v.Member(i))
		}
		return append(dst, ']')
	case t.Kind == decode.Struct:
		if content, has := v.Content(); has && content.Kind == decode.ItemsContent && content.State == decode.Whole {
			return p.appendPlainJSON(dst, content.Value)
		} else if has {
			break
		}
		dst = append(dst, '{')
		for i, member := range t.Members {
			dst = append(AppendJSONString(appendAfterFirst(dst, i, ", "), member.Name), ": "...)
			dst = p.appendPlainJSON(dst, v.Member(i))
		}
		return append(dst, '}')
	}
	return p.appendAsJSONString(dst, v)
}

// appendAsJSONString appends as a JSON string what print shows of a value.
func (p *Printer) appendAsJSONString(dst []byte, v decode.Value) []byte {
	escaping := p.Escaping
	p.Escaping = Unicode
	start := len(dst)
	dst = p.appendPlain(dst, v)
	p.Escaping, p.scratch = escaping, append(p.scratch[:0], dst[start:]...)
	return AppendJSONText(dst[:start], p.scratch)
}

func isFinite(v decode.Value) bool { return !math.IsNaN(v.Float()) && !math.IsInf(v.Float(), 0) }
