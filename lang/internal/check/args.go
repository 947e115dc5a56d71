package check

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

func (c *checker) typedSite(span diag.Span) *probe.Site {
	site := c.site()
	if site == nil {
		c.fail(span, "use out(args), or arg0 and so on", "the types of args are not known, since this block's probes are named at load")
	}
	return site
}

func argumentNames(signature *probe.Signature) []string {
	var names []string
	for _, member := range signature.Args.Members {
		names = append(names, member.Name)
	}
	return names
}

// checkTyped fails if the site's arguments have no known types.
func (c *checker) checkTyped(site *probe.Site, span diag.Span) *probe.Signature {
	signature, err := site.Signature()
	if err != nil {
		c.unfit(span, "arg0 and so on give the raw values", "the arguments of %s are not known: %v", site.Name, err)
	}
	if signature == nil || signature.Args == nil {
		c.unfit(span, "", "%s has no args", site.Name)
	}
	return signature
}

// argument reads args.name.
func (c *checker) argument(name string, span diag.Span) ir.Expr {
	site := c.typedSite(span)
	c.signature(name)
	signature := c.checkTyped(site, span)
	member := c.valueNamed(signature, "argument", "args."+name, span)
	if site.Kind.Traits().Shape == probe.Record {
		return &ir.From{X: c.field(name, c.siteType(member.Type, signature), member.Type, span), Owner: "args", Member: name}
	}
	c.instance.EntryArgs, c.instance.Arguments = site.Kind.Traits().Returns, true
	return c.assemble(member, signature, "args", span, func(i int) ir.Expr {
		return ir.Argument(object.Relocation{Kind: object.RelocationMember, Name: name, Index: i})
	})
}

// valueNamed finds an argument, a local variable or a result, by the script's spelling.
func (c *checker) valueNamed(values *probe.Signature, sort, spelling string, span diag.Span) btf.Member {
	_, name, _ := strings.Cut(spelling, ".")
	member, exists := values.Arg(name)
	if reason, unavailable := values.Unavailable[name]; unavailable {
		c.unfit(span, "", "%s cannot be read at %s: %s", spelling, c.site().Name, reason)
	}
	if !exists {
		hint := diag.Suggest(name, slices.Values(argumentNames(values)), 1)
		if hint == "" {
			hint = fmt.Sprintf("it has %v", argumentNames(values))
		}
		c.unfit(span, hint, "%s has no %s %q", c.site().Name, sort, name)
	}
	return member
}

// assemble makes a value from its words.
func (c *checker) assemble(member btf.Member, signature *probe.Signature, owner string, span diag.Span, word func(int) ir.Expr) ir.Expr {
	declared, inMemory := typetag.InMemory(member.Type)
	switch t := c.siteType(declared, signature); {
	case inMemory:
		return &ir.From{X: c.load(t, word(0), span), Owner: owner, Member: member.Name}
	case t.IsScalar():
		return &ir.From{X: ir.Extend(t, word(0)), Owner: owner, Member: member.Name}
	default:
		if t.Kind == ir.String { // which a length would have to precede
			t = ir.ArrayOf(ir.Int8, t.Size)
		}
		c.assumeSize(t, span)
		byValue := &ir.MakeWords{Typed: ir.Typed{T: t}}
		for i := range t.Storage() / 8 {
			byValue.Words = append(byValue.Words, word(i))
		}
		return byValue
	}
}

// gathered reads one of the values that the site's steps gather.
func (c *checker) gathered(member btf.Member, values *probe.Signature, owner string, span diag.Span) ir.Expr {
	c.instance.Values = true
	return c.assemble(member, values, owner, span, func(i int) ir.Expr {
		return ir.C(ir.Uint64, "locate.h", "kt_value({values}, KT_RELOC({0}))", &ir.Relocation{Relocation: object.Relocation{Kind: object.RelocationValue, Name: member.Name, Index: i}})
	})
}

func (c *checker) locals(span diag.Span) *probe.Signature {
	site := c.typedSite(span)
	locals := c.checkTyped(site, span).Locals
	if locals == nil {
		form := map[bool]string{true: "uprobe:program@file:line", false: "kprobe@file:line"}[site.Kind.Traits().User]
		c.unfit(span, "probe a line, as in "+form, "%s is where its function starts, so it has no locals yet", site.Name)
	}
	return locals
}

// local reads locals.name.
func (c *checker) local(name string, span diag.Span) ir.Expr {
	c.typedSite(span)
	c.signature(object.NeedLocal + name)
	locals := c.locals(span)
	return c.gathered(c.valueNamed(locals, "local variable", object.NeedLocal+name, span), locals, "", span)
}

// results reads a signature's Results: one as itself, and several as a tuple, in which one that cannot be read is empty.
func (c *checker) results(span diag.Span) ir.Expr {
	results := c.signature(object.NeedReturn).Results
	count := len(results.Args.Members) + len(results.Unavailable)
	if count == 1 {
		return c.gathered(c.valueNamed(results, "result", "retval.0", span), results, "retval", span)
	}
	tuple := &ir.MakeTuple{Typed: ir.Typed{T: &ir.Type{Kind: ir.Tuple}}}
	for i := range count {
		var value ir.Expr = ir.Text("<unavailable>")
		if member, available := results.Arg(strconv.Itoa(i)); available {
			value = c.gathered(member, results, "", span)
		}
		tuple.Elems, tuple.T.Fields = append(tuple.Elems, value), append(tuple.T.Fields, value.Type())
	}
	return tuple
}

// field reads a tracepoint's field. Whether its bytes are in place or further on is left to the runtime.
func (c *checker) field(name string, t *ir.Type, declared btf.Type, span diag.Span) ir.Expr {
	typedef, _ := declared.(*btf.Typedef)
	dynamic := typedef != nil && (typedef.Name == typetag.DataLocTypedef || typedef.Name == typetag.RelLocTypedef)
	if t.IsScalar() && !dynamic {
		code := "KT_FIELD(kt_arguments(ctx), {0})"
		if name == "ret" || name == probe.SyscallNumberField {
			code = "KT_FIELD(kt_fields(ctx), {0})"
		}
		return ir.Extend(t, ir.C(ir.Uint64, "args_record.h", code, &ir.Relocation{Relocation: object.Relocation{Kind: object.RelocationField, Name: name}}))
	}
	relocation := &ir.Relocation{Relocation: object.Relocation{Kind: object.RelocationFieldData, Name: name}}
	load := &ir.Load{
		Typed: ir.Typed{T: t}, Span: c.at(span),
		Address: ir.C(ir.Uint64, "args.h", "kt_field_data(ctx, KT_RELOC({0}))", relocation),
		Length:  ir.C(ir.Uint64, "args.h", "kt_field_size(ctx, KT_RELOC({0}))", relocation),
	}
	switch {
	case object.Shape(declared) != object.Shape(&btf.Array{Type: &btf.Int{Name: "char", Size: 1}}):
		c.assumeSize(t, span)
	case t.Kind == ir.String && !c.Portable:
		load.T = ir.StringOf(t.Size + 1)
	default:
		// In another kernel a fixed array may have become a dynamic one.
		load.T = ir.StringOf(max(c.config.MaxStrlen, t.Size+1))
	}
	return load
}

// allArguments makes a record of args or locals, for a variable or a map to hold.
func (c *checker) allArguments(args *ir.Arguments) ir.Expr {
	values, read := c.checkTyped(c.typedSite(args.Span), args.Span), c.argument
	if args.Locals {
		values, read = c.locals(args.Span), c.local
	}
	record := &ir.MakeTuple{Typed: ir.Typed{T: &ir.Type{Kind: ir.Tuple}}}
	for _, name := range argumentNames(values) {
		if name != probe.SyscallNumberField {
			value := read(name, args.Span)
			record.Elems = append(record.Elems, value)
			record.T.Fields, record.T.Labels = append(record.T.Fields, value.Type()), append(record.T.Labels, name)
		}
	}
	return record
}
