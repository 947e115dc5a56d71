package check

import (
	"slices"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/lang/internal/ir"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

func (c *checker) statements(e *syntax.Block, u use) ir.Expr {
	block := &ir.Block{Typed: typed(ir.VoidType)}
	outer := c.scope
	c.enter(block)
	add := func(check func() (ir.Expr, diag.Span)) {
		c.attempt(func() {
			if x, span := check(); x != nil {
				block.Statements = append(block.Statements, &ir.At{X: x, Span: c.at(span)})
			}
		})
	}
	for _, s := range e.Statements {
		c.hoistAhead(s, e)
		add(func() (ir.Expr, diag.Span) { return c.statement(s, e) })
	}
	if e.Result != nil && u == discarded {
		add(func() (ir.Expr, diag.Span) { return c.discard(e.Result), e.Result.Span() })
	}
	if slices.ContainsFunc(block.Statements, func(s ir.Expr) bool { return s.Type().Kind == ir.Never }) {
		block.T = ir.NeverType
	}
	if e.Result != nil && u == used {
		block.Result = c.expr(e.Result, used)
		if len(e.Statements) == 0 {
			c.scope = outer
			return block.Result
		}
		if block.Result.Type().IsValue() {
			block.Result = c.hold(block.Result, e.Result)
		}
		block.T = block.Result.Type()
	}
	c.scope = outer
	return block
}

// discard checks an expression that stands as a statement.
func (c *checker) discard(e syntax.Expr) ir.Expr {
	x := c.expr(e, discarded)
	if x.Type().Kind == ir.Aggregate {
		c.requireValue(x, e)
	}
	switch e.(type) {
	case *syntax.Binary, *syntax.Variable, *syntax.Int, *syntax.String, *syntax.Map, *syntax.Member, *syntax.Tuple:
		if c.scope.frame.macro == nil {
			c.warn(e.Span(), "nothing uses this value")
		}
	}
	return c.unpack(x)
}

func (c *checker) statement(s *syntax.Statement, owner *syntax.Block) (ir.Expr, diag.Span) {
	switch {
	case s.Let != nil:
		span := syntax.SpanOf(s.Let.Name)
		return c.define(s.Let.Name.Value, span, owner, s.Let.Type, s.Let.Value), span
	case s.For != nil:
		return c.withInvariants(func() ir.Expr { return c.forLoop(s.For) }), syntax.SpanOf(s.For.Keyword).To(s.For.Body.Span())
	case s.While != nil:
		return c.withInvariants(func() ir.Expr { return c.whileLoop(s.While) }), syntax.SpanOf(s.While.Keyword).To(s.While.Body.Span())
	case s.Unroll != nil:
		return c.unroll(s.Unroll), s.Unroll.Count.Span()
	case s.Jump != nil:
		return c.jump(s.Jump), syntax.SpanOf(s.Jump.Keyword)
	case s.Simple.Op != "":
		return c.assignment(s.Simple, owner), s.Simple.X.Span().To(s.Simple.Value.Span())
	}
	return c.discard(s.Simple.X), s.Simple.X.Span()
}

func (c *checker) jump(s *syntax.Jump) ir.Expr {
	keyword, span := s.Keyword.Value, syntax.SpanOf(s.Keyword)
	if keyword != "return" {
		if c.looping++; c.loops == 0 {
			c.fail(span, "", "%s is outside any for or while loop", keyword)
		}
	}
	if c.instance.Kind == probe.Bench && (keyword == "return" || c.loops == 1) {
		c.fail(span, "", "a bench probe runs to its end, so it cannot %s here", keyword)
	}
	jump := &ir.Jump{Keyword: keyword}
	if s.Value == nil {
		return jump
	}
	value := c.value(s.Value)
	if keyword != "return" || !value.Type().IsNumber() {
		c.fail(s.Value.Span(), "", "%s takes no such value", keyword)
	}
	if c.instance.Kind == probe.Test { // which fails unless it returns 0
		value = ir.C(ir.VoidType, "", "kt_exit({0} != 0)", value)
	}
	return &ir.Block{Typed: typed(ir.NeverType), Statements: []ir.Expr{value, jump}}
}

// ruledOut checks code that never runs, so that the maps that it assigns exist for the rest of the script.
func (c *checker) ruledOut(e syntax.Expr) {
	if e == nil {
		return
	}
	dead, program := c.dead, c.instance.Program
	c.dead = true
	c.attempt(func() { c.expr(e, discarded) })
	c.dead, c.instance.Program = dead, program
}

func isComptime(e syntax.Expr) bool {
	unary, ok := e.(*syntax.Unary)
	return ok && unary.Op == "comptime"
}

func (c *checker) ifElse(e *syntax.If, u use) ir.Expr {
	if e.Then == nil {
		return c.orElse(e)
	}
	var condition ir.Expr
	if u == used || isComptime(e.Condition) {
		condition = c.condition(e.Condition)
	} else {
		// The branches may assign what the condition waits for.
		c.attempt(func() { condition = c.condition(e.Condition) })
	}
	branch := func(b syntax.Expr) ir.Expr {
		switch {
		case b == nil:
			return &ir.Block{Typed: typed(ir.VoidType)}
		case u == discarded:
			return c.discard(b)
		}
		return c.expr(b, used)
	}
	if k, known := condition.(*ir.Const); known {
		taken, other := e.Then, e.Else
		if k.Bits == 0 {
			taken, other = other, taken
		}
		result := branch(taken)
		if !isComptime(e.Condition) {
			c.ruledOut(other)
		}
		return result
	}
	x := &ir.If{Typed: typed(ir.VoidType), Condition: condition, Then: branch(e.Then), Else: branch(e.Else)}
	if u == used && x.Then.Type().Kind != ir.Void && x.Else.Type().Kind != ir.Void {
		c.joinBranches(x, e)
	} else if x.Then.Type().Kind == ir.Never && x.Else.Type().Kind == ir.Never {
		x.T = ir.NeverType
	}
	return x
}

// orElse checks a ?: b, which evaluates a once.
func (c *checker) orElse(e *syntax.If) ir.Expr {
	block := &ir.Block{}
	first := c.hidden(block, "first", c.value(e.Condition))
	x := &ir.If{Condition: c.truth(first, e.Condition), Then: first, Else: c.expr(e.Else, used)}
	c.joinBranches(x, e)
	block.T, block.Result = x.T, x
	return block
}

func (c *checker) joinBranches(x *ir.If, e *syntax.If) {
	if x.Then.Type().Kind != ir.Never {
		x.Then = c.hold(c.requireValue(x.Then, e.Then), e.Then)
	}
	if x.Else.Type().Kind != ir.Never {
		x.Else = c.hold(c.requireValue(x.Else, e.Else), e.Else)
	}
	if x.T = ir.Unify(x.Then.Type(), x.Else.Type()); x.T == nil {
		c.fail(e.Span(), "", "one branch gives %s and the other %s", x.Then.Type(), x.Else.Type())
	}
}
