package check

import (
	"slices"
	"strconv"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/ctypes"
	"github.com/ktrace/ktrace/internal/hidden"
	"github.com/ktrace/ktrace/lang/internal/ir"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

func (c *checker) load(t *ir.Type, address ir.Expr, span diag.Span) *ir.Load {
	return &ir.Load{Typed: typed(t), Address: address, Span: c.at(span)}
}

// pointerIn gives an integer that is known to hold a pointer its type.
func pointerIn(x ir.Expr) ir.Expr {
	if pointee := x.Type().Pointee; pointee != nil {
		return ir.As(pointee(), x)
	}
	return x
}

func (c *checker) dereference(x ir.Expr, span diag.Span) ir.Expr {
	t := x.Type()
	switch {
	case t.Kind == ir.Int:
		return c.load(ir.Uint64, x, span)
	case t.Kind != ir.Pointer:
		c.fail(span, "", "* takes a pointer or an address, not %s", t)
	case t.Elem.Kind == ir.Void:
		c.fail(span, "cast it, as in *(uint64 *)pointer", "a void pointer points at no type")
	case t.Elem.Kind == ir.Tuple, t.Elem.Kind == ir.Buffer, t.Elem.Kind == ir.Marked && !t.Elem.IsScalar():
		// Such a pointer came from &, so what it points at has the program's own layout.
		return ir.C(t.Elem, "memory.h", "kt_load_bytes({dst}, "+strconv.Itoa(t.Elem.Storage())+", {0}, {1})", x, ir.Faults(c.at(span)))
	}
	return c.load(c.complete(t.Elem, span), x, span)
}

func (c *checker) addressOf(e *syntax.Unary) ir.Expr {
	x := c.inPlace(e.X)
	pointer := ir.PointerTo(x.Type())
	switch x := ir.Bare(x).(type) {
	case *ir.Load:
		if x.Bits > 0 {
			c.fail(e.Span(), "", "a bitfield has no address")
		}
		return ir.As(pointer, x.Address)
	case *ir.Get, *ir.MapGet:
		if x.Type().Kind == ir.String {
			return ir.As(pointer, ir.Address(x))
		}
		return &ir.AddressOf{Typed: typed(pointer), X: x}
	}
	c.fail(e.Span(), "", "& takes a variable, a map or a member")
	return nil
}

func (c *checker) member(x ir.Expr, name string, span diag.Span) ir.Expr {
	if args, isArgs := x.(*ir.Arguments); isArgs && args.Locals {
		return c.local(name, span)
	} else if isArgs {
		return c.argument(name, span)
	}
	x = pointerIn(x)
	for x.Type().Kind == ir.Pointer && x.Type().Elem.Kind != ir.Void {
		x = c.dereference(x, span)
	}
	switch t := x.Type(); t.Kind {
	case ir.Tuple:
		return c.tupleField(x, name, span)
	case ir.Struct:
		return c.structMember(ir.Address(x), t, name, span)
	default:
		hint := ""
		if t.IsNumber() {
			hint = "cast it, as in ((struct file *)arg0)." + name
		}
		c.fail(span, hint, "%s has no members", t)
		return nil
	}
}

func (c *checker) tupleField(x ir.Expr, name string, span diag.Span) ir.Expr {
	t := x.Type()
	i := slices.Index(t.Labels, name)
	if i < 0 && (name == "base_ty" || name == "full_ty") { // typeinfo's fields have had both spellings
		i = slices.Index(t.Labels, name+"pe")
	}
	if n, err := strconv.Atoi(name); err == nil && t.Labels == nil && n < len(t.Fields) {
		i = n
	}
	if i < 0 {
		c.fail(span, diag.Suggest(name, slices.Values(t.Labels), 1), "%s has no field %s", t, name)
	}
	if tuple, ok := x.(*ir.MakeTuple); ok && ir.IsConstant(tuple) {
		return tuple.Elems[i]
	}
	return &ir.Field{Typed: typed(t.Fields[i]), X: x, Index: i}
}

func memberNames(t btf.Type) []string {
	var names []string
	for _, member := range ctypes.Members(t) {
		if member.Name == "" {
			names = append(names, memberNames(member.Type)...)
		} else {
			names = append(names, member.Name)
		}
	}
	return names
}

// findMember returns a member of a struct, its type, and its place among the kernel's named types if it has one.
func (c *checker) findMember(t *ir.Type, name string, span diag.Span) (btf.Member, *ir.Type, *ir.Root) {
	if t.Kind != ir.Struct {
		c.fail(span, "", "%s has no members", t)
	}
	member, exists := ctypes.FindMember(t.C.Type, name)
	if !exists {
		c.fail(span, diag.Suggest(name, slices.Values(memberNames(t.C.Type)), 1), "%s has no member %q", t, name)
	}
	var root *ir.Root
	if outer := t.C.Root; outer != nil {
		root = &ir.Root{Kind: outer.Kind, Name: outer.Name, Type: outer.Type, Path: append(slices.Clip(outer.Path), name)}
	}
	return member, c.fromC(member.Type, t.C.Origin, root), root
}

func (c *checker) structMember(address ir.Expr, t *ir.Type, name string, span diag.Span) ir.Expr {
	if _, direct := ctypes.FindMember(t.C.Type, name); !direct {
		if holder, base, distance, found := hidden.Holding(t.C.Type, name); found {
			return c.structMember(c.virtualBase(ir.Add(address, ir.Literal(int64(holder))), distance, span), c.fromC(base, t.C.Origin, nil), name, span)
		}
	}
	member, memberType, root := c.findMember(t, name, span)
	load := c.load(memberType, ir.Add(address, ir.Literal(int64(member.Offset/8))), span)
	load.Bits, load.BitOffset = int(member.BitfieldSize), int(member.Offset%8)
	relocated := root != nil && c.isRelocatable(root)
	switch {
	case relocated && load.Bits > 0:
		load.Address, load.Relocated = c.rootOf(address, t, span), root
	case relocated:
		load.Address = ir.Add(c.rootOf(address, t, span), &ir.Offset{Member: root})
	}
	c.assume(root, object.Assumption{Placed: !relocated}, span)
	return &ir.From{X: load, Owner: btf.UnderlyingType(t.C.Type).TypeName(), Member: name}
}

// rootOf returns where the named type starts that a struct is part of, since a relocated offset counts from there.
func (c *checker) rootOf(address ir.Expr, t *ir.Type, span diag.Span) ir.Expr {
	if len(t.C.Root.Path) == 0 {
		return address
	}
	return ir.Add(address, ir.Operate("-", ir.Number(ir.Uint64, 0), &ir.Offset{Member: t.C.Root}, c.at(span)))
}

// virtualBase returns the address of a virtual base, whose offset lies at a distance below the object's table of methods.
func (c *checker) virtualBase(address ir.Expr, distance uint64, span diag.Span) ir.Expr {
	return ir.C(ir.Uint64, "memory.h", "kt_virtual_base({0}, "+strconv.FormatUint(distance, 10)+", {1})", address, ir.Faults(c.at(span)))
}

func (c *checker) index(e *syntax.Index) ir.Expr {
	x, index := pointerIn(c.inPlace(e.X)), asInteger(c.value(e.Index))
	t, span := x.Type(), c.at(e.Span())
	if index.Type().Kind != ir.Int {
		c.fail(e.Index.Span(), "", "an index must be an integer, not %s", index.Type())
	}
	k, known := index.(*ir.Const)
	if bounded := t.Kind == ir.String || t.Kind == ir.Array && t.Size > 0; bounded && known && k.Bits >= uint64(t.Size) {
		c.fail(e.Index.Span(), "", "index %d is outside %s", int64(k.Bits), t)
	} else if bounded && !known {
		index = ir.C(ir.Uint64, "memory.h", "kt_index({0}, "+strconv.Itoa(t.Size)+", {1})", index, &ir.Counter{Kind: object.IndexRange, Span: span})
	}
	switch t.Kind {
	case ir.Tuple:
		if !known {
			c.fail(e.Index.Span(), "", "the index of a tuple must be a constant")
		}
		return c.tupleField(x, strconv.FormatUint(k.Bits, 10), e.Index.Span())
	case ir.String:
		return c.character(x, index, span)
	case ir.Array:
		x = ir.As(ir.PointerTo(t.Elem), ir.Address(x))
		c.assumeSize(t, span)
	case ir.Pointer:
	default:
		c.fail(e.X.Span(), "", "%s cannot be indexed", t)
	}
	return c.dereference(c.pointerArithmetic("+", x, index, span), span)
}

func (c *checker) character(text, index ir.Expr, span diag.Span) ir.Expr {
	if k, known := text.(*ir.Const); known && ir.IsConstant(index) {
		return ir.Number(ir.Int8, uint64((k.Text + "\x00")[index.(*ir.Const).Bits]))
	}
	// A char array in memory may hold bytes after a NUL.
	if load, inMemory := ir.Bare(text).(*ir.Load); inMemory && load.Length == nil {
		return c.load(ir.Int8, ir.Add(load.Address, index), span)
	}
	call := ir.C(ir.Int8, "search.h", "kt_character({0}, "+strconv.Itoa(text.Type().Words())+", {1})", text, index)
	call.Scratch = true
	return call
}
