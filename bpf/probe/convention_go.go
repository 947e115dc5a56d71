package probe

import (
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/internal/binary/location"
)

// LocateGo gives a Go function's parameters their locations at its entry, and its results theirs at its return instructions.
func (a *Arch) LocateGo(params, results []location.Variable, useRegisters bool) {
	stack := 8 - a.ReturnAddressSize // on arm64 the caller keeps a word for its own return address
	for _, list := range [][]location.Variable{params, results} {
		var free goRegisters
		if useRegisters {
			free = goRegisters{integers: a.GoArguments, floats: a.goFloats}
		}
		for i := range list {
			v, left := &list[i], free
			size, _ := btf.Sizeof(v.Type)
			if v.Location = (location.Location{}); size > 0 && left.assign(v.Type, 0, &v.Location) {
				free = left
				continue
			}
			stack = roundUp(stack, goAlignment(v.Type))
			v.Location, stack = a.onStack(stack, size), stack+size
		}
		stack = roundUp(stack, 8)
	}
}

// goAlignment counts the type of an empty array too.
func goAlignment(t btf.Type) int {
	alignment := 1
	switch t := btf.UnderlyingType(t).(type) {
	case *btf.Array:
		alignment = goAlignment(t.Type)
	case *btf.Struct:
		for _, member := range t.Members {
			alignment = max(alignment, goAlignment(member.Type))
		}
	default:
		size, _ := btf.Sizeof(t)
		alignment = max(alignment, min(size, 8))
	}
	return alignment
}

// goRegisters is those that are still free.
type goRegisters struct {
	integers []string
	floats   int
}

// assign reports whether a value, which lies at an offset in an argument, finds room.
func (r *goRegisters) assign(t btf.Type, offset int, at *location.Location) bool {
	switch t := btf.UnderlyingType(t).(type) {
	case *btf.Struct:
		for _, member := range t.Members {
			if !r.assign(member.Type, offset+int(member.Offset.Bytes()), at) {
				return false
			}
		}
		return true
	case *btf.Array:
		if part, isFloat := t.Type.(*btf.Float); isFloat && strings.HasPrefix(part.Name, "complex") {
			first := r.assign(part, offset, at)
			return first && r.assign(part, offset, at)
		}
		return t.Nelems == 0 || t.Nelems == 1 && r.assign(t.Type, offset, at)
	case *btf.Float:
		r.floats--
		at.Lacking = location.InFloat
		return r.floats >= 0
	}
	if len(r.integers) == 0 {
		return false
	}
	size, _ := btf.Sizeof(t)
	at.Pieces = append(at.Pieces, location.Piece{Offset: offset, Size: size, Operations: location.Of(r.integers[0])})
	r.integers = r.integers[1:]
	return true
}
