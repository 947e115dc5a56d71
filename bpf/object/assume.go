package object

import (
	"fmt"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/btf/ctypes"
)

func class(t btf.Type) string {
	switch t := btf.UnderlyingType(t).(type) {
	case *btf.Pointer:
		return "a pointer"
	case *btf.Enum:
		return integerShape(t.Size, t.Signed)
	}
	return Shape(t)
}

// Shape describes a type as far as compiled code depends on it: two types with
// one shape are read by the same instructions and mean the same.
func Shape(t btf.Type) string {
	switch t := btf.UnderlyingType(t).(type) {
	case nil:
		return absent
	case *btf.Void:
		return "void"
	case *btf.Int:
		if t.Encoding == btf.Bool {
			return "bool"
		}
		if ctypes.IsChar(t) {
			return "char"
		}
		return integerShape(t.Size, t.Encoding == btf.Signed)
	case *btf.Enum:
		return fmt.Sprintf("enum %s of %d bytes", t.Name, t.Size)
	case *btf.Pointer:
		return Shape(t.Target) + " *"
	case *btf.Array:
		if ctypes.IsChar(t.Type) {
			return "a string"
		}
		return fmt.Sprintf("%s[%d]", Shape(t.Type), t.Nelems)
	case *btf.Struct:
		return "struct " + t.Name
	case *btf.Union:
		return "union " + t.Name
	case *btf.Fwd:
		return t.Kind.String() + " " + t.Name
	case *btf.Float:
		return fmt.Sprintf("float%d", t.Size*8)
	default:
		return "a function"
	}
}

func integerShape(size uint32, signed bool) string {
	if signed {
		return fmt.Sprintf("int%d", size*8)
	}
	return fmt.Sprintf("uint%d", size*8)
}

// Assumption is a fact about a kernel type that the programs were compiled on.
// CO-RE moves a member's offset, but says nothing when its type has changed.
type Assumption struct {
	Span diag.Span `json:"span"`
	// Kind and Name give the type, and Path a member of it, or of its members.
	Kind string   `json:"kind"`
	Name string   `json:"name"`
	Path []string `json:"path,omitempty"`
	// Placed is set where the code is not relocated, so that offset and size matter too.
	Placed bool `json:"placed,omitempty"`
	// Unread is set where only the offset is taken, so that neither an integer's width nor an array's length matters.
	Unread bool `json:"unread,omitempty"`
	// Fact is what Describe gave when the programs were compiled.
	Fact string `json:"fact"`
}

// Types finds a kernel's types by kind and name.
type Types interface {
	Type(kind, name string) (btf.Type, error)
}

// Describe states the assumption's subject as it is in root.
func (a *Assumption) Describe(root btf.Type) string {
	member := btf.Member{Type: root}
	for _, name := range a.Path {
		inner, ok := ctypes.FindMember(member.Type, name)
		if !ok {
			return absent
		}
		inner.Offset += member.Offset
		member = inner
	}
	if _, isInteger := btf.UnderlyingType(member.Type).(*btf.Int); isInteger && a.Unread && member.BitfieldSize == 0 {
		return "an integer"
	}
	if array, isArray := btf.UnderlyingType(member.Type).(*btf.Array); isArray && a.Unread {
		return "an array of " + Shape(array.Type)
	}
	fact := Shape(member.Type)
	size, _ := btf.Sizeof(member.Type) // an unsized type has size 0 on both sides
	if member.BitfieldSize > 0 {
		fact += fmt.Sprintf(" of %d bits", member.BitfieldSize)
	} else if _, isArray := btf.UnderlyingType(member.Type).(*btf.Array); isArray || a.Placed {
		fact += fmt.Sprintf(" of %d bytes", size)
	}
	if a.Placed && len(a.Path) > 0 {
		fact += fmt.Sprintf(" at bit %d", member.Offset)
	}
	return fact
}

// Check says how a kernel differs from the assumption, if it does.
func (a *Assumption) Check(kernel Types) error {
	subject := a.Kind + " " + a.Name
	found := absent
	if root, err := kernel.Type(a.Kind, a.Name); err == nil {
		found = a.Describe(root)
	}
	if found == a.Fact {
		return nil
	}
	for _, name := range a.Path {
		subject += "." + name
	}
	return fmt.Errorf("%s is %s in this kernel, and the script was compiled for %s", subject, found, a.Fact)
}
