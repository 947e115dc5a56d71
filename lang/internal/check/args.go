package check

import (
	"fmt"
	"slices"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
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
	member, exists := signature.Arg(name)
	if reason, unavailable := signature.Unavailable[name]; unavailable {
		c.unfit(span, "", "args.%s cannot be read at %s: %s", name, site.Name, reason)
	}
	if !exists {
		hint := diag.Suggest(name, slices.Values(argumentNames(signature)), 1)
		if hint == "" {
			hint = fmt.Sprintf("it has %v", argumentNames(signature))
		}
		c.unfit(span, hint, "%s has no argument %q", site.Name, name)
	}
	t, traits := c.siteType(member.Type, signature), site.Kind.Traits()
	if traits.Shape == probe.Record {
		return &ir.From{X: c.field(name, t, member.Type, span), Owner: "args", Member: name}
	}
	c.instance.EntryArgs = traits.Returns
	word := func(i int) ir.Expr { return ir.Argument(object.Hole{Kind: object.HoleMember, Name: name, Index: i}) }
	if t.IsScalar() {
		return &ir.From{X: ir.Extend(t, word(0)), Owner: "args", Member: name}
	}
	c.assumeSize(t, span)
	byValue := &ir.MakeWords{Typed: ir.Typed{T: t}}
	for i := range t.Storage() / 8 {
		byValue.Words = append(byValue.Words, word(i))
	}
	return byValue
}

// field reads a tracepoint's field. Whether its bytes are in place or further on is left to the runtime.
func (c *checker) field(name string, t *ir.Type, declared btf.Type, span diag.Span) ir.Expr {
	typedef, _ := declared.(*btf.Typedef)
	dynamic := typedef != nil && (typedef.Name == probe.DataLocTypedef || typedef.Name == probe.RelLocTypedef)
	if t.IsScalar() && !dynamic {
		return ir.Extend(t, ir.C(ir.Uint64, "args_record.h", "KT_FIELD(kt_fields(ctx), {0})", &ir.Hole{Hole: object.Hole{Kind: object.HoleField, Name: name}}))
	}
	hole := &ir.Hole{Hole: object.Hole{Kind: object.HoleFieldData, Name: name}}
	load := &ir.Load{
		Typed: ir.Typed{T: t}, Span: c.at(span),
		Address: ir.C(ir.Uint64, "args.h", "kt_field_data(ctx, KT_HOLE({0}))", hole),
		Length:  ir.C(ir.Uint64, "args.h", "kt_field_size(ctx, KT_HOLE({0}))", hole),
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

// allArguments makes a record of args, for a variable or a map to hold.
func (c *checker) allArguments(span diag.Span) ir.Expr {
	site := c.typedSite(span)
	record := &ir.MakeTuple{Typed: ir.Typed{T: &ir.Type{Kind: ir.Tuple}}}
	for _, name := range argumentNames(c.checkTyped(site, span)) {
		if name != probe.SyscallNumberField {
			value := c.argument(name, span)
			record.Elems = append(record.Elems, value)
			record.T.Fields, record.T.Labels = append(record.T.Fields, value.Type()), append(record.T.Labels, name)
		}
	}
	return record
}
