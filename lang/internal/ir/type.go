// Package ir is the typed tree that the checker makes and the C generator reads.
// Macros, builtins and implicit conversions are gone from it.
package ir

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/ctypes"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/btf/wire"
)

// Kind is a family of types.
type Kind int

// The kinds.
const (
	Void  Kind = iota
	Never      // what return, break and exit() give: it agrees with every type
	Bool
	Int
	Pointer
	Array
	Struct // a C struct or union, or a C type that can only be printed
	String
	Buffer
	Tuple     // a tuple, or a record if it has Labels
	Marked    // a value that only user space can make sense of, such as a stack
	Aggregate // what count() and its kin give, which only a map can hold
)

// Type is a script type. It is not changed once it is in use.
type Type struct {
	Kind Kind
	// Size is the bytes of an Int or Struct, the capacity of a String or Buffer,
	// the length of an Array, and the frames or bytes of a Marked value.
	Size   int
	Signed bool
	// Flexible is set on an Int that has only held literals that are not
	// negative, and so can become unsigned.
	Flexible bool
	Elem     *Type
	Fields   []*Type
	Labels   []string

	// C is the C type that the value was read as, if any.
	C *CType
	// Pointee gives the pointer type of an integer that is known to hold one.
	// A kretprobe's retval is such: it adds and prints as in bpftrace, and yet has members.
	Pointee func() *Type

	// Mark, Mode and Text say how a Marked value prints. Mode is also the clock of an Int from nsecs.
	Mark       typetag.Kind
	Mode, Text string

	Aggregation object.Aggregation
}

// CType is a type that comes from BTF.
type CType struct {
	Type   btf.Type
	Origin Origin
	// Root is the named kernel type that this one is, or lies in. It is nil if there is none.
	Root *Root
}

// Origin says who defined a C type.
type Origin int

// The origins.
const (
	FromKernel Origin = iota
	FromScript
	FromProgram
)

// StandInMember is the one member of a struct that keeps a kernel type's place in the script's C definitions.
const StandInMember = "kt_stand_in"

// Identify returns the kind and name by which a C type can be looked up, and
// whether it is hollow: declared or stood in for, but not defined.
func Identify(t btf.Type) (kind, name string, hollow bool) {
	members := ctypes.Members(t)
	hollow = len(members) == 1 && members[0].Name == StandInMember
	switch t := t.(type) {
	case *btf.Struct:
		return "struct", t.Name, hollow
	case *btf.Union:
		return "union", t.Name, hollow
	case *btf.Enum:
		return "enum", t.Name, false
	case *btf.Typedef:
		return "typedef", t.Name, hollow && t.Type.TypeName() == ""
	case *btf.Fwd:
		return t.Kind.String(), t.Name, true
	}
	return "", "", false
}

// Root names a kernel type, and a path of members within it.
type Root struct {
	Kind, Name string
	Path       []string
	Type       btf.Type
}

// The types that need no parameters.
var (
	VoidType  = &Type{Kind: Void}
	NeverType = &Type{Kind: Never}
	BoolType  = &Type{Kind: Bool, Size: 1}
	Int8      = Integer(1, true)
	Uint8     = Integer(1, false)
	Int32     = Integer(4, true)
	Uint32    = Integer(4, false)
	Int64     = Integer(8, true)
	Uint64    = Integer(8, false)
)

// Integer returns the integer type of size bytes.
func Integer(size int, signed bool) *Type { return &Type{Kind: Int, Size: size, Signed: signed} }

// LiteralType returns the smallest signed type that holds a value, else uint64.
func LiteralType(bits uint64, negative bool) *Type {
	if !negative && bits > math.MaxInt64 {
		return Uint64
	}
	t := &Type{Kind: Int, Size: 1, Signed: true, Flexible: !negative}
	for t.Wrap(bits) != bits {
		t.Size *= 2
	}
	return t
}

// PointerTo returns the type of a pointer to elem.
func PointerTo(elem *Type) *Type { return &Type{Kind: Pointer, Size: 8, Elem: elem} }

// ArrayOf returns the type of an array.
func ArrayOf(elem *Type, length int) *Type { return &Type{Kind: Array, Size: length, Elem: elem} }

// StringOf returns the type of a string whose capacity counts its NUL.
func StringOf(capacity int) *Type { return &Type{Kind: String, Size: capacity} }

// Inet is the type of ntop's result.
var Inet = &Type{Kind: Marked, Mark: typetag.Inet, Size: 24}

// IsScalar reports whether a value is held in 64 bits, extended by its sign.
func (t *Type) IsScalar() bool {
	return t.Kind == Bool || t.Kind == Int || t.Kind == Pointer || t.Kind == Marked && t.Size == 0 && !t.IsBlob()
}

// IsNumber reports whether arithmetic and conditions take the type.
func (t *Type) IsNumber() bool { return t.Kind == Bool || t.Kind == Int || t.Kind == Pointer }

// IsValue reports whether a variable can hold the type.
func (t *Type) IsValue() bool { return t.Kind != Void && t.Kind != Never && t.Kind != Aggregate }

// IsStack reports whether the type is a blob whose first word is the time of its capture.
func (t *Type) IsStack() bool {
	return slices.Contains([]typetag.Kind{typetag.Kstack, typetag.Ustack, typetag.Branches, typetag.Usym}, t.Mark)
}

// IsBlob reports whether a value starts with its length.
func (t *Type) IsBlob() bool {
	return t.Kind == String || t.Kind == Buffer || t.Mark == typetag.Argv || t.IsStack()
}

// ShortWords is the most words of a short string or buffer. A short one is zero
// to its end, so that its bytes can be a map's key; a long one is only valid up to its length.
const ShortWords = 8

// IsLong reports whether the type is a blob that must be handled by its length.
func (t *Type) IsLong() bool { return t.IsBlob() && (t.Words() > ShortWords || t.IsStack()) }

// HasLong reports whether the type, or a field of it, IsLong.
func (t *Type) HasLong() bool { return t.IsLong() || slices.ContainsFunc(t.Fields, (*Type).HasLong) }

// Words returns the room in a blob after its header.
func (t *Type) Words() int {
	if t.Mode == object.ModeMixed {
		return object.StackWords(t.Mark, t.Size) + t.Size + 1
	}
	if t.IsStack() {
		return object.StackWords(t.Mark, t.Size)
	}
	return max(2, t.Size/8+1)
}

// Storage returns the bytes that hold a value in a program, which are whole words.
func (t *Type) Storage() int {
	switch {
	case t.IsScalar():
		return 8
	case t.IsBlob():
		return wire.BlobHeader + 8*t.Words()
	case t.Kind == Tuple:
		total := 0
		for _, field := range t.Fields {
			total += field.Storage()
		}
		return max(total, 8)
	}
	return max(roundUp(t.Sizeof(), 8), 8)
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// Sizeof returns what sizeof gives: the size in C.
func (t *Type) Sizeof() int {
	switch {
	case t.Kind == Array:
		return t.Size * t.Elem.Sizeof()
	case t.Kind == Tuple:
		total := 0
		for _, field := range t.Fields {
			total = roundUp(total, field.alignment()) + field.Sizeof()
		}
		return roundUp(total, t.alignment())
	case t.Kind == Marked && (t.IsBlob() || t.IsScalar()):
		return t.Storage()
	}
	return t.Size
}

func (t *Type) alignment() int {
	switch t.Kind {
	case Bool, Int, Pointer:
		return t.Size
	case Array:
		return t.Elem.alignment()
	case String, Buffer:
		return 1
	case Tuple:
		most := 1
		for _, field := range t.Fields {
			most = max(most, field.alignment())
		}
		return most
	}
	return 8
}

// Wrap cuts bits to the width of a scalar type, and extends them again by its sign.
func (t *Type) Wrap(bits uint64) uint64 {
	unused := 64 - 8*t.Size
	switch {
	case t.Kind == Bool && bits != 0:
		return 1
	case t.Kind != Int:
		return bits
	case t.Signed:
		return uint64(int64(bits<<unused) >> unused)
	}
	return bits << unused >> unused
}

// Enum returns the C enum that an integer was read as, or nil.
func (t *Type) Enum() *btf.Enum {
	if t.C == nil {
		return nil
	}
	enum, _ := btf.UnderlyingType(t.C.Type).(*btf.Enum)
	return enum
}

func (t *Type) String() string {
	switch t.Kind {
	case Void, Never:
		return "void"
	case Bool:
		return "bool"
	case Int:
		if t.Signed {
			return fmt.Sprintf("int%d", 8*t.Size)
		}
		return fmt.Sprintf("uint%d", 8*t.Size)
	case Pointer:
		return t.Elem.String() + " *"
	case Array:
		return fmt.Sprintf("%s[%d]", t.Elem, t.Size)
	case Struct:
		if root := t.C.Root; root != nil && root.Kind == "typedef" && len(root.Path) == 0 {
			return root.Name
		}
		return strings.TrimSpace(object.Shape(t.C.Type))
	case String:
		return fmt.Sprintf("string[%d]", t.Size)
	case Buffer:
		return fmt.Sprintf("buffer[%d]", t.Size)
	case Tuple:
		fields := make([]string, len(t.Fields))
		for i, field := range t.Fields {
			fields[i] = field.String()
			if t.Labels != nil {
				fields[i] = t.Labels[i] + "=" + fields[i]
			}
		}
		return "(" + strings.Join(fields, ",") + ")"
	case Aggregate:
		return string(t.Aggregation.Aggregate) + "()"
	}
	if t.Mark == typetag.Kstack || t.Mark == typetag.Ustack {
		return fmt.Sprintf("%s(%s, %d)", t.Mark, t.Mode, t.Size)
	}
	return string(t.Mark)
}
