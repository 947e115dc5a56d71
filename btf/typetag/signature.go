package typetag

import (
	"github.com/cilium/ebpf/btf"
)

// DataLocTypedef names the typedef that wraps the type of a tracepoint's
// __data_loc field, and RelLocTypedef that of a __rel_loc field. The field
// itself is 4 bytes; the wrapped type is an array of no elements.
const (
	DataLocTypedef = "__data_loc"
	RelLocTypedef  = "__rel_loc"
)

// AtTypedef names the typedef of a pointer that stands for its target: a value that is left in memory.
const AtTypedef = "__at"

// InMemory returns the type of the value that a member stands for, if it is its address.
func InMemory(member btf.Type) (btf.Type, bool) {
	if typedef, ok := member.(*btf.Typedef); ok && typedef.Name == AtTypedef {
		if pointer, ok := typedef.Type.(*btf.Pointer); ok {
			return pointer.Target, true
		}
	}
	return member, false
}
