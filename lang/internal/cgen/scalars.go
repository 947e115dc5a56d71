package cgen

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

// hold evaluates a C expression now, and names its value.
func (g *generator) hold(expr string) string {
	name := g.name("t")
	g.printf("u64 %s = %s;", name, bare(expr))
	return name
}

// scalar emits what e needs, and returns a C expression of type u64 that has no effects.
func (g *generator) scalar(e ir.Expr) string {
	if e.Type().Kind == ir.Never {
		g.effect(e)
		return "0ULL"
	}
	switch e := e.(type) {
	case *ir.Const:
		return number(e.Bits)
	case *ir.Get:
		return g.vars[e.Var]
	case *ir.Saved:
		return g.hold(g.scalar(e.X))
	case *ir.From:
		return g.scalar(e.X)
	case *ir.At:
		var value string
		g.at(e, func() { value = g.scalar(e.X) })
		return value
	case *ir.Block:
		g.enter(e)
		return g.scalar(e.Result)
	case *ir.If:
		return g.choose(e)
	case *ir.Convert:
		return narrow(g.scalar(e.X), e.X.Type(), e.T)
	case *ir.Unary:
		return narrow("(u64)("+e.Op+g.scalar(e.X)+")", ir.Uint64, e.T)
	case *ir.Binary:
		return g.binary(e)
	case *ir.Field:
		return word(g.place(e))
	case *ir.Call:
		return g.hold(narrow(g.call(e, ""), ir.Uint64, e.T))
	case *ir.Bound:
		return g.binding(e)
	case *ir.Load:
		return g.hold(g.load(e))
	case *ir.Offset:
		return fmt.Sprintf("KT_MEMBER(%s, KT_BYTE_OFFSET)", g.stubFor(e.Member))
	case *ir.AddressOf:
		return g.addressOf(e.X)
	}
	return g.mapScalar(e)
}

func word(place string) string { return "KT_WORD(" + place + ")" }

// narrow converts a scalar, if from has values that to lacks.
func narrow(value string, from, to *ir.Type) string {
	switch {
	case to.Kind == ir.Bool && from.Kind != ir.Bool:
		return "(u64)!!" + value
	case to.Kind != ir.Int || to.Size == 8, from.Kind == ir.Bool, from.Signed == to.Signed && from.Size <= to.Size:
		return value
	}
	return fmt.Sprintf("(u64)(%s)%s", integerName(to), value)
}

func sign(value string, t *ir.Type) string {
	if t.Signed {
		return "kt_sign(" + bare(value) + ")"
	}
	return "0"
}

func (g *generator) binary(e *ir.Binary) string {
	xType, yType := e.X.Type(), e.Y.Type()
	if !xType.IsScalar() {
		return g.hold(g.equal(g.place(e.X), xType, g.place(e.Y), yType, sameValue))
	}
	x, y := g.scalar(e.X), g.scalar(e.Y)
	switch e.Op {
	case "<", "<=", ">", ">=", "==", "!=":
		return "(u64)" + g.compare(e.Op, x, xType, y, yType)
	case "/", "%":
		return g.divide(e, g.hold(x), y)
	case "<<":
		return fmt.Sprintf("(%s << (%s & 63))", x, y)
	case ">>":
		if xType.Signed {
			return fmt.Sprintf("(u64)((s64)%s >> (%s & 63))", x, y)
		}
		return fmt.Sprintf("(%s >> (%s & 63))", x, y)
	}
	return fmt.Sprintf("(%s %s %s)", x, e.Op, y)
}

func mayBeNegative(t *ir.Type) bool { return t.Signed && !t.Flexible }

func (g *generator) compare(op, x string, xType *ir.Type, y string, yType *ir.Type) string {
	mayBeHuge := func(t *ir.Type) bool { return !t.Signed && t.Size == 8 }
	switch {
	case op == "==" || op == "!=" || !mayBeNegative(xType) && !mayBeNegative(yType):
		return fmt.Sprintf("(%s %s %s)", x, op, y)
	case !mayBeHuge(xType) && !mayBeHuge(yType):
		return fmt.Sprintf("((s64)%s %s (s64)%s)", x, op, y)
	}
	g.include("integers.h")
	x, y = g.hold(x), g.hold(y)
	if op == ">" || op == "<=" {
		x, xType, y, yType = y, yType, x, xType
	}
	negation := map[bool]string{true: "!"}[strings.HasSuffix(op, "=")]
	return fmt.Sprintf("%skt_below(%s, %s, %s, %s)", negation, x, sign(x, xType), y, sign(y, yType))
}

func (g *generator) divide(e *ir.Binary, x, y string) string {
	g.include("integers.h")
	_, constant := e.Y.(*ir.Const)
	if !constant {
		y = g.hold(y)
	}
	function := map[string]string{"/": "kt_quotient", "%": "kt_remainder"}[e.Op]
	result := fmt.Sprintf("%s(%s, %s, %s, %s)", function, x, sign(x, e.X.Type()), y, sign(y, e.Y.Type()))
	if constant {
		return result
	}
	return g.hold(fmt.Sprintf("%s ? %s : kt_by_zero(%d)", y, result, g.counter(object.DivisionByZero, &e.Span, "")))
}

func (g *generator) load(e *ir.Load) string {
	g.include("memory.h")
	address, faults := g.scalar(e.Address), g.counter(object.ReadFault, &e.Span, "")
	switch {
	case e.Relocated != nil:
		return fmt.Sprintf("KT_LOAD_BITFIELD(%s, %s, %d, %d)", bare(address), g.stubFor(e.Relocated), bit(e.T.Signed), faults)
	case e.BitOffset+e.Bits > 64:
		return fmt.Sprintf("kt_load_wide_bits(%s, %d, %d, %d, %d)", bare(address), e.BitOffset, e.Bits, bit(e.T.Signed), faults)
	case e.Bits > 0:
		end := e.BitOffset + e.Bits
		return fmt.Sprintf("kt_bits(kt_load(%s, %d, %d), %d, %d, %d)", bare(address), (end+7)/8, faults, 64-end, 64-e.Bits, bit(e.T.Signed))
	}
	return narrow(fmt.Sprintf("kt_load(%s, %d, %d)", bare(address), e.T.Size, faults), ir.Integer(e.T.Size, false), e.T)
}

func bit(on bool) int {
	if on {
		return 1
	}
	return 0
}

func (g *generator) addressOf(x ir.Expr) string {
	g.include("args.h")
	if get, isVar := x.(*ir.Get); isVar {
		return g.hold("kt_address_of(&" + g.vars[get.Var] + ")")
	}
	if hasPlace(x) {
		return g.hold("kt_address_of(&" + g.place(x) + ")")
	}
	// The address may be used after this statement has given its room to the next.
	statement := g.region
	g.region = g.whole
	kept := g.temporary(x.Type(), "kept")
	g.region = statement
	g.store(kept, x.Type(), x)
	return g.hold("kt_address_of(&" + kept + ")")
}

// hasPlace reports whether x is a variable, a part of one, or a constant in memory.
func hasPlace(x ir.Expr) bool {
	switch x := ir.Bare(x).(type) {
	case *ir.Field:
		return hasPlace(x.X)
	case *ir.Get, *ir.Const, *ir.Bound, *ir.Lookup:
		return !x.Type().IsScalar()
	}
	return false
}

// call returns a Call's code with its placeholders filled in. dst is the place of a result that is no scalar.
func (g *generator) call(e *ir.Call, dst string) string {
	g.include(e.Header)
	g.needsScratch = g.needsScratch || e.Scratch
	replacements := []string{"{entry}", g.entryArgs, "{values}", g.values, "{dst}", pointer(dst, e.T)}
	for i, arg := range e.Args {
		replacements = append(replacements, "{"+strconv.Itoa(i)+"}", g.operand(arg))
	}
	return strings.NewReplacer(replacements...).Replace(g.stamped(e))
}

func (g *generator) operand(e ir.Expr) string {
	switch e := e.(type) {
	case *ir.Relocation:
		return strconv.Itoa(g.relocation(e.Relocation))
	case *ir.Counter:
		return strconv.Itoa(g.counter(e.Kind, &e.Span, e.Subject))
	case *ir.Work:
		return "&" + g.work(e.C)
	case *ir.Names:
		return "&" + g.nameTable(e)
	}
	if e.Type().IsScalar() {
		return g.scalar(e)
	}
	return pointer(g.place(e), e.Type())
}

func pointer(place string, t *ir.Type) string {
	if t.IsBlob() {
		return "KT_BLOB(" + place + ")"
	}
	return "&" + place
}
