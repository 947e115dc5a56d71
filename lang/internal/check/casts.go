package check

import (
	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/lang/internal/ir"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

func (c *checker) cast(e *syntax.Cast) ir.Expr {
	to := c.typeOf(e.Type)
	if to.Kind == ir.Bool {
		return c.condition(e.X)
	}
	x := c.inPlace(e.X)
	from, span := x.Type(), e.Span()
	if to.Flexible {
		to = ir.Integer(to.Size, to.Signed)
	}
	switch {
	case to.IsNumber() && from.IsNumber():
		if from.Mode != "" && to.Kind == ir.Int && to.Size == 8 {
			to = &ir.Type{Kind: ir.Int, Size: 8, Signed: to.Signed, Mode: from.Mode}
		}
		return ir.As(to, x)
	case to.Kind == ir.Pointer && (from.Kind == ir.Array || from.Kind == ir.String):
		return ir.As(to, ir.Address(x))
	case to.Kind == ir.Int && (from.Kind == ir.Array || from.Kind == ir.String) && from.Sizeof() == to.Size:
		return c.load(to, ir.Address(x), span)
	case to.Kind == ir.Int && from.Kind == ir.Marked && from.IsScalar():
		return ir.As(to, x)
	case to.Kind == ir.Array:
		return c.castToArray(to, x, span)
	case to.Kind == ir.String:
		return c.castToString(to, x, span)
	case to.Kind == ir.Buffer && to.Size != open && (from.Kind == ir.Int || from.Kind == ir.Pointer):
		return ir.ReadBuffer(to, x, ir.Literal(int64(to.Size)), c.at(span))
	case ir.Unify(to, from) == to:
		return ir.As(to, x)
	}
	hint := ""
	if to.Kind == ir.Struct && from.IsNumber() {
		hint = "cast to a pointer: (" + to.String() + " *)"
	}
	c.fail(span, hint, "%s cannot be cast to %s", from, to)
	return nil
}

func (c *checker) castToArray(to *ir.Type, x ir.Expr, span diag.Span) ir.Expr {
	from := x.Type()
	if !to.Elem.IsNumber() || !from.IsNumber() && from.Kind != ir.Array && from.Kind != ir.String {
		c.fail(span, "", "%s cannot be cast to an array of %s", from, to.Elem)
	}
	size := from.Sizeof()
	if to.Size == open {
		to = ir.ArrayOf(to.Elem, max(size/to.Elem.Size, 1))
	}
	// A literal has whatever width it is asked for, if it fits.
	_, known := x.(*ir.Const)
	if known && from.Kind == ir.Int && to.Sizeof() > size && to.Sizeof() <= 8 {
		size = to.Sizeof()
	}
	if size != to.Sizeof() {
		c.fail(span, "", "%s has %d bytes, and %s has %d", from, size, to, to.Sizeof())
	}
	if from.IsNumber() {
		word := ir.Operate("&", ir.As(ir.Uint64, x), ir.Number(ir.Uint64, 1<<(8*size)-1), c.at(span))
		return &ir.MakeWords{Typed: typed(to), Words: []ir.Expr{word}}
	}
	return c.load(to, ir.Address(x), span)
}

func (c *checker) castToString(to *ir.Type, x ir.Expr, span diag.Span) ir.Expr {
	switch from := x.Type(); {
	case from.Kind == ir.String && to.Size == open:
		return x
	case from.Kind == ir.String && from.Size <= to.Size:
		return ir.As(ir.StringOf(to.Size), x)
	case from.Kind == ir.String:
		return ir.Cut(x, ir.Literal(int64(to.Size-1)))
	case from.Kind == ir.Array && from.Elem.Sizeof() == 1:
		if x = ir.Address(x); to.Size == open || to.Size > from.Size {
			return c.load(ir.StringOf(from.Size), x, span)
		}
	case !from.IsNumber() || to.Size == open:
		c.fail(span, "read a string with str()", "%s cannot be cast to a string", from)
	}
	load := c.load(ir.StringOf(to.Size), x, span)
	load.Length = ir.Literal(int64(to.Size - 1))
	return load
}
