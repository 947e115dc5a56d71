package hidden

import (
	"slices"

	"github.com/cilium/ebpf/btf"
)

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
