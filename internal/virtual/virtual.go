// Package virtual says in BTF that a C++ class has a virtual base, which has no fixed place in it.
package virtual

import (
	"fmt"
	"slices"

	"github.com/cilium/ebpf/btf"
)

const format = "virtual base at -%d"

// Base returns a member of no size. An object finds the base's offset at a distance below the start of its table of methods.
func Base(base btf.Type, distance uint64) btf.Member {
	none := &btf.Array{Index: &btf.Int{Name: "unsigned int", Size: 4}, Type: base}
	return btf.Member{Type: &btf.Typedef{Name: fmt.Sprintf(format, distance), Type: none}}
}

// AsBase is the inverse of Base.
func AsBase(member btf.Member) (base btf.Type, distance uint64, ok bool) {
	typedef, isTypedef := member.Type.(*btf.Typedef)
	if member.Name != "" || !isTypedef {
		return nil, 0, false
	}
	none, isArray := typedef.Type.(*btf.Array)
	if _, err := fmt.Sscanf(typedef.Name, format, &distance); err != nil || !isArray {
		return nil, 0, false
	}
	return none.Type, distance, true
}

// Holding finds the virtual base that has a member, in a class or in its other bases. holder is the offset of the one that names it.
func Holding(class btf.Type, name string) (holder uint32, base btf.Type, distance uint64, found bool) {
	for _, member := range members(class) {
		if base, distance, isBase := AsBase(member); isBase && has(base, name, 0) {
			return 0, base, distance, true
		}
		if member.Name == "" {
			if holder, base, distance, found = Holding(member.Type, name); found {
				return member.Offset.Bytes() + holder, base, distance, true
			}
		}
	}
	return 0, nil, 0, false
}

func has(class btf.Type, name string, depth int) bool {
	const deepest = 64
	return depth < deepest && slices.ContainsFunc(members(class), func(member btf.Member) bool {
		if base, _, isBase := AsBase(member); isBase {
			return has(base, name, depth+1)
		}
		return member.Name == name || member.Name == "" && has(member.Type, name, depth+1)
	})
}

func members(t btf.Type) []btf.Member {
	if class, ok := btf.As[*btf.Struct](t); ok {
		return class.Members
	}
	return nil
}
