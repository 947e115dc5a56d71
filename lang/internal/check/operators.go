package check

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/internal/named"
	"github.com/ktrace/ktrace/lang/internal/ir"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

// asInteger gives a bool the type that it has in arithmetic.
func asInteger(x ir.Expr) ir.Expr {
	if x.Type().Kind == ir.Bool {
		return ir.As(zeroType(), x)
	}
	return x
}

func not(x ir.Expr) ir.Expr {
	if k, known := x.(*ir.Const); known {
		return ir.Truth(k.Bits == 0)
	}
	return &ir.Unary{Typed: typed(ir.BoolType), Op: "!", X: x}
}

func (c *checker) unary(e *syntax.Unary) ir.Expr {
	switch e.Op {
	case "!":
		return not(c.condition(e.X))
	case "*":
		return c.dereference(c.value(e.X), e.Span())
	case "&":
		return c.addressOf(e)
	case "comptime":
		return c.comptime(e)
	}
	x := asInteger(c.value(e.X))
	t := x.Type()
	if t.Kind != ir.Int {
		c.fail(e.Span(), "", "%s takes an integer, not %s", e.Op, t)
	}
	k, known := x.(*ir.Const)
	_, isLiteral := e.X.(*syntax.Int)
	switch {
	case e.Op == "+":
		return x
	case e.Op == "-" && isLiteral && k.Bits > 1<<63:
		c.fail(e.Span(), "", "this does not fit in 64 bits")
	case e.Op == "-" && known && (t.Flexible || k.Bits == 1<<63):
		return ir.Literal(-int64(k.Bits))
	case e.Op == "-":
		return ir.Operate("-", ir.Literal(0), x, c.at(e.Span()))
	case known && t.Flexible:
		return ir.Literal(^int64(k.Bits))
	case known:
		return ir.Number(ir.Integer(t.Size, t.Signed), ^k.Bits)
	}
	return &ir.Unary{Typed: typed(ir.Integer(t.Size, t.Signed)), Op: "~", X: x}
}

func (c *checker) binary(e *syntax.Binary) ir.Expr {
	if e.Op == "&&" || e.Op == "||" {
		return c.logical(e)
	}
	x := c.value(e.X)
	writes := c.writes
	y := c.value(e.Y)
	if _, known := x.(*ir.Const); c.writes != writes && !known {
		x = &ir.Saved{X: x}
	}
	if slices.Contains([]string{"==", "!=", "<", "<=", ">", ">="}, e.Op) {
		c.warnOfByteOrder(x, e.X, e.Y)
		c.warnOfByteOrder(y, e.Y, e.X)
	}
	if e.Op == "==" || e.Op == "!=" {
		x, y = c.asText(x, y.Type().Kind == ir.String, e.X.Span()), c.asText(y, x.Type().Kind == ir.String, e.Y.Span())
		c.warnOfLongName(x, y, e.Y.Span())
		c.warnOfLongName(y, x, e.X.Span())
	}
	// A parameter is a string wherever it is compared with one.
	if text := c.parameterTextIf(y.Type().Kind == ir.String, e.X); text != nil {
		x = text
	} else if text := c.parameterTextIf(x.Type().Kind == ir.String, e.Y); text != nil {
		y = text
	}
	return c.operate(e.Op, x, y, e.Span())
}

func (c *checker) parameterTextIf(wanted bool, e syntax.Expr) ir.Expr {
	if !wanted {
		return nil
	}
	return c.parameterText(e)
}

func (c *checker) logical(e *syntax.Binary) ir.Expr {
	x := c.condition(e.X)
	if k, known := x.(*ir.Const); known {
		if (k.Bits != 0) == (e.Op == "&&") {
			return c.condition(e.Y)
		}
		c.ruledOut(e.Y)
		return x
	}
	if e.Op == "&&" {
		return &ir.If{Typed: typed(ir.BoolType), Condition: x, Then: c.condition(e.Y), Else: ir.Truth(false)}
	}
	return &ir.If{Typed: typed(ir.BoolType), Condition: x, Then: ir.Truth(true), Else: c.condition(e.Y)}
}

func (c *checker) operate(op string, x, y ir.Expr, span diag.Span) ir.Expr {
	span = c.at(span)
	if !x.Type().IsNumber() || !y.Type().IsNumber() {
		return c.compareValues(op, x, y, span)
	}
	if x.Type().Kind == ir.Pointer || y.Type().Kind == ir.Pointer {
		return c.pointerArithmetic(op, x, y, span)
	}
	if k, known := y.(*ir.Const); known && k.Bits == 0 {
		if op == "/" || op == "%" {
			c.fail(span, "", "division by zero")
		}
		if t := x.Type(); op == "<" && t.Kind == ir.Int && !t.Signed && !ir.IsConstant(x) {
			c.warn(span, "a %s is never below zero: cast it to int%d if it holds a signed number", t, 8*t.Size)
		}
	}
	result := ir.Operate(op, asInteger(x), asInteger(y), span)
	if x.Type().Kind == ir.Bool && y.Type().Kind == ir.Bool && (op == "&" || op == "|" || op == "^") {
		return ir.As(ir.BoolType, result)
	}
	return result
}

// warnOfByteOrder tells of a comparison that out's text invites. Whoever means the raw bytes writes them in hexadecimal.
func (c *checker) warnOfByteOrder(value ir.Expr, written, other syntax.Expr) {
	if value.Type().Kind != ir.Int || !value.Type().IsBigEndian() {
		return
	}
	if number, err := strconv.Atoi(c.sourceText(other)); err == nil && number > 0 {
		c.warn(written.Span(), "this is big-endian, and is compared by its raw bytes; for the value %d, write bswap(%s)", number, c.sourceText(written))
	}
}

func (c *checker) compareValues(op string, x, y ir.Expr, span diag.Span) ir.Expr {
	if op != "==" && op != "!=" || ir.Unify(x.Type(), y.Type()) == nil {
		hint := ""
		if x.Type().Kind == ir.Pointer || y.Type().Kind == ir.Pointer {
			hint = "read a string with str(), and anything else with *"
		} else if kind, _ := named.KindOf(cmp.Or(x.Type().Mark, y.Type().Mark)); kind.OfContainers {
			hint = "the name is known only when it is printed: choose with the flag --" + kind.Tag
		}
		c.fail(span, hint, "%s cannot be applied to %s and %s", op, x.Type(), y.Type())
	}
	var equal ir.Expr = &ir.Binary{Typed: typed(ir.BoolType), Op: "==", X: x, Y: y, Span: span}
	if ir.IsConstant(x) && ir.IsConstant(y) {
		equal = ir.Truth(sameConstant(x, y))
	}
	if op == "!=" {
		return not(equal)
	}
	return equal
}

func sameConstant(x, y ir.Expr) bool {
	if a, isTuple := x.(*ir.MakeTuple); isTuple {
		for i, elem := range a.Elems {
			if !sameConstant(elem, y.(*ir.MakeTuple).Elems[y.Type().FieldFor(a.T, i)]) {
				return false
			}
		}
		return true
	}
	a, b := x.(*ir.Const), y.(*ir.Const)
	return a.Bits == b.Bits && a.CString() == b.CString()
}

// stride returns how far a pointer moves in one step. A void pointer moves by bytes.
func (c *checker) stride(pointer *ir.Type, span diag.Span) ir.Expr {
	elem := c.complete(pointer.Elem, span)
	c.assumeSize(elem, span)
	return ir.Literal(int64(max(elem.Sizeof(), 1)))
}

func (c *checker) pointerArithmetic(op string, x, y ir.Expr, span diag.Span) ir.Expr {
	if op == "+" && x.Type().Kind != ir.Pointer {
		x, y = y, x
	}
	t, both := x.Type(), x.Type().Kind == y.Type().Kind
	number := func(e ir.Expr) ir.Expr {
		if e.Type().Kind == ir.Pointer {
			return ir.As(ir.Uint64, e)
		}
		return asInteger(e)
	}
	switch {
	case ir.IsComparison(op):
		return ir.Operate(op, number(x), number(y), span)
	case op == "-" && both && ir.Same(t, y.Type()):
		return ir.Operate("/", ir.Operate("-", number(x), number(y), span), c.stride(t, span), span)
	case (op == "+" || op == "-") && !both && t.Kind == ir.Pointer:
		return ir.As(t, ir.Operate(op, number(x), ir.Operate("*", number(y), c.stride(t, span), span), span))
	}
	c.fail(span, "cast a pointer to uint64 to work on its address", "%s cannot be applied to %s and %s", op, t, y.Type())
	return nil
}

type comptimeKey struct {
	expansion *expansion
	expr      *syntax.Unary
}

// comptime waits, if its operand depends on inferred types, until the rest of the script has settled them.
func (c *checker) comptime(e *syntax.Unary) ir.Expr {
	inferred := c.inferred
	x := c.value(e.X)
	if key := (comptimeKey{c.scope.frame.expansion, e}); c.inferred != inferred && !c.settled[key] {
		c.unsettled = append(c.unsettled, key)
		panic(wait{})
	}
	if !ir.IsConstant(x) {
		c.fail(e.X.Span(), "", "this is not known when the script is compiled")
	}
	return x
}
