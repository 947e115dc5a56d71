package cgen

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/btf/ctypes"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

// stub declares, for CO-RE, only those members of a kernel type that the script
// uses. Its layout means nothing: the loader matches it to the kernel's by name.
type stub struct {
	kind, name string
	member     btf.Member
	members    []*stub
}

// stubFor returns the type and the member to give to KT_MEMBER.
func (u *unit) stubFor(root *ir.Root) string {
	u.include("memory.h")
	i := slices.IndexFunc(u.stubs, func(s *stub) bool { return s.kind == root.Kind && s.name == root.Name })
	if i < 0 {
		i = len(u.stubs)
		u.stubs = append(u.stubs, &stub{kind: root.Kind, name: root.Name, member: btf.Member{Type: root.Type}})
	}
	s := u.stubs[i]
	for _, name := range root.Path {
		s = s.child(name)
	}
	return u.stubs[i].typeName() + ", " + strings.Join(root.Path, ".")
}

func (s *stub) child(name string) *stub {
	for _, child := range s.members {
		if child.name == name {
			return child
		}
	}
	member, _ := ctypes.FindMember(s.member.Type, name) // the checker has found it before
	s.members = append(s.members, &stub{name: name, member: member})
	return s.members[len(s.members)-1]
}

// The loader ignores what follows three underscores.
func (s *stub) typeName() string {
	return strings.TrimPrefix(s.kind+" ", "typedef ") + s.name + "___kt"
}

func (s *stub) declaration() string {
	const relocated = " __attribute__((preserve_access_index))"
	if s.kind == "typedef" {
		return fmt.Sprintf("typedef %s %s%s %s;\n", keyword(s.member.Type), s.body(s.name, ""), relocated, s.typeName())
	}
	return fmt.Sprintf("%s %s%s;\n", s.typeName(), s.body(s.kind+"_"+s.name, ""), relocated)
}

func keyword(t btf.Type) string {
	if _, isUnion := btf.UnderlyingType(t).(*btf.Union); isUnion {
		return "union"
	}
	return "struct"
}

func (s *stub) body(path, indent string) string {
	body := "{\n"
	for _, child := range s.members {
		body += indent + "\t" + child.declarator(path+"__"+child.name, indent+"\t") + ";\n"
	}
	if len(s.members) == 0 {
		return "{ u8 unused; }"
	}
	return body + indent + "}"
}

// declarator needs to agree with the kernel only in the family of the member's type.
func (s *stub) declarator(path, indent string) string {
	name, t := s.name, btf.UnderlyingType(s.member.Type)
	for {
		array, isArray := t.(*btf.Array)
		if !isArray {
			break
		}
		name, t = name+"[1]", btf.UnderlyingType(array.Type)
	}
	if s.member.BitfieldSize > 0 {
		name += fmt.Sprintf(" : %d", s.member.BitfieldSize)
	}
	switch t := t.(type) {
	case *btf.Pointer:
		return "void *" + name
	case *btf.Int:
		if s.member.BitfieldSize == 0 { // so that the C is the same where kernels differ in its width
			return "u8 " + name
		}
		return fmt.Sprintf("u%d %s", 8*min(t.Size, 8), name)
	case *btf.Enum:
		return fmt.Sprintf("enum { kt_%s } %s", path, name)
	case *btf.Float:
		return "double " + name
	}
	return keyword(t) + " " + s.body(path, indent) + " " + name
}
