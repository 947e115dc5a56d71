package check

import (
	"fmt"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/internal/stdtypes"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

// asText returns the text of a string of Go, Rust or C++, or with pointers also of a pointer to one. Any other value stays as it is.
func (c *checker) asText(x ir.Expr, pointers bool, span diag.Span) ir.Expr {
	t := x.Type()
	if t.Kind == ir.Pointer && pointers {
		t = t.Elem
	}
	if t.Kind != ir.Struct || t.C.Origin != ir.FromProgram {
		return x
	}
	layout, isText := stdtypes.Text(t.C.Type)
	if !isText {
		return x
	}
	if x.Type().Kind != ir.Pointer {
		x = ir.Address(x)
	}
	text := ir.StringOf(c.config.MaxStrlen)
	code := fmt.Sprintf("kt_read_counted({dst}, %d, %d, {0}, %d, %d, %t, {1})", text.Words(), text.Size-1, layout.Start, layout.Length, layout.Small)
	call := ir.C(text, "counted.h", code, x, ir.Faults(c.at(span)))
	call.Scratch = true
	return call
}

// keyOf makes text of the programs' strings in a key, since their addresses say nothing.
func (c *checker) keyOf(x ir.Expr, span diag.Span) ir.Expr {
	tuple, isTuple := x.(*ir.MakeTuple)
	if !isTuple {
		return c.asText(x, false, span)
	}
	key := &ir.MakeTuple{Typed: typed(&ir.Type{Kind: ir.Tuple, Labels: tuple.T.Labels})}
	changed := false
	for i, elem := range tuple.Elems {
		part, t := c.keyOf(elem, span), tuple.T.Fields[i]
		if part != elem {
			t, changed = part.Type(), true
		}
		key.Elems, key.T.Fields = append(key.Elems, part), append(key.T.Fields, t)
	}
	if !changed {
		return x
	}
	return key
}

// warnOfLongName tells of a literal that no thread's name can equal.
func (c *checker) warnOfLongName(x, y ir.Expr, span diag.Span) {
	const longest = 15
	if literal, known := y.(*ir.Const); known && ir.Gives(x, ir.ThreadName) && len(literal.CString()) > longest {
		c.warn(span, "comm has at most %d bytes, so it never equals this; the kernel would cut it to %q", longest, literal.CString()[:longest])
	}
}
