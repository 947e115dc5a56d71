package check

import (
	"strings"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/lang/internal/ir"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

func (c *checker) assignment(s *syntax.Simple, owner *syntax.Block) ir.Expr {
	span := s.X.Span().To(s.Value.Span())
	if s.Op != "=" {
		block, _, _ := c.update(s.X, strings.TrimSuffix(s.Op, "="), func() ir.Expr { return c.value(s.Value) }, span)
		return block
	}
	switch target := s.X.(type) {
	case *syntax.Map:
		return c.assignMap(target, s.Value)
	case *syntax.Variable:
		if v := c.scope.find(target.Name); v != nil {
			return c.assignVariable(v, s.Value, span)
		}
		return c.define(target.Name, target.Span(), owner, nil, s.Value)
	case *syntax.Name:
		if target.Name == "_" {
			return &ir.Block{Typed: typed(ir.VoidType), Statements: []ir.Expr{c.value(s.Value)}}
		}
	}
	c.notAssignable(s.X)
	return nil
}

func (c *checker) notAssignable(e syntax.Expr) {
	hint := "tuples, records and what a pointer points at cannot be changed"
	if name, isName := e.(*syntax.Name); isName {
		hint = "a variable is written $" + name.Name + ", and a map @" + name.Name
	}
	c.fail(e.Span(), hint, "only a variable or a map can be assigned")
}

// define declares a variable in the innermost block, with a type or a value or neither.
func (c *checker) define(name string, span diag.Span, owner *syntax.Block, written *syntax.Type, e syntax.Expr) ir.Expr {
	v := c.declare(name, span, owner)
	c.scope.block.Vars = append(c.scope.block.Vars, &v.Var)
	c.undecided = append(c.undecided, v)
	if written != nil {
		c.fixType(v, written)
	}
	if e == nil {
		return nil
	}
	// The variable is not in scope for its own first value, but is for what follows, even if that value is wrong.
	home := c.scope
	delete(home.vars, name)
	defer home.bind(name, v)
	return c.assignVariable(v, e, span.To(e.Span()))
}

func (c *checker) fixType(v *varState, written *syntax.Type) {
	t := c.complete(c.typeOf(written), written.Span())
	switch {
	case !t.IsValue() || t.Kind == ir.Array && t.Size == open:
		c.fail(written.Span(), "", "a variable cannot have this type")
	case t.Size == open:
		c.widen(&v.Type, &ir.Type{Kind: t.Kind, Size: 1})
		return
	case t.Flexible:
		t = ir.Integer(t.Size, t.Signed)
	}
	if v.Type == nil || !ir.Same(v.Type, t) {
		v.Type, c.changed = t, true
	}
	v.fixed = true
}

func (c *checker) assignVariable(v *varState, e syntax.Expr, span diag.Span) ir.Expr {
	v.assigning = true
	defer func() { v.assigning = false }()
	return c.set(v, c.value(e), span)
}

func (c *checker) set(v *varState, value ir.Expr, span diag.Span) ir.Expr {
	c.writes++
	if v.fixed {
		value = c.fit(value, v.Type, v.Name, span)
	} else if value = c.asSymbol(&v.Type, value); !c.widen(&v.Type, value.Type()) {
		c.fail(span, "", "%s holds %s, so it cannot take %s", v.Name, v.Type, value.Type())
	}
	return &ir.Assign{Var: &v.Var, Value: value}
}

// fit converts a value for a variable whose type the script gave.
func (c *checker) fit(value ir.Expr, t *ir.Type, name string, span diag.Span) ir.Expr {
	from := value.Type()
	k, known := value.(*ir.Const)
	switch {
	case t.Kind == ir.Int && from.Kind == ir.Int && known:
		if fitted := ir.Number(t, k.Bits); fitted.Bits != k.Bits || fitted.Negative() != k.Negative() {
			c.fail(span, "cast it to cut it on purpose", "this value does not fit in %s, the type of %s", t, name)
		}
	case t.Kind == ir.Int && from.Kind == ir.Int && from.Size <= t.Size:
		if !ir.Same(ir.JoinIntegers(t, from), t) || !from.Signed && t.Signed && from.Size == t.Size {
			c.warn(span, "%s is %s, and this is %s: some of its values will change", name, t, from)
		}
	case ir.Unify(t, from) == nil || !ir.Same(ir.Unify(t, from), t):
		c.fail(span, "cast it to cut it on purpose", "%s is %s, so it cannot take %s", name, t, from)
	}
	return ir.As(t, value)
}

// update applies an operator to a variable or a map. Evaluating block does it; where block has a
// Result, evaluating one of before and after does it instead.
func (c *checker) update(target syntax.Expr, op string, operand func() ir.Expr, span diag.Span) (block *ir.Block, before, after ir.Expr) {
	switch target := target.(type) {
	case *syntax.Map:
		return c.updateMap(target, op, operand, span)
	case *syntax.Variable:
		v := c.variable(target)
		v.assigning = true
		defer func() { v.assigning = false }()
		block = &ir.Block{Typed: typed(ir.VoidType)}
		before = c.hidden(block, "before", c.read(v, target.Span()))
		value := c.operate(op, before, operand(), span)
		if v.fixed && v.Type.Kind == ir.Int && value.Type().Kind == ir.Int {
			value = ir.As(v.Type, value)
		}
		block.Statements = append(block.Statements, c.set(v, value, span))
		return block, before, &ir.Saved{X: &ir.Get{Var: &v.Var}}
	}
	c.notAssignable(target)
	return nil, nil, nil
}

func (c *checker) step(e *syntax.Step, u use) ir.Expr {
	block, before, after := c.update(e.X, e.Op, func() ir.Expr { return ir.Literal(1) }, e.Span())
	if u == used {
		if target, isMap := e.X.(*syntax.Map); isMap {
			c.mapOf(target).Read = true
		}
		if block.Result = after; e.Postfix {
			block.Result = before
		}
		block.T = block.Result.Type()
	}
	return block
}
