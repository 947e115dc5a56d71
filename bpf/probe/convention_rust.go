package probe

import (
	"cmp"
	"slices"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/internal/binary/location"
	"github.com/ktrace/ktrace/internal/hidden"
)

// RustResult returns where a struct or an enum is at a return. rustc returns two scalars in two registers, anything else
// of up to a word in one, and what is longer than two in memory. What it does in between depends on its version.
func (a *Arch) RustResult(t btf.Type) location.Location {
	size, _ := btf.Sizeof(t)
	scalars, isFlat := rustScalars(t, 0)
	isFlat = isFlat && len(scalars) <= 2 && (len(scalars) == 2 || len(scalars) == 1 && scalars[0].size == size)
	switch {
	case isFlat && slices.ContainsFunc(scalars, func(s scalar) bool { return s.float }):
		return location.Nowhere(location.InFloat)
	case size > 16 && !isFlat:
		return a.ResultInMemory(t)
	case size <= 8 && !isFlat:
		return location.Of(a.Result).Value(size)
	case !isFlat || slices.ContainsFunc(scalars, func(s scalar) bool { return s.size > 8 }):
		return location.Nowhere("Rust has no stable way to return it")
	}
	// The padding gets the bytes of the scalar before it.
	at := location.Of(a.Result).Value(min(size, 8))
	if len(scalars) == 2 {
		second := scalars[1].offset
		at.Pieces[0].Size = second
		at.Pieces = append(at.Pieces, location.Piece{Offset: second, Size: size - second, Operations: location.Of(a.secondResult)})
	}
	return at
}

// ResultInMemory locates a result that the caller has provided room for. Only x86-64 gives the address back.
func (a *Arch) ResultInMemory(t btf.Type) location.Location {
	size, _ := btf.Sizeof(t)
	if a != AMD64 || size == 0 {
		return location.Nowhere("it is returned in memory that only the caller knows")
	}
	return location.At(location.Of(a.Result), size)
}

// rustScalars lists a type's scalars in order. It is not flat if it has an array or a union, or if its variants disagree.
func rustScalars(t btf.Type, offset int) (scalars []scalar, isFlat bool) {
	size, _ := btf.Sizeof(t)
	switch t := btf.UnderlyingType(t).(type) {
	case *btf.Array, *btf.Union:
		return nil, size == 0
	case *btf.Struct:
		if variants := hidden.Variants(t.Members); len(variants) > 0 {
			return variantScalars(variants, offset)
		}
		for _, member := range t.Members {
			inner, isFlat := rustScalars(member.Type, offset+int(member.Offset.Bytes()))
			if scalars = append(scalars, inner...); !isFlat || len(scalars) > 2 {
				return nil, false
			}
		}
		slices.SortFunc(scalars, func(a, b scalar) int { return cmp.Compare(a.offset, b.offset) })
		return scalars, true
	default:
		if _, isFloat := t.(*btf.Float); size > 0 {
			scalars = []scalar{{offset, size, isFloat}}
		}
		return scalars, true
	}
}

func variantScalars(variants []hidden.Variant, offset int) (scalars []scalar, isFlat bool) {
	// With a default variant the tag lies in a niche of that one's own scalars.
	hasNiche := slices.ContainsFunc(variants, func(v hidden.Variant) bool { return v.Default })
	for _, v := range variants {
		own, isFlat := rustScalars(v.Type, offset)
		if !isFlat || len(own) > 0 && len(scalars) > 0 && !slices.Equal(own, scalars) || !hasNiche && len(own) > 1 {
			return nil, false
		}
		if len(own) > 0 {
			scalars = own
		}
	}
	if !hasNiche {
		scalars = slices.Insert(scalars, 0, scalar{offset: offset + int(variants[0].Offset), size: int(variants[0].Width)})
	}
	return scalars, true
}
