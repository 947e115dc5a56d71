package cgen

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/internal/named"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

// detail says how much of a C type's meaning a declaration keeps.
type detail bool

const (
	// plain is enough for variables, maps and printf: a pointer is an address, and a typedef is its number.
	plain detail = false
	// full is for out(), which follows pointers and names flags.
	full detail = true
)

func integerName(t *ir.Type) string {
	if t.Signed {
		return "s" + strconv.Itoa(8*t.Size)
	}
	return "u" + strconv.Itoa(8*t.Size)
}

// typedef declares the typedef that carries a marker. In shape, %s is its name.
func (u *unit) typedef(tag typetag.Tag, shape string) string {
	name := tag.String()
	return u.declare(name, func() (string, string) { return name, "typedef " + strings.Replace(shape, "%s", name, 1) + ";\n" })
}

// ctype returns the name of the C type that holds t. Its BTF is what user space decodes by.
func (u *unit) ctype(t *ir.Type, d detail) string {
	u.include("values.h")
	switch t.Kind {
	case ir.Bool:
		return "bool"
	case ir.Int:
		if t.Enum() == nil && (t.C == nil || d == plain) {
			return integerName(t)
		}
		return u.foreignType(typetag.Type, t, integerName(t)+" %s")
	case ir.Pointer:
		if d == plain {
			t = ir.PointerTo(ir.VoidType)
		}
		return u.foreignType(typetag.Type, t, "u64 %s")
	case ir.String:
		return u.blobType(t, blobTag(t), "char text[%d]", 8)
	case ir.Buffer:
		return u.blobType(t, blobTag(t), "u8 bytes[%d]", 8)
	case ir.Tuple:
		return u.tupleType(t, d)
	case ir.Marked:
		return u.markedType(t)
	case ir.Array:
		if t.Elem.Kind == ir.Int && t.Elem.Enum() == nil {
			name := fmt.Sprintf("%s_array_%d", integerName(t.Elem), t.Size)
			return u.declare(name, func() (string, string) {
				return name, fmt.Sprintf("typedef %s %s[%d];\n", integerName(t.Elem), name, t.Size)
			})
		}
	}
	return u.foreignType(typetag.Type, t, fmt.Sprintf("u8 %%s[%d]", max(t.Sizeof(), 1)))
}

func (u *unit) foreignType(mark typetag.Kind, t *ir.Type, shape string) string {
	return u.typedef(typetag.Tag{Kind: mark, Number: u.foreign.number(t, u.script.Kernel)}, shape)
}

func blobTag(t *ir.Type) typetag.Tag {
	mark := map[ir.Kind]typetag.Kind{ir.String: typetag.String, ir.Buffer: typetag.Buffer, ir.Marked: t.Mark}[t.Kind]
	return typetag.Tag{Kind: mark, Mode: t.Mode, Number: t.Size}
}

func (u *unit) blobType(t *ir.Type, tag typetag.Tag, content string, perWord int) string {
	return u.typedef(tag, "struct {\n\tu32 length, mark;\n\t"+fmt.Sprintf(content, perWord*t.Words())+" KT_ALIGNED;\n} %s")
}

func (u *unit) markedType(t *ir.Type) string {
	tag := typetag.Tag{Kind: t.Mark, Mode: t.Mode}
	switch {
	case t.IsBlob():
		return u.blobType(t, blobTag(t), "u64 words[%d]", 1)
	case t.Mark == typetag.At:
		return u.foreignType(t.Mark, t.Elem, "u64 %s")
	case t.Mark == typetag.Inet:
		return u.typedef(tag, "struct {\n\tu64 family;\n\tu8 address[16];\n} %s")
	case !t.IsScalar():
		return u.typedef(tag, fmt.Sprintf("u8 %%s[%d]", t.Size))
	case t.Mark.HasText():
		tag.Number = u.text(t.Text)
	}
	if kind, _ := named.KindOf(t.Mark); kind.OfContainers {
		u.manifest.Containers = true
	}
	return u.typedef(tag, "u64 %s")
}

func fieldName(t *ir.Type, i int) string {
	if t.Labels != nil {
		return "f_" + t.Labels[i]
	}
	return "_" + strconv.Itoa(i)
}

func (u *unit) tupleType(t *ir.Type, d detail) string {
	members := ""
	for i, field := range t.Fields {
		members += fmt.Sprintf("\t%s %s KT_ALIGNED;\n", u.ctype(field, d), fieldName(t, i))
	}
	if members == "" {
		members = "\tu64 pad;\n"
	}
	return u.declare(members, func() (string, string) {
		tag := typetag.Tag{Kind: typetag.Tuple, Number: u.serial("tuple")}
		if t.Labels != nil {
			tag.Kind = typetag.Fields
		}
		return tag.String(), fmt.Sprintf("typedef struct {\n%s} %s;\n", members, tag)
	})
}
