package check

import (
	"errors"
	"reflect"
	"slices"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ctypes"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/btf/utypes"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

func (c *checker) siteType(t btf.Type, signature *probe.Signature) *ir.Type {
	if signature.User {
		return c.fromC(t, ir.FromProgram, nil)
	}
	return c.fromC(t, ir.FromKernel, nil)
}

// fromC converts a C type. root is where a value of it lies in a kernel type, which is all that names an anonymous one.
func (c *checker) fromC(t btf.Type, origin ir.Origin, root *ir.Root) *ir.Type {
	from := &ir.CType{Type: t, Origin: origin, Root: root}
	size, _ := btf.Sizeof(t) // a type that is only declared has none
	switch under := btf.UnderlyingType(t).(type) {
	case *btf.Void, *btf.FuncProto:
		return ir.VoidType
	case *btf.Pointer:
		return &ir.Type{Kind: ir.Pointer, Size: 8, Elem: c.fromC(under.Target, origin, nil), C: from}
	case *btf.Enum:
		return &ir.Type{Kind: ir.Int, Size: size, Signed: under.Signed, C: from}
	case *btf.Array:
		if ctypes.IsChar(under.Type) && under.Nelems > 0 {
			return &ir.Type{Kind: ir.String, Size: int(under.Nelems), C: from}
		}
		return &ir.Type{Kind: ir.Array, Size: int(under.Nelems), Elem: c.fromC(under.Type, origin, nil), C: from}
	case *btf.Int:
		if under.Encoding == btf.Bool {
			return ir.BoolType
		}
		if size <= 8 {
			return &ir.Type{Kind: ir.Int, Size: size, Signed: under.Encoding == btf.Signed || ctypes.IsChar(under), C: from}
		}
	}
	named := nameOf(t)
	kind, name, hollow := ir.Identify(named)
	if hollow && size > 0 {
		if actual, err := c.Finder.Kernel().Type(kind, name); err == nil {
			return c.fromC(actual, ir.FromKernel, nil)
		}
	}
	if name != "" && origin == ir.FromKernel {
		from.Root = &ir.Root{Kind: kind, Name: name, Type: named}
	}
	return &ir.Type{Kind: ir.Struct, Size: size, C: from}
}

// nameOf returns the struct under t or, if that has no name, the typedef nearest to it.
func nameOf(t btf.Type) btf.Type {
	t = btf.QualifiedType(t)
	if typedef, ok := t.(*btf.Typedef); ok {
		if inner := nameOf(typedef.Type); inner.TypeName() != "" {
			return inner
		}
	}
	return t
}

// complete finds the definition of a struct that was only declared where a pointer to it was.
func (c *checker) complete(t *ir.Type, span diag.Span) *ir.Type {
	if t.Kind != ir.Struct {
		return t
	}
	if kind, name, hollow := ir.Identify(nameOf(t.C.Type)); hollow {
		return c.namedType(kind, name, span)
	}
	return t
}

// findType looks in the script, then in the probed program, then in the kernel. It returns nil if none has the type.
func (c *checker) findType(kind, name string) *ir.Type {
	if t := c.Definitions.Type(kind, name); t != nil && !c.scope.frame.inLibrary {
		return c.fromC(t, ir.FromScript, nil)
	}
	if c.instance.Kind.Traits().User && !c.instance.group.open {
		if c.findSites(c.instance.group); len(c.instance.group.sites) > 0 {
			c.needFact(kind + " " + name)
			t, err := c.Finder.Programs().UserType(c.site(), kind, name)
			if err == nil {
				return c.fromC(t, ir.FromProgram, nil)
			}
			if errors.Is(err, utypes.ErrAmbiguous) {
				c.unfit(c.instance.group.patterns[0].span, "define the one that you mean in the script", "%v", err)
			}
		}
	}
	if t, err := c.Finder.Kernel().Type(kind, name); err == nil {
		return c.fromC(t, ir.FromKernel, nil)
	}
	return nil
}

func (c *checker) namedType(kind, name string, span diag.Span) *ir.Type {
	t := c.findType(kind, name)
	if t == nil {
		if err := c.Finder.Kernel().Check(); err != nil {
			c.fail(span, "", "%v", err)
		}
		c.fail(span, diag.Suggest(name, c.Finder.Kernel().Names(kind), 1), "unknown type %s", map[bool]string{true: name, false: kind + " " + name}[kind == "typedef"])
	}
	return t
}

// isRelocatable reports whether CO-RE can find a type again: it knows the kernel proper, and goes by name.
func (c *checker) isRelocatable(root *ir.Root) bool {
	return root.Kind != ktypes.KindVariable && c.Finder.Kernel().InCore(root.Type) && !c.Finder.Kernel().Ambiguous(root.Kind, root.Name)
}

// assume notes a fact about a kernel type for the runtime to check.
func (c *checker) assume(root *ir.Root, a object.Assumption, span diag.Span) {
	if root == nil || c.dead {
		return
	}
	a.Kind, a.Name, a.Path = root.Kind, root.Name, root.Path
	a.Fact = a.Describe(root.Type)
	// Where several types share a name, the runtime could check only the first of them.
	if first, err := c.Finder.Kernel().Type(root.Kind, root.Name); err != nil || a.Describe(first) != a.Fact {
		return
	}
	if !slices.ContainsFunc(c.assumptions, func(other object.Assumption) bool {
		other.Span = diag.Span{}
		return reflect.DeepEqual(other, a)
	}) {
		a.Span = c.at(span)
		c.assumptions = append(c.assumptions, a)
	}
}

// assumeSize notes that the program depends on the size of a kernel struct, or of an array of them.
func (c *checker) assumeSize(t *ir.Type, span diag.Span) {
	switch t.Kind {
	case ir.Array:
		c.assumeSize(t.Elem, span)
	case ir.Struct:
		c.assume(t.C.Root, object.Assumption{Placed: true}, span)
	}
}
