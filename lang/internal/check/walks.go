package check

import (
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/lang/internal/ir"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

// A container is one of the kernel's that a for loop can go over. A macro of its name in the library does so.
type container struct {
	usage string
	// heads are the structs that it can start at, and links those that join its entries, if it has any.
	heads, links []string
}

var containers = map[string]container{
	"list":   {"list(head, T, member)", []string{"list_head"}, []string{"list_head"}},
	"hlist":  {"hlist(head, T, member)", []string{"hlist_head", "hlist_nulls_head"}, []string{"hlist_node", "hlist_nulls_node"}},
	"rbtree": {"rbtree(root, T, member)", []string{"rb_root", "rb_root_cached"}, []string{"rb_node"}},
	"xarray": {"xarray(array, T) or xarray(array)", []string{"xarray"}, nil},
}

// walkHeading is what the parentheses of a walk say.
type walkHeading struct {
	head, offset ir.Expr
	entry        *ir.Type
}

// asWalk returns nil unless a loop goes over a container.
func (c *checker) asWalk(s *syntax.For) *syntax.Call {
	if call, isCall := s.From.(*syntax.Call); isCall && s.To == nil && containers[call.Name].heads != nil {
		return call
	}
	return nil
}

func (c *checker) walk(s *syntax.For, call *syntax.Call) ir.Expr {
	var heading *walkHeading
	c.attempt(func() { heading = c.walkHeading(call) })
	block := &ir.Block{Typed: typed(ir.VoidType)}
	outer := c.scope
	c.enter(block)
	entry := c.declare(s.Variable.Value, syntax.SpanOf(s.Variable), s.Body)
	if heading == nil { // the body may assign the very map that the heading waits for
		c.loopBody(call.Span(), func() ir.Expr { return c.expr(s.Body, discarded) })
		c.scope = outer
		return block
	}
	if entry.Type == nil || !ir.Same(entry.Type, heading.entry) {
		entry.Type, c.changed = heading.entry, true
	}
	entry.fixed = true
	block.Vars = append(block.Vars, &entry.Var)

	// The script cannot name these, as they have no $.
	pass := func(name string, value ir.Expr) *syntax.Variable {
		v := &varState{Var: ir.Var{Name: name, Type: value.Type()}, fixed: true}
		c.instance.Vars++
		c.scope.bind(name, v)
		block.Vars, block.Statements = append(block.Vars, &v.Var), append(block.Statements, &ir.Assign{Var: &v.Var, Value: value})
		return &syntax.Variable{Name: name}
	}
	cut := pass("cut", ir.Truth(false))
	args := []syntax.Expr{pass("head", heading.head), pass("offset", heading.offset), &syntax.Variable{Name: s.Variable.Value}, cut, s.Body}
	macros := c.Walks().Declarations
	i := slices.IndexFunc(macros, func(d *syntax.Declaration) bool { return d.Macro.Name.Value == call.Name })
	count := ir.C(ir.VoidType, "counters.h", "kt_count({0})", &ir.Counter{Kind: object.WalkCut, Span: c.at(call.Span())})
	block.Statements = append(block.Statements,
		c.expand(macros[i].Macro, call, args, discarded),
		&ir.If{Typed: typed(ir.VoidType), Condition: c.expr(cut, used), Then: count})
	c.scope = outer
	return block
}

func (c *checker) walkHeading(call *syntax.Call) *walkHeading {
	kind, n := containers[call.Name], len(call.Args)
	if call.Labels != nil || kind.links != nil && n != 3 || kind.links == nil && (n < 1 || n > 2) {
		c.fail(call.Span(), "usage: "+kind.usage, "%s does not take these arguments", call.Name)
	}
	heading := &walkHeading{head: c.walkHead(call.Args[0], kind), offset: ir.Number(ir.Uint64, 0), entry: ir.Uint64}
	if n > 1 {
		t := c.complete(c.typeOfExpression(call.Args[1]), call.Args[1].Span())
		if t.Kind != ir.Struct {
			c.fail(call.Args[1].Span(), "usage: "+kind.usage, "an entry is a struct, not %s", t)
		}
		heading.entry = ir.PointerTo(t)
		if kind.links != nil {
			var link *ir.Type
			link, heading.offset = c.designate(t, c.resolve(call.Args[2]).expr)
			c.requireStruct(link, kind.links, call.Args[2].Span())
		}
	}
	if kind.links == nil {
		heading.entry = &ir.Type{Kind: ir.Tuple, Fields: []*ir.Type{ir.Uint64, heading.entry}}
	}
	return heading
}

// walkHead takes a head in the kernel's memory, or a pointer to one. The entries would not point back to a copy.
func (c *checker) walkHead(e syntax.Expr, kind container) ir.Expr {
	x := pointerIn(c.inPlace(e))
	if x.Type().Kind == ir.Pointer && x.Type().Elem.Kind == ir.Struct {
		x = c.dereference(x, e.Span())
	}
	c.requireStruct(x.Type(), kind.heads, e.Span())
	load, inMemory := ir.Bare(x).(*ir.Load)
	if !inMemory {
		c.fail(e.Span(), "keep its address, with &", "this is a copy of the head")
	}
	return ir.As(ir.Uint64, load.Address)
}

// designate finds a part of an entry that is written as for C's offsetof, such as a.b[1].
func (c *checker) designate(entry *ir.Type, e syntax.Expr) (part *ir.Type, offset ir.Expr) {
	var name string
	switch e := e.(type) {
	case *syntax.Name:
		part, offset, name = entry, ir.Number(ir.Uint64, 0), e.Name
	case *syntax.Member:
		part, offset = c.designate(entry, e.X)
		name = e.Name
	case *syntax.Index:
		part, offset = c.designate(entry, e.X)
		index, known := c.value(e.Index).(*ir.Const)
		if !known || part.Kind != ir.Array || index.T.Kind != ir.Int || index.Bits >= uint64(part.Size) {
			c.fail(e.Index.Span(), "", "expected a constant index within %s", part)
		}
		c.assumeSize(part, e.Span())
		return part.Elem, ir.Add(offset, ir.Number(ir.Uint64, index.Bits*uint64(part.Elem.Sizeof())))
	default:
		c.fail(e.Span(), "", "expected the name of a member of %s", entry)
	}
	_, member, _ := c.findMember(part, name, e.Span())
	return member, ir.Add(offset, c.offsetof(part, []string{name}, e.Span()))
}

func (c *checker) requireStruct(t *ir.Type, names []string, span diag.Span) {
	if t.Kind != ir.Struct || !slices.Contains(names, btf.UnderlyingType(t.C.Type).TypeName()) {
		c.fail(span, "", "expected a struct %s, not %s", strings.Join(names, " or "), t)
	}
}
