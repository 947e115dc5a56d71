package typetag

import (
	"fmt"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/btf/wire"
)

// What a struct means often lies behind its pointers, however deep out is told to go: a packet's
// header, a string's bytes, the value in an interface. An indirect capture reads one such thing.
// In bound BTF it is a member whose tag has its operations.

// A Role is what an indirect capture is to its struct.
type Role string

// The roles.
const (
	RolePart      Role = "part"      // of a kernel struct's meaning; the label is its name in the row
	RoleText      Role = "text"      // the struct is this string
	RoleItems     Role = "items"     // the struct is this list or, with a label, that member points to it
	RoleVariant   Role = "variant"   // the struct is this value, of the variant that the label names
	RoleName      Role = "name"      // an enum that names the struct's dynamic type
	RoleFilled    Role = "filled"    // the member that the label names leads to this
	RoleBuffer    Role = "buffer"    // one of the buffers that the call has filled through that member or, as a number, the sign of more
	RoleEntries   Role = "entries"   // the directory entries that it has
	RoleEntries64 Role = "entries64" // likewise, in the layout of getdents64
	RoleAbout     Role = "about"     // that member stands for this, which only the brief view says
	RoleElse      Role = "else"      // the struct holds nothing, which the label names
)

// Indirect makes the member that stands for an indirect capture. The last of its operations is OpIndirect.
func Indirect(r Role, label string, target btf.Type, ops ...wire.Op) btf.Member {
	encoded := []string{"-"}
	for _, op := range ops {
		encoded = append(encoded, fmt.Sprintf("%d.%d.%d.%d.%d", op.Code, op.Width, op.Offset, op.Size, op.Other))
	}
	return btf.Member{Name: "@", Type: Apply(target, AsIndirect, string(r), strings.Join(encoded, ","), label)}
}
