package check

import (
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/ctypes"
	"github.com/ktrace/ktrace/internal/lazy"
	"github.com/ktrace/ktrace/lang/internal/ir"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

// open is the size of a string, buffer or array whose size the script leaves to be worked out.
const open = -1

// char keeps its C type, by which out() knows that a pointer to it is a string.
var char = &ir.Type{Kind: ir.Int, Size: 1, Signed: true, C: &ir.CType{Type: &btf.Int{Name: "char", Size: 1, Encoding: btf.Signed}, Origin: ir.FromScript}}

var sizedInteger = lazy.Regexp(`^(?:(u?)int|(?:__)?([us]))(8|16|32|64)(?:_t)?$`)

// basicType returns a type that needs no definition, or nil.
func basicType(name string) *ir.Type {
	if match := sizedInteger().FindStringSubmatch(name); match != nil {
		bits, _ := strconv.Atoi(match[3]) // the pattern allows only numbers
		return ir.Integer(bits/8, match[1]+match[2] != "u")
	}
	switch name {
	case "void":
		return ir.VoidType
	case "bool":
		return ir.BoolType
	case "char":
		return char
	case "string":
		return ir.StringOf(open)
	case "buffer":
		return &ir.Type{Kind: ir.Buffer, Size: open}
	case "inet":
		return ir.Inet
	}
	size := 4
	for word := range strings.FieldsSeq(name) {
		switch word {
		case "char", "short", "long":
			size = map[string]int{"char": 1, "short": 2, "long": 8}[word]
		case "int", "signed", "unsigned":
		default:
			return nil
		}
	}
	return ir.Integer(size, !strings.Contains(name, "unsigned"))
}

// typeOf resolves a type as the script writes it.
func (c *checker) typeOf(written *syntax.Type) *ir.Type {
	const largest = 1 << 24
	t := c.baseType(written)
	for i, suffix := range written.Suffixes {
		sizesBase := i == 0 && written.Of == nil && (t.Size == open || t == ir.Inet)
		switch {
		case suffix == syntax.Star && t.Size != open:
			t = ir.PointerTo(t)
		case sizesBase && t == ir.Inet:
		case sizesBase && suffix > 0 && suffix <= object.LongestString:
			t = &ir.Type{Kind: t.Kind, Size: suffix}
		case t.Size == open || !t.IsNumber() && t.Kind != ir.Struct && t.Kind != ir.Array || suffix*t.Sizeof() > largest:
			c.fail(written.Span(), "", "this type has no size that can be used")
		case suffix == syntax.OpenLength:
			t = ir.ArrayOf(t, open)
		default:
			t = ir.ArrayOf(t, suffix)
		}
	}
	return t
}

func (c *checker) baseType(written *syntax.Type) *ir.Type {
	if written.Of != nil {
		return c.typeOfExpression(written.Of)
	}
	if written.Tag != "" {
		return c.namedType(written.Tag, written.Name, written.Span())
	}
	if t := basicType(written.Name); t != nil {
		return t
	}
	if given, isParameter := c.scope.frame.exprs[written.Name]; isParameter && c.findType("typedef", written.Name) == nil {
		return within(c, given, func() *ir.Type { return c.typeOfExpression(given.expr) })
	}
	return c.namedType("typedef", written.Name, written.Span())
}

// typeOfExpression gives the type of an expression that is not run. A bare name is a type if there is one of that name.
func (c *checker) typeOfExpression(e syntax.Expr) *ir.Type {
	given := c.resolve(e)
	switch name := given.expr.(type) {
	case *syntax.Name:
		if t := basicType(name.Name); t != nil {
			return t
		}
		// Macros come after types; builtins before, which spares reading the kernel's types.
		if len(c.macros[name.Name]) > 0 || !c.isCallable(name.Name) {
			if t := c.findType("typedef", name.Name); t != nil {
				return t
			}
		}
	case *syntax.TypeQuery:
		if name.Op == "typeof" {
			return within(c, given, func() *ir.Type { return c.typeOf(name.Type) })
		}
	case *syntax.Map:
		// A whole map with keys stands for its keys.
		if m := within(c, given, func() *mapState { return c.mapOf(name) }); name.Key == nil {
			if c.valueType(m, name.Span()); m.Key != nil {
				return m.Key
			}
		}
	}
	if x := c.expr(e, used); x.Type().Kind != ir.Aggregate {
		return c.unpack(x).Type()
	}
	return c.operand(e).Type()
}

func (c *checker) typeQuery(e *syntax.TypeQuery) ir.Expr {
	t := c.complete(c.typeOf(e.Type), e.Span())
	switch e.Op {
	case "offsetof":
		return c.offsetof(t, e.Path, e.Span())
	case "typeof":
		c.fail(e.Span(), "a macro can use it in typeof, sizeof, offsetof and casts", "this is a type, and a value is needed")
	case "typeinfo":
		return typeInfo(t)
	}
	if t.Size == open {
		c.fail(e.Span(), "", "this type has no size")
	}
	c.assumeSize(t, e.Span())
	return ir.Number(ir.Uint64, uint64(t.Sizeof()))
}

func (c *checker) offsetof(t *ir.Type, path []string, span diag.Span) ir.Expr {
	var offset ir.Expr = ir.Number(ir.Uint64, 0)
	for _, name := range path {
		member, memberType, root := c.findMember(t, c.memberName(t, name), span)
		if member.BitfieldSize > 0 {
			c.fail(span, "", "the bitfield %s has no offset in bytes", name)
		}
		var step ir.Expr = ir.Number(ir.Uint64, uint64(member.Offset/8))
		relocated := c.Portable && root != nil && c.isRelocatable(root)
		if relocated {
			step = c.rootOf(&ir.Offset{Member: root}, t, span)
		}
		c.assume(root, object.Assumption{Placed: !relocated, Unread: relocated}, span)
		offset, t = ir.Operate("+", offset, step, c.at(span)), memberType
	}
	return offset
}

// memberName looks through a macro's parameter, unless the type has a member of that very name.
func (c *checker) memberName(t *ir.Type, name string) string {
	given, isName := c.resolve(&syntax.Name{Name: name}).expr.(*syntax.Name)
	if !isName || t.Kind == ir.Struct && slices.ContainsFunc(ctypes.Members(t.C.Type), func(m btf.Member) bool { return m.Name == name }) {
		return name
	}
	return given.Name
}

func typeInfo(t *ir.Type) ir.Expr {
	base, named := map[ir.Kind]string{
		ir.Int: "int", ir.Pointer: "pointer", ir.Array: "array", ir.Struct: "c_struct", ir.String: "string", ir.Buffer: "buffer", ir.Tuple: "tuple",
	}[t.Kind]
	if !named {
		base = t.String()
	}
	if t.Labels != nil {
		base = "record"
	}
	info := &ir.MakeTuple{Elems: []ir.Expr{ir.Number(ir.Uint64, 0), ir.Text(base), ir.Text(t.String())}}
	info.T = &ir.Type{Kind: ir.Tuple, Labels: []string{"btf_id", "base_type", "full_type"}}
	for _, elem := range info.Elems {
		info.T.Fields = append(info.T.Fields, elem.Type())
	}
	return info
}
