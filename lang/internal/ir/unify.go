package ir

import (
	"slices"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/ctypes"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/internal/hidden"
)

// Unify returns the narrowest type that holds the values of both a and b, or
// nil. It returns a itself if that is wide enough, which is how inference sees
// that it has settled.
func Unify(a, b *Type) *Type {
	switch {
	case a == b, b.Kind == Never:
		return a
	case a.Kind == Never:
		return b
	case a.IsNumber() && b.IsNumber():
		return unifyNumbers(a, b)
	case a.Kind != b.Kind:
		return nil
	}
	switch a.Kind {
	case String, Buffer:
		if b.Size > a.Size {
			return b
		}
		return a
	case Tuple:
		return unifyTuples(a, b)
	case Aggregate:
		return unifyAggregates(a, b)
	}
	// A mixed stack can hold a native one.
	if a.Mark == typetag.Ustack && b.Mark == a.Mark && a.Size == b.Size {
		if a.Mode == object.ModeMixed {
			return a
		} else if b.Mode == object.ModeMixed {
			return b
		}
	}
	if !Same(a, b) {
		return nil
	}
	return a
}

// Same reports whether two types have one layout and one meaning.
func Same(a, b *Type) bool {
	if a.Kind != b.Kind || a.Size != b.Size || a.Signed != b.Signed || !slices.Equal(a.Labels, b.Labels) {
		return false
	}
	switch a.Kind {
	case Pointer:
		if a.Elem.Kind == Struct { // one of the two may only have been declared
			return a.Elem.String() == b.Elem.String() && !areTwins(a.Elem, b.Elem)
		}
		return Same(a.Elem, b.Elem)
	case Array:
		return Same(a.Elem, b.Elem)
	case Struct:
		return a.String() == b.String() && !areTwins(a, b)
	case Marked:
		return a.Mark == b.Mark && a.Mode == b.Mode && a.Text == b.Text
	}
	return slices.EqualFunc(a.Fields, b.Fields, Same)
}

// areTwins reports whether two of a program's structs, which have one name, have different members.
func areTwins(a, b *Type) bool {
	if a.Size == 0 || b.Size == 0 || b.Kind != Struct || a.C.Origin != FromProgram || b.C.Origin != FromProgram {
		return false
	}
	members := func(t *Type) []btf.Member {
		return slices.DeleteFunc(slices.Clone(ctypes.Members(t.C.Type)), hidden.Is)
	}
	return !slices.EqualFunc(members(a), members(b), func(x, y btf.Member) bool { return x.Name == y.Name && x.Offset == y.Offset })
}

func unifyNumbers(a, b *Type) *Type {
	switch {
	case a.Kind == Pointer && b.Kind == Pointer:
		if Same(a, b) || b.Elem.Kind == Void {
			return a
		}
		if a.Elem.Kind == Void {
			return b
		}
		return nil
	case a.Kind == Pointer && b.Flexible, a.Kind != Pointer && b.Kind == Bool:
		return a
	case b.Kind == Pointer && a.Flexible, a.Kind == Bool && b.Kind == Int:
		return b
	case a.Kind == Bool || b.Kind == Bool:
		return nil
	case a.Kind == Pointer:
		return Uint64
	case b.Kind == Pointer:
		b = Uint64
	}
	joined := JoinIntegers(a, b)
	keepsMeaning := a.Enum() == nil || b.Flexible || b.Enum() != nil && a.Enum().Name == b.Enum().Name
	keepsMeaning = keepsMeaning && (!a.IsBigEndian() || b.Flexible || b.IsBigEndian())
	if Same(joined, a) && joined.Flexible == a.Flexible && keepsMeaning {
		return a
	}
	if a.Flexible && Same(joined, b) {
		return b
	}
	return joined
}

// IsBigEndian reports whether out would turn an integer from the order of the network.
func (t *Type) IsBigEndian() bool {
	if t.C == nil {
		return false
	}
	for typedef, ok := btf.QualifiedType(t.C.Type).(*btf.Typedef); ok; typedef, ok = btf.QualifiedType(typedef.Type).(*btf.Typedef) {
		if ctypes.IsBigEndian(typedef.Name) {
			return true
		}
	}
	return false
}

// JoinIntegers returns the integer type that holds both. Nothing holds both a
// uint64 and a negative number, and for those it is int64.
func JoinIntegers(a, b *Type) *Type {
	if a.Signed && !b.Signed {
		a, b = b, a
	}
	size := max(a.Size, b.Size)
	switch {
	case a.Signed == b.Signed:
		return &Type{Kind: Int, Size: size, Signed: a.Signed, Flexible: a.Flexible && b.Flexible}
	case b.Flexible:
		return Integer(size, false)
	}
	return Integer(min(max(size, 2*a.Size), 8), true)
}

// FieldFor returns which field of t stands for field i of other, or -1. Records match by name.
func (t *Type) FieldFor(other *Type, i int) int {
	if other.Labels == nil {
		return i
	}
	return slices.Index(t.Labels, other.Labels[i])
}

func unifyTuples(a, b *Type) *Type {
	if len(a.Fields) != len(b.Fields) || (a.Labels == nil) != (b.Labels == nil) {
		return nil
	}
	fields := make([]*Type, len(a.Fields))
	for i, field := range a.Fields {
		j := b.FieldFor(a, i)
		if j < 0 {
			return nil
		}
		if fields[i] = Unify(field, b.Fields[j]); fields[i] == nil {
			return nil
		}
	}
	if slices.Equal(fields, a.Fields) {
		return a
	}
	return &Type{Kind: Tuple, Fields: fields, Labels: a.Labels}
}

// An aggregate's Elem is the type of what it is given.
func unifyAggregates(a, b *Type) *Type {
	if a.Aggregation != b.Aggregation {
		return nil
	}
	if elem := Unify(a.Elem, b.Elem); elem != a.Elem {
		return &Type{Kind: Aggregate, Aggregation: a.Aggregation, Elem: elem}
	}
	return a
}

// Reading returns the type that an aggregate has in an expression, or nil if it is not one number.
func (t *Type) Reading() *Type {
	switch t.Aggregation.Aggregate {
	case object.Count:
		return Uint64
	case object.Sum, object.Avg, object.Min, object.Max:
		return Integer(8, t.Elem.Signed)
	}
	return nil
}
