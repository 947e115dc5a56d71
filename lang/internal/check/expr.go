package check

import (
	"fmt"
	"slices"

	"github.com/ktrace/ktrace/lang/internal/ir"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

// use says whether anything reads an expression's value.
type use bool

const (
	discarded use = false
	used      use = true
)

func typed(t *ir.Type) ir.Typed { return ir.Typed{T: t} }

// expr checks any expression, whatever its type.
func (c *checker) expr(e syntax.Expr, u use) ir.Expr {
	c.spend(e.Span(), 1)
	switch e := e.(type) {
	case *syntax.Int:
		return ir.Number(ir.LiteralType(e.Value, false), e.Value)
	case *syntax.String:
		return c.text(e)
	case *syntax.Name:
		return c.name(e, u)
	case *syntax.Variable:
		return c.read(c.variable(e), e.Span())
	case *syntax.Parameter:
		return c.parameter(e)
	case *syntax.Map:
		m := c.mapOf(e)
		return c.mapGet(m, c.key(m, e.Key, e.Span()), e.Span())
	case *syntax.Call:
		return c.call(e, e, u)
	case *syntax.Tuple:
		return c.tuple(e)
	case *syntax.Unary:
		return c.unary(e)
	case *syntax.Step:
		return c.step(e, u)
	case *syntax.Binary:
		return c.binary(e)
	case *syntax.Member:
		return c.member(c.operand(e.X), e.Name, e.NameSpan)
	case *syntax.Index:
		return c.index(e)
	case *syntax.Cast:
		return c.cast(e)
	case *syntax.If:
		return c.ifElse(e, u)
	case *syntax.Block:
		return c.statements(e, u)
	case *syntax.TypeQuery:
		return c.typeQuery(e)
	}
	panic(fmt.Sprintf("check: unknown expression %T", e))
}

// operand checks an expression that must have a value, which may be args or still be in memory.
func (c *checker) operand(e syntax.Expr) ir.Expr { return c.requireValue(c.expr(e, used), e) }

func (c *checker) requireValue(x ir.Expr, e syntax.Expr) ir.Expr {
	switch t := x.Type(); {
	case t.Kind == ir.Aggregate:
		c.fail(e.Span(), "as in @name = "+t.String(), "%s can only be assigned to a map", t)
	case !t.IsValue():
		c.fail(e.Span(), "", "this has no value")
	}
	return x
}

// inPlace is operand, with args made into a record.
func (c *checker) inPlace(e syntax.Expr) ir.Expr { return c.unpack(c.operand(e)) }

func (c *checker) unpack(x ir.Expr) ir.Expr {
	if args, ok := x.(*ir.Arguments); ok {
		return c.allArguments(args)
	}
	return x
}

// value checks an expression whose value the program will hold.
func (c *checker) value(e syntax.Expr) ir.Expr { return c.hold(c.operand(e), e) }

// hold prepares x to be copied: a copy of a kernel struct has the size that it has in this kernel.
func (c *checker) hold(x ir.Expr, e syntax.Expr) ir.Expr {
	x = c.unpack(x)
	if _, isLoad := ir.Bare(x).(*ir.Load); isLoad && !x.Type().IsScalar() {
		c.assumeSize(x.Type(), e.Span())
	}
	return x
}

func (c *checker) text(e *syntax.String) ir.Expr {
	const longest = 32 << 10
	if len(e.Value) > longest {
		c.fail(e.Span(), "", "a string has at most %d bytes", longest)
	}
	return ir.Text(e.Value)
}

// condition checks an expression that is tested for truth.
func (c *checker) condition(e syntax.Expr) ir.Expr { return c.truth(c.value(e), e) }

func (c *checker) truth(x ir.Expr, e syntax.Expr) ir.Expr {
	if x.Type().Kind == ir.String {
		if k, known := x.(*ir.Const); known {
			return ir.Truth(k.CString() != "")
		}
		x = ir.C(ir.Uint32, "", "{0}->length", x)
	}
	if !x.Type().IsNumber() {
		c.fail(e.Span(), "", "a condition must be a bool, an integer or a pointer, not %s", x.Type())
	}
	if x.Type().Kind == ir.Bool {
		return x
	}
	return ir.As(ir.BoolType, x)
}

func (c *checker) tuple(e *syntax.Tuple) ir.Expr {
	const maxFields = 1000
	tuple := &ir.MakeTuple{Typed: typed(&ir.Type{Kind: ir.Tuple, Labels: e.Labels})}
	for i, elem := range e.Elems {
		switch {
		case e.Labels == nil:
		case e.Labels[i] == "":
			c.fail(elem.Span(), "", "every field of a record needs a name")
		case slices.Contains(e.Labels[:i], e.Labels[i]):
			c.fail(elem.Span(), "", "this record has two fields named %s", e.Labels[i])
		}
		x := c.value(elem)
		tuple.Elems, tuple.T.Fields = append(tuple.Elems, x), append(tuple.T.Fields, x.Type())
	}
	// Tuples of tuples double with each step, long before they reach the limit on nodes.
	if countFields(tuple.T) > maxFields {
		c.fail(e.Span(), "", "a tuple has at most %d fields, with those of the tuples in it", maxFields)
	}
	return tuple
}

func countFields(t *ir.Type) int {
	n := len(t.Fields)
	for _, field := range t.Fields {
		n += countFields(field)
	}
	return n
}
