// Package ctypes answers simple questions about C types in BTF.
package ctypes

import (
	"github.com/cilium/ebpf/btf"
)

// IsChar reports whether t is C's plain char, which is signed in some kernels and not in others.
func IsChar(t btf.Type) bool {
	integer, ok := btf.UnderlyingType(t).(*btf.Int)
	return ok && integer.Size == 1 && integer.Name == "char"
}

// Members returns the members of a struct or union, and nil for any other type.
func Members(t btf.Type) []btf.Member {
	switch t := btf.UnderlyingType(t).(type) {
	case *btf.Struct:
		return t.Members
	case *btf.Union:
		return t.Members
	}
	return nil
}

// FindMember looks for a member of t, also inside its anonymous members. The offset counts from the start of t.
func FindMember(t btf.Type, name string) (btf.Member, bool) {
	for _, member := range Members(t) {
		if member.Name == name {
			return member, true
		}
		if member.Name != "" {
			continue
		}
		if inner, ok := FindMember(member.Type, name); ok {
			inner.Offset += member.Offset
			return inner, true
		}
	}
	return btf.Member{}, false
}

// IsBigEndian reports whether a typedef of the kernel is that of an integer in the order of the network.
func IsBigEndian(typedef string) bool {
	return typedef == "__be16" || typedef == "__be32" || typedef == "__be64" || typedef == "__sum16"
}

func Flatten(members []btf.Member, offset btf.Bits) (flat []btf.Member) {
	for _, member := range members {
		member.Offset += offset
		switch t := btf.UnderlyingType(member.Type).(type) {
		case *btf.Union:
			if member.Name == "" {
				flat = append(flat, Flatten(t.Members[:min(len(t.Members), 1)], member.Offset)...)
				continue
			}
		case *btf.Struct:
			if member.Name == "" {
				flat = append(flat, Flatten(t.Members, member.Offset)...)
				continue
			}
		}
		if member.Name != "" && member.Name != "@" {
			flat = append(flat, member)
		}
	}
	return flat
}
