package check

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/system/machine"
	"github.com/ktrace/ktrace/lang/internal/builtin"
	"github.com/ktrace/ktrace/lang/internal/cdefs"
	"github.com/ktrace/ktrace/lang/internal/ir"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

func (c *checker) name(e *syntax.Name, u use) ir.Expr {
	if given := c.resolve(e); given.expr != e {
		return within(c, given, func() ir.Expr { return c.expr(given.expr, u) })
	}
	if e.Name == "true" || e.Name == "false" {
		return ir.Truth(e.Name == "true")
	}
	if len(c.visibleMacros(e.Name)) == 0 && (!builtin.Exists(e.Name) || c.Definitions.Declares(e.Name)) {
		if value := c.constant(e.Name, e.Span()); value != nil {
			return value
		}
	}
	if c.isCallable(e.Name) {
		return c.call(e, &syntax.Call{Name: e.Name}, u)
	}
	if variable := c.programVariable(e); variable != nil {
		return variable
	}
	if variable := c.kernelVariable(e.Name, e.Span()); variable != nil {
		return variable
	}
	c.unknown(e.Name, e.Span(), "name")
	return nil
}

func (c *checker) isCallable(name string) bool {
	return len(c.visibleMacros(name)) > 0 || builtin.Lookup(name) != nil
}

func (c *checker) unknown(name string, span diag.Span, what string) {
	if hint, is := builtin.Unsupported(name); is {
		c.fail(span, hint, "%s is not supported", name)
	}
	known := slices.AppendSeq(slices.Collect(builtin.Names), maps.Keys(c.macros))
	hint := diag.Suggest(name, slices.Values(known), 1)
	switch {
	case c.scope.find("$"+name) != nil:
		hint = fmt.Sprintf(`did you mean "$%s"?`, name)
	case c.maps["@"+name] != nil:
		hint = fmt.Sprintf(`did you mean "@%s"?`, name)
	case hint == "" && name == strings.ToUpper(name):
		hint = diag.Suggest(name, c.Finder.Kernel().Names("enumerator"), 1)
	}
	c.fail(span, hint, "unknown %s %q", what, name)
}

// constant finds an enumerator or one of C's constants, or returns nil.
func (c *checker) constant(name string, span diag.Span) ir.Expr {
	if enum, value, ok := c.Definitions.Enumerator(name); ok {
		return ir.Number(c.fromC(enum, ir.FromScript, nil), value)
	}
	if value, ok := cdefs.Constant(name); ok {
		return ir.Literal(value)
	}
	// Scripts have always had these as constants, and one kind of CPU has one value for each.
	if name == "PAGE_SIZE" || strings.HasPrefix(name, "O_") {
		if value := c.machineConstant(name, c.Foreign, span); value != nil {
			return value
		}
	}
	if enum, value, ok := c.Finder.Kernel().Enumerator(name); ok {
		return c.enumerator(name, enum, value, span)
	}
	// The copies of the kernel's headers for user space have an HZ of their own.
	if value := c.machineConstant(name, c.Portable, span); value != nil && !c.Definitions.HasOwnMacro(name) {
		return value
	}
	if e := c.Definitions.Macro(name, c.at(span)); e != nil {
		if c.Foreign && !c.Definitions.HasOwnMacro(name) {
			c.fail(span, "#define it in the script", "%s comes from this machine's headers, and may be another number on the other CPU", name)
		}
		return c.value(e)
	}
	return nil
}

func (c *checker) machineConstant(name string, atLoad bool, span diag.Span) ir.Expr {
	value, known := machine.Constant(name, c.Finder.Kernel())
	switch {
	case !known:
		return nil
	case atLoad:
		return &ir.Bound{Typed: typed(ir.Int64), Binding: object.Binding{Kind: object.BindMacro, Name: name, Type: object.Int, Span: c.at(span)}}
	}
	return ir.Literal(value)
}

func (c *checker) enumerator(name string, enum *btf.Enum, value uint64, span diag.Span) ir.Expr {
	t := c.fromC(enum, ir.FromKernel, nil)
	if !c.Portable {
		return ir.Number(t, value)
	}
	binding := object.Binding{Kind: object.BindEnumerator, Name: name, Type: object.Int, Span: c.at(span)}
	return ir.As(t, &ir.Bound{Typed: ir.Typed{T: ir.Int64}, Binding: binding})
}

func (c *checker) boundParameter(e *syntax.Parameter, t *ir.Type, as object.ValueType) ir.Expr {
	name := strconv.Itoa(e.Number)
	if e.Number == 0 {
		name = "#"
	}
	return &ir.Bound{Typed: ir.Typed{T: t}, Binding: object.Binding{Kind: object.BindParameter, Name: name, Type: as, Span: e.Span()}}
}

// parameter gives $1 as a number if it is one, else as a string.
func (c *checker) parameter(e *syntax.Parameter) ir.Expr {
	switch {
	case c.Portable:
		return c.boundParameter(e, ir.Int64, object.Int)
	case e.Number == 0:
		return ir.Literal(int64(len(c.Parameters)))
	case e.Number > len(c.Parameters):
		return ir.Literal(0)
	}
	text := c.Parameters[e.Number-1]
	digits, negative := strings.CutPrefix(text, "-")
	value, err := syntax.IntValue(digits)
	if err != nil || negative && value > 1<<63 {
		return ir.Text(text)
	}
	if negative {
		return ir.Literal(-int64(value))
	}
	return ir.Number(ir.LiteralType(value, false), value)
}

// parameterText gives $1 or $1 + n as a string, or returns nil for any other expression.
func (c *checker) parameterText(e syntax.Expr) ir.Expr {
	e, skip := c.resolve(e).expr, uint64(0)
	if sum, ok := e.(*syntax.Binary); ok && sum.Op == "+" {
		if n, isInt := sum.Y.(*syntax.Int); isInt {
			e, skip = sum.X, n.Value
		}
	}
	parameter, ok := e.(*syntax.Parameter)
	if !ok || parameter.Number == 0 {
		return nil
	}
	if c.Portable {
		whole := c.boundParameter(parameter, ir.StringOf(c.config.MaxStrlen), object.String)
		if skip > 0 {
			c.fail(e.Span(), "", "a part of a parameter cannot be taken in a script that is built ahead of time")
		}
		return whole
	}
	text := ""
	if parameter.Number <= len(c.Parameters) {
		text = c.Parameters[parameter.Number-1]
	}
	if skip > uint64(len(text)) {
		c.fail(e.Span(), "", "$%d has only %d characters", parameter.Number, len(text))
	}
	return ir.Text(text[skip:])
}
