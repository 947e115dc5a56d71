package check

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/lang/internal/builtin"
	"github.com/ktrace/ktrace/lang/internal/ir"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

// call checks a call of a macro or a builtin. site is the call, or the bare name that stands for it.
func (c *checker) call(site syntax.Expr, e *syntax.Call, u use) ir.Expr {
	own, b := c.visibleMacros(e.Name), builtin.Lookup(e.Name)
	macro := c.overload(own, e.Args)
	if macro == nil && b != nil && b.Lower == nil {
		macro = c.overload(c.libraryMacros(e.Name), e.Args)
		own = append(own, c.libraryMacros(e.Name)...)
	}
	if e.Labels != nil && (macro != nil || b != nil && !b.Labels) {
		c.fail(site.Span(), "", "the arguments of %s take no names", e.Name)
	}
	switch {
	case macro != nil:
		return c.expand(macro, site, e.Args, u)
	case b != nil && b.Lower != nil:
		return b.Lower(c.builtinCall(b, site, e, u))
	case len(own) > 0:
		c.noOverload(site.Span(), e.Name, own)
	}
	c.unknown(e.Name, site.Span(), "function")
	return nil
}

func (c *checker) builtinCall(b *builtin.Builtin, site syntax.Expr, e *syntax.Call, u use) *call {
	span := site.Span()
	if len(e.Args) < b.MinArgs || len(e.Args) > b.MaxArgs {
		c.fail(span, "usage: "+strings.Join(b.Signatures, "\n       "), "%s takes %s, not %d", e.Name, argumentCount(b), len(e.Args))
	}
	if kind := c.instance.Kind; b.Where != nil && !b.Where.Allows(kind.Traits()) {
		hint := "it works in " + b.Where.Name
		if b.Name == "retval" && kind == probe.Tracepoint {
			hint = "the result of a system call is args.ret, on its sys_exit_ tracepoint"
		}
		c.fail(span, hint, "%s cannot be used in %s probes", e.Name, kind)
	}
	if b.Unsafe && !c.dead {
		if !c.Unsafe {
			c.fail(span, "run ktrace with --unsafe to allow it", "%s can change the system, so it is refused", e.Name)
		}
		c.unsafe = append(c.unsafe, e.Name)
	}
	return &call{c: c, syntax: e, span: c.at(span), use: u}
}

func argumentCount(b *builtin.Builtin) string {
	switch {
	case b.MaxArgs == 0:
		return "no arguments"
	case b.MinArgs == 1 && b.MaxArgs == 1:
		return "1 argument"
	case b.MinArgs == b.MaxArgs:
		return fmt.Sprintf("%d arguments", b.MaxArgs)
	}
	return fmt.Sprintf("%d to %d arguments", b.MinArgs, b.MaxArgs)
}

// call gives a builtin what it asks for; see builtin.Call.
type call struct {
	c      *checker
	syntax *syntax.Call
	span   diag.Span
	use    use
}

func (k *call) Span() diag.Span        { return k.span }
func (k *call) Len() int               { return len(k.syntax.Args) }
func (k *call) Discarded() bool        { return k.use == discarded }
func (k *call) Arg(i int) ir.Expr      { return k.c.value(k.syntax.Args[i]) }
func (k *call) InPlace(i int) ir.Expr  { return k.c.inPlace(k.syntax.Args[i]) }
func (k *call) Program() *ir.Program   { return &k.c.instance.Program }
func (k *call) Site() *probe.Site      { return k.c.site() }
func (k *call) NameSize() int          { return k.c.nameSize }
func (k *call) Config() *object.Config { return &k.c.config }
func (k *call) Finder() *find.Finder   { return k.c.Finder }

func (k *call) Number() int {
	n, _ := strconv.Atoi(strings.TrimLeft(k.syntax.Name, "abcdefghijklmnopqrstuvwxyz")) // too many digits give the greatest int
	return n
}

func (k *call) given(i int) closure { return k.c.resolve(k.syntax.Args[i]) }

func (k *call) ForRecord(i int, whole bool) ir.Expr {
	if k.IsMap(i) && k.given(i).expr.(*syntax.Map).Key == nil {
		m, _ := k.Map(i)
		return &ir.MapGeneration{Map: m}
	}
	given := k.given(i)
	if b := builtin.Lookup(k.Word(i)); whole && b != nil && b.Whole != nil && k.c.macros[b.Name] == nil {
		return b.Whole(k.c.builtinCall(b, given.expr, &syntax.Call{Name: b.Name}, used))
	}
	return k.c.operand(k.syntax.Args[i])
}

func (k *call) Word(i int) string {
	if name, ok := k.given(i).expr.(*syntax.Name); ok {
		return name.Name
	}
	return ""
}

func (k *call) Label(i int) string {
	if labels := k.syntax.Labels; labels != nil && labels[i] != "" {
		return labels[i]
	}
	return k.c.sourceText(k.given(i).expr)
}

// sourceText returns an expression as it is written, on one line.
func (c *checker) sourceText(e syntax.Expr) string {
	span := c.at(e.Span())
	return strings.Join(strings.Fields(c.Sources[span.Source].Text[span.Start:span.End]), " ")
}

func (k *call) Parameter(i int) (ir.Expr, bool) {
	text := k.c.parameterText(k.syntax.Args[i])
	return text, text != nil
}

func (k *call) IsMap(i int) bool {
	_, isMap := k.given(i).expr.(*syntax.Map)
	return isMap
}

func (k *call) Map(i int) (m *ir.Map, key ir.Expr) {
	given := k.given(i)
	e, isMap := given.expr.(*syntax.Map)
	if !isMap {
		k.Fail(i, "", "expected a map")
	}
	key = within(k.c, given, func() ir.Expr {
		state := k.c.mapOf(e)
		m = &state.Map
		k.c.valueType(state, e.Span())
		if e.Key == nil {
			return nil
		}
		return k.c.key(state, e.Key, e.Span())
	})
	return m, key
}

func (k *call) Key(m *ir.Map, i int) ir.Expr {
	if i == k.Len() {
		return k.c.key(k.c.maps[m.Name], nil, k.span)
	}
	return k.c.key(k.c.maps[m.Name], k.syntax.Args[i], k.span)
}

func (k *call) spanOf(i int) diag.Span {
	if i == builtin.Whole {
		return k.span
	}
	return k.given(i).expr.Span()
}

func (k *call) Fail(i int, hint, format string, args ...any) {
	k.c.fail(k.spanOf(i), hint, format, args...)
}

func (k *call) Unfit(hint, format string, args ...any) { k.c.unfit(k.span, hint, format, args...) }

func (k *call) Signature(need string) *probe.Signature { return k.c.signature(need) }

func (k *call) Early(name string, e ir.Expr) ir.Expr {
	program := k.Program()
	i := slices.IndexFunc(program.Early, func(early *ir.Assign) bool { return early.Var.Name == name })
	if i < 0 {
		i = len(program.Early)
		program.Early = append(program.Early, &ir.Assign{Var: &ir.Var{Name: name, Type: e.Type()}, Value: e})
	}
	return &ir.Get{Var: program.Early[i].Var}
}

func (k *call) DeclareOption(option object.Option) {
	i := slices.IndexFunc(k.c.options, func(other object.Option) bool { return other.Name == option.Name })
	if i < 0 {
		k.c.options = append(k.c.options, option)
		return
	}
	first := &k.c.options[i]
	if first.Type != option.Type || first.Default != option.Default {
		k.Fail(builtin.Whole, "put the call in a macro", "the option %q has another default elsewhere: %s", option.Name, first.Default)
	}
	first.Help = max(first.Help, option.Help)
}

func (k *call) KernelType(kind, name string) *ir.Type {
	t, err := k.c.Finder.Kernel().Type(kind, name)
	if err != nil {
		k.Fail(builtin.Whole, "", "%v", err)
	}
	return k.c.fromC(t, ir.FromKernel, nil)
}

func (k *call) TypeOf(t btf.Type, signature *probe.Signature) *ir.Type {
	return k.c.siteType(t, signature)
}

func (k *call) Results() ir.Expr { return k.c.results(k.span) }

func (k *call) NeedFact(key string) { k.c.needFact(key) }

func (k *call) AsText(e ir.Expr) ir.Expr { return k.c.asText(e, true, k.span) }
