package check

import (
	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/lang/internal/ir"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

func (c *checker) loopBody(span diag.Span, check func() ir.Expr) ir.Expr {
	if c.loops == MaxLoopDepth {
		c.fail(span, "the kernel allows no more; unroll the innermost", "loops are nested more than %d deep", MaxLoopDepth)
	}
	c.instance.Loops = true
	c.looping++
	c.loops++
	c.instance.NestedLoops = c.instance.NestedLoops || c.loops > 1
	body := check()
	c.loops--
	return body
}

// withInvariants checks a loop, and puts before the outermost one what builtins have asked to have outside.
func (c *checker) withInvariants(check func() ir.Expr) ir.Expr {
	if c.loops > 0 {
		return check()
	}
	var invariants []*ir.Assign
	outer := c.invariants
	c.invariants = &invariants
	loop := check()
	c.invariants = outer
	if len(invariants) == 0 {
		return loop
	}
	block := &ir.Block{Typed: typed(ir.VoidType)}
	for _, invariant := range invariants {
		block.Vars, block.Statements = append(block.Vars, invariant.Var), append(block.Statements, invariant)
	}
	block.Statements = append(block.Statements, loop)
	return block
}

func (k *call) OutsideLoops(e ir.Expr) ir.Expr {
	if k.c.loops == 0 {
		return e
	}
	v := &ir.Var{Name: k.syntax.Name, Type: e.Type()}
	*k.c.invariants = append(*k.c.invariants, &ir.Assign{Var: v, Value: e})
	return &ir.Get{Var: v}
}

func (c *checker) forLoop(s *syntax.For) ir.Expr {
	if call := c.asWalk(s); call != nil {
		return c.walk(s, call)
	}
	span := syntax.SpanOf(s.Keyword)
	loop := &ir.Loop{Span: c.at(span)}
	var t *ir.Type
	// The body may assign the very map or bound that the heading waits for.
	c.attempt(func() {
		if s.To == nil {
			t = c.overMap(loop, s.From)
		} else {
			t = c.overRange(loop, s)
		}
	})
	outer := c.scope
	c.enter(nil)
	v := c.declare(s.Variable.Value, syntax.SpanOf(s.Variable), s.Body)
	if t != nil && (v.Type == nil || !ir.Same(v.Type, t)) {
		v.Type, c.changed = t, true
	}
	v.fixed, loop.Var = v.Type != nil, &v.Var
	loop.Body = c.loopBody(span, func() ir.Expr { return c.expr(s.Body, discarded) })
	c.scope = outer
	return loop
}

func (c *checker) overMap(loop *ir.Loop, e syntax.Expr) *ir.Type {
	given := c.resolve(e)
	written, isMap := given.expr.(*syntax.Map)
	if !isMap || written.Key != nil {
		c.fail(e.Span(), "it also takes the kernel's list(), hlist(), rbtree() and xarray()", "a for loop goes over a whole map, or a range such as 0..10")
	}
	m := within(c, given, func() *mapState { return c.mapOf(written) })
	value := c.reading(m, e.Span())
	if m.keyless != nil {
		c.fail(e.Span(), "", "%s has no keys to go over", m.Name)
	}
	if m.Key == nil {
		span := c.at(e.Span())
		panic(wait{
			assume:  func() bool { return assumeZero(&m.Key) },
			message: func() *diag.Message { return c.message(span, "", "the keys of %s have no known type", m.Name) },
		})
	}
	loop.Map, m.Walked = &m.Map, true
	return &ir.Type{Kind: ir.Tuple, Fields: []*ir.Type{m.Key, value}}
}

func (c *checker) overRange(loop *ir.Loop, s *syntax.For) *ir.Type {
	bound := func(e syntax.Expr) ir.Expr {
		x := c.value(e)
		if x.Type().Kind != ir.Int {
			c.fail(e.Span(), "", "the ends of a range are integers, not %s", x.Type())
		}
		return x
	}
	loop.From, loop.To = bound(s.From), bound(s.To)
	return ir.JoinIntegers(loop.From.Type(), loop.To.Type())
}

func (c *checker) whileLoop(s *syntax.While) ir.Expr {
	span := syntax.SpanOf(s.Keyword)
	return &ir.Loop{Span: c.at(span), Body: c.loopBody(span, func() ir.Expr {
		test := &ir.If{Typed: typed(ir.VoidType), Else: &ir.Jump{Keyword: "break"}}
		c.attempt(func() { test.Condition = c.condition(s.Condition) })
		test.Then = c.expr(s.Body, discarded)
		return test
	})}
}

// repeated runs an action many times over, so that running the program costs little beside it.
func (c *checker) repeated(rounds int64, action *syntax.Block) ir.Expr {
	return c.withInvariants(func() ir.Expr {
		to := ir.Literal(rounds)
		body := c.loopBody(action.Span(), func() ir.Expr { return c.expr(action, discarded) })
		return &ir.Loop{Span: action.Span(), Var: &ir.Var{Name: "round", Type: to.T}, From: ir.Literal(0), To: to, Body: body}
	})
}

// Past maxCopiedNodes an unroll becomes a loop if it can, since clang would take seconds over the copies.
const maxCopiedNodes = 500

func (c *checker) unroll(s *syntax.Unroll) ir.Expr {
	k, known := c.value(s.Count).(*ir.Const)
	if !known || k.T.Kind != ir.Int || k.Bits < 1 || k.Bits > MaxUnroll {
		c.fail(s.Count.Span(), "use a for loop for anything else", "unroll takes a constant from 1 to %d", MaxUnroll)
	}
	nodes, looping := c.nodes, c.looping
	body := c.expr(s.Body, discarded)
	repeated := (c.nodes - nodes) * int(k.Bits-1)
	c.work -= repeated // the body is checked only once
	c.spend(s.Count.Span(), repeated)
	if repeated > maxCopiedNodes && c.looping == looping && c.loops < MaxLoopDepth {
		return &ir.Loop{
			Span: c.at(s.Count.Span()), Var: &ir.Var{Name: "copy", Type: k.T}, From: ir.Literal(0), To: k,
			Body: c.loopBody(s.Count.Span(), func() ir.Expr { return body }),
		}
	}
	block := &ir.Block{Typed: typed(ir.VoidType)}
	for range k.Bits {
		block.Statements = append(block.Statements, body)
	}
	return block
}
