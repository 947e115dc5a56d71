package ktypes

import (
	"fmt"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/btf/typetag"
)

// CName spells a type as C does, as in "const struct path *".
func CName(t btf.Type) string { return Declare(t, "") }

// Declare spells the declaration of name with type t, as in "char comm[16]".
func Declare(t btf.Type, name string) string { return declare(t, name, CName) }

// declare wraps declarator in t from the inside out. anonymous spells a struct or union without a name.
func declare(t btf.Type, declarator string, anonymous func(btf.Type) string) string {
	var base string
	switch t := t.(type) {
	case nil, *btf.Void:
		base = "void"
	case *btf.Pointer:
		switch btf.QualifiedType(t.Target).(type) {
		case *btf.Array, *btf.FuncProto:
			return declare(t.Target, "(*"+declarator+")", anonymous)
		}
		return declare(t.Target, "*"+declarator, anonymous)
	case *btf.Array:
		return declare(t.Type, declarator+strings.Replace(fmt.Sprintf("[%d]", t.Nelems), "[0]", "[]", 1), anonymous)
	case *btf.FuncProto:
		return declare(t.Return, declarator+"("+parameters(t)+")", anonymous)
	case *btf.Const:
		return qualify("const", t.Type, declarator, anonymous)
	case *btf.Volatile:
		return qualify("volatile", t.Type, declarator, anonymous)
	case *btf.Restrict:
		return declare(t.Type, declarator, anonymous)
	case *btf.TypeTag:
		return declare(t.Type, declarator, anonymous)
	case *btf.Typedef:
		if t.Name == typetag.DataLocTypedef || t.Name == typetag.RelLocTypedef {
			return t.Name + " " + declare(t.Type, declarator, anonymous)
		}
		base = t.Name
	case *btf.Fwd:
		base = t.Kind.String() + " " + t.Name
	case *btf.Struct, *btf.Union, *btf.Enum:
		if base = keyword(t) + " " + t.TypeName(); t.TypeName() == "" {
			base += "{...}"
			if declarator != "" {
				base = anonymous(t)
			}
		}
	default:
		base = t.TypeName()
	}
	if declarator == "" || declarator[0] == '[' {
		return base + declarator
	}
	return base + " " + declarator
}

func qualify(qualifier string, t btf.Type, declarator string, anonymous func(btf.Type) string) string {
	if _, isPointer := t.(*btf.Pointer); isPointer {
		return declare(t, strings.TrimSpace(qualifier+" "+declarator), anonymous)
	}
	return qualifier + " " + strings.TrimPrefix(declare(t, declarator, anonymous), qualifier+" ")
}

func parameters(proto *btf.FuncProto) string {
	if len(proto.Params) == 0 {
		return "void"
	}
	names := make([]string, len(proto.Params))
	for i, param := range proto.Params {
		if names[i] = CName(param.Type); names[i] == "void" {
			names[i] = "..."
		}
	}
	return strings.Join(names, ", ")
}

func keyword(t btf.Type) string {
	switch t.(type) {
	case *btf.Struct:
		return "struct"
	case *btf.Union:
		return "union"
	}
	return "enum"
}

// Define spells the definition of a struct, union, enum or typedef, one member a line.
func Define(t btf.Type) string {
	if typedef, ok := t.(*btf.Typedef); ok {
		return "typedef " + declare(typedef.Type, typedef.Name, body) + ";"
	}
	return body(t) + ";"
}

func body(t btf.Type) string {
	var lines []string
	var members []btf.Member
	switch t := t.(type) {
	case *btf.Struct:
		members = t.Members
	case *btf.Union:
		members = t.Members
	case *btf.Enum:
		for _, constant := range t.Values {
			if t.Signed {
				lines = append(lines, fmt.Sprintf("%s = %d,", constant.Name, int64(constant.Value)))
			} else {
				lines = append(lines, fmt.Sprintf("%s = %d,", constant.Name, constant.Value))
			}
		}
	}
	for _, member := range members {
		// The space stands for a missing name, so that an anonymous member is spelled out too.
		line := strings.TrimSpace(declare(member.Type, member.Name+" ", body))
		line = strings.NewReplacer(" [", "[", " )", ")").Replace(line)
		if member.BitfieldSize > 0 {
			line += fmt.Sprintf(": %d", member.BitfieldSize)
		}
		lines = append(lines, line+";")
	}
	text := strings.Join(append([]string{strings.TrimSpace(keyword(t)+" "+t.TypeName()) + " {"}, lines...), "\n")
	return strings.ReplaceAll(text, "\n", "\n\t") + "\n}"
}
