// Package hidden says in BTF what only DWARF can: that a struct has a virtual base, variants or an
// element type. Each such fact is a member without name or size, whose typedef's name states it.
package hidden

import (
	"fmt"
	"strings"

	"github.com/cilium/ebpf/btf"
)

const prefix = "hidden "

func member(fact string, t btf.Type) btf.Member {
	none := &btf.Array{Index: &btf.Int{Name: "unsigned int", Size: 4}, Type: t}
	return btf.Member{Type: &btf.Typedef{Name: prefix + fact, Type: none}}
}

func parse(m btf.Member) (fact string, t btf.Type) {
	if typedef, ok := m.Type.(*btf.Typedef); ok && m.Name == "" {
		none, isArray := typedef.Type.(*btf.Array)
		if fact, found := strings.CutPrefix(typedef.Name, prefix); found && isArray {
			return fact, none.Type
		}
	}
	return "", nil
}

// Is reports whether a member is one of these.
func Is(m btf.Member) bool {
	_, t := parse(m)
	return t != nil
}

// Base states a virtual base. An object finds its offset at a distance below the start of its table of methods.
func Base(base btf.Type, distance uint64) btf.Member {
	return member(fmt.Sprint("base ", distance), base)
}

// AsBase is the inverse of Base.
func AsBase(m btf.Member) (base btf.Type, distance uint64, ok bool) {
	fact, base := parse(m)
	_, err := fmt.Sscanf(fact, "base %d", &distance)
	return base, distance, err == nil
}

// target undoes the pointer by which a struct can lead to itself.
func target(t btf.Type) btf.Type {
	if pointer, ok := t.(*btf.Pointer); ok {
		return pointer.Target
	}
	return &btf.Void{}
}

// Element states a type that a container has no member of, such as that of its elements.
func Element(t btf.Type) btf.Member { return member("element", &btf.Pointer{Target: t}) }

// Elements returns what Element has stated among some members, in order.
func Elements(members []btf.Member) (types []btf.Type) {
	for _, m := range members {
		if fact, t := parse(m); fact == "element" {
			types = append(types, target(t))
		}
	}
	return types
}

// Variant is one of the things that a Rust enum or a Go interface can hold.
type Variant struct {
	Name string
	// Type is void if it is not known.
	Type btf.Type
	// An enum holds it if its Width bytes at Offset are Tag or, for the one that is Default, are no other's.
	// An interface has no Width, and Tag is the hash of the type.
	Offset, Width uint32
	Tag           uint64
	Default       bool
}

// Member states the variant.
func (v Variant) Member() btf.Member {
	return member(fmt.Sprintf("variant %d %d %d %t %q", v.Offset, v.Width, v.Tag, v.Default, v.Name), &btf.Pointer{Target: v.Type})
}

// Variants returns those that are stated among some members.
func Variants(members []btf.Member) (variants []Variant) {
	for _, m := range members {
		if fact, t := parse(m); t != nil {
			v := Variant{Type: target(t)}
			if _, err := fmt.Sscanf(fact, "variant %d %d %d %t %q", &v.Offset, &v.Width, &v.Tag, &v.Default, &v.Name); err == nil {
				variants = append(variants, v)
			}
		}
	}
	return variants
}
