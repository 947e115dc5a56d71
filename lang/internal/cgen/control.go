package cgen

import (
	"fmt"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

// effect emits e for what it does, and drops its value.
func (g *generator) effect(e ir.Expr) {
	switch e := e.(type) {
	case nil, *ir.Const, *ir.Get:
	case *ir.At:
		g.at(e, func() { g.effect(e.X) })
	case *ir.Block:
		g.enter(e)
		g.effect(e.Result)
	case *ir.Assign:
		g.assign(e)
	case *ir.If:
		g.ifStatement(e)
	case *ir.Loop:
		g.loop(e)
	case *ir.Jump:
		g.jump(e.Keyword)
	case *ir.Emit:
		g.emit(e)
	case *ir.MapSet:
		g.mapSet(e)
	case *ir.MapUpdate:
		g.mapUpdate(e, "")
	case *ir.Convert:
		g.effect(e.X)
	default:
		switch call, isCall := e.(*ir.Call); {
		case isCall && !e.Type().IsValue():
			g.printf("%s;", g.call(call, ""))
		case e.Type().IsScalar():
			g.scalar(e)
		default:
			g.place(e)
		}
	}
}

func (g *generator) at(e *ir.At, write func()) {
	outer := g.origin
	g.origin = g.lines.origin(e.Span)
	g.printf("// %s", g.excerpt(e.Span))
	write()
	g.origin = outer
}

// enter emits a block up to its result.
func (g *generator) enter(block *ir.Block) {
	for _, v := range block.Vars {
		g.declareVar(v)
	}
	g.findWindows(block.Statements)
	outer := g.region
	first := g.position()
	start := first
	for _, statement := range block.Statements {
		g.region = &region{}
		outer.inner = append(outer.inner, g.region)
		end := g.position()
		g.effect(statement)
		if g.loops == end.loops {
			start = g.extend(start)
			continue
		}
		looping := g.cut(end)
		g.outline(g.cut(start), start, end)
		g.out = append(g.out, looping...)
		start = g.position()
	}
	if g.loops > first.loops {
		end := g.position()
		g.outline(g.cut(start), start, end)
	}
	g.region = outer
}

func (g *generator) assign(e *ir.Assign) {
	if e.Var.Type.IsScalar() {
		value := g.scalar(e.Value)
		g.printf("%s = %s;", g.vars[e.Var], bare(value))
		return
	}
	// Through a place of its own, since the value may be made from the variable.
	g.copy(g.vars[e.Var], e.Var.Type, g.place(e.Value), e.Value.Type())
}

func (g *generator) ifStatement(e *ir.If) {
	start := g.position()
	condition := g.scalar(e.Condition)
	atThen := g.position()
	then := g.capture(func() { g.effect(e.Then) })
	atElse := g.position()
	otherwise := g.capture(func() { g.effect(e.Else) })
	end := g.position()
	if !g.source.NestedLoops || end.loops == start.loops {
		g.writeIf(condition, then, otherwise)
		return
	}
	if atThen.line > start.line {
		kept := g.reserve("u64", "condition", 8)
		g.printf("%s = %s;", kept, bare(condition))
		g.outline(g.cut(start), start, atThen)
		condition = kept
	}
	g.branches(condition, func() { g.outline(then, atThen, atElse) }, func() { g.outline(otherwise, atElse, end) })
}

func (g *generator) branches(condition string, then, otherwise func()) {
	g.writeIf(condition, g.capture(then), g.capture(otherwise))
}

func (g *generator) writeIf(condition string, then, otherwise []line) {
	g.printf("if (%s) {", bare(condition))
	g.out = append(g.out, then...)
	if len(otherwise) > 0 {
		g.printf("} else {")
		g.out = append(g.out, otherwise...)
	}
	g.printf("}")
}

// choose emits an If that gives a scalar.
func (g *generator) choose(e *ir.If) string {
	condition := g.scalar(e.Condition)
	var a, b string
	then := g.capture(func() { a = g.scalar(e.Then) })
	otherwise := g.capture(func() { b = g.scalar(e.Else) })
	if len(then)+len(otherwise) == 0 {
		return fmt.Sprintf("(%s ? %s : %s)", condition, a, b)
	}
	result := g.name("t")
	g.printf("u64 %s;", result)
	set := func(value string) []line { return g.capture(func() { g.printf("%s = %s;", result, bare(value)) }) }
	g.writeIf(condition, append(then, set(a)...), append(otherwise, set(b)...))
	return result
}

func (g *generator) jump(keyword string) {
	g.jumps++
	switch {
	case keyword == "continue":
		g.printf("return KT_CONTINUE;")
	case g.loopDepth == 0:
		if g.isLong || g.source.NestedLoops {
			g.printf("%s = 1;", g.returned)
		}
		g.printf("return;")
	default:
		if keyword == "return" {
			g.returns++
			g.printf("%s = 1;", g.returned)
		}
		g.printf("return KT_BREAK;")
	}
}

// callback emits a loop's body as a function, which the verifier checks once whatever the count.
func (g *generator) callback(parameters string, body func()) string {
	name := g.name(g.entry.Name + "_loop")
	indent := g.indent
	g.indent = 0
	g.functions++
	g.loops++
	g.loopDepth++
	lines := g.capture(func() {
		g.printf("void *ctx = loop->ctx;")
		g.printf("struct %s *f = loop->frame;", g.frame)
		body()
		g.printf("return KT_CONTINUE;")
	})
	g.loopDepth--
	g.indent = indent
	g.function(fmt.Sprintf("static long %s(%s, struct kt_loop *loop)", name, parameters), lines)
	return name
}

func (g *generator) loop(e *ir.Loop) {
	g.include("scratch.h")
	returns := g.returns
	if e.Map != nil {
		g.mapLoop(e)
	} else {
		g.countedLoop(e)
	}
	if g.returns > returns {
		g.branches(g.returned, func() { g.jump("return") }, func() {})
	}
}

// loopState points to the one struct kt_loop that all of a program's loops share.
const loopState = "loop"

func (g *generator) countedLoop(e *ir.Loop) {
	count, first := "-1ULL", ""
	if e.Var != nil {
		first = g.reserve("u64", "first", 8)
		g.printf("%s = %s;", first, bare(g.scalar(e.From)))
		end := g.hold(g.scalar(e.To))
		count = g.hold(fmt.Sprintf("%s ? %s - %s : 0", g.compare("<", first, e.From.Type(), end, e.To.Type()), end, first))
		g.declareVar(e.Var)
	}
	body := g.callback("u32 step", func() {
		if e.Var != nil {
			g.printf("%s = %s + step;", g.vars[e.Var], first)
		}
		g.effect(e.Body)
	})
	ran := g.hold(fmt.Sprintf("bpf_loop(%[1]s < KT_MAX_ITERATIONS ? %[1]s : KT_MAX_ITERATIONS, %s, %s, 0)", count, body, loopState))
	g.printf("if (%s == KT_MAX_ITERATIONS && %s > KT_MAX_ITERATIONS)", ran, count)
	g.printf("\tkt_count(%d);", g.counter(object.LoopCut, &e.Span, ""))
}
