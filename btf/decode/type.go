// Package decode turns the bytes of records and map entries into values.
//
// It reads bound BTF: types that the runtime has fitted to one kernel and one site, that stand
// alone, and whose type tags say what the values mean. From that BTF alone comes a Plan: a tree of
// Types that reads the bytes, and the operations with which the kernel captures what pointers lead
// to. So a recording only has to keep the bound BTF, and the reader and the writer of a record
// cannot disagree.
//
// Other programs need Value, Type and Kind, to read an event.
package decode

import (
	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/internal/printfmt"
)

// Kind is what a value is, which decides the methods of Value that apply to it.
type Kind uint8

// The kinds, with the methods that read them.
const (
	Void     Kind = iota // nothing
	Int                  // Uint, Int; Bytes if it is 16 bytes wide
	Bool                 // Uint
	Float                // Float
	Enum                 // Uint, Int, EnumName
	Pointer              // Uint; Follow if the type has an Elem
	Function             // Uint: a pointer to code
	String               // Bytes
	Buffer               // Bytes
	Argv                 // Strings
	Array                // Len, Index
	Struct               // Member, Meaning; also unions, args and the language's records
	Tuple                // Member
	Stack                // Bytes; Mark says whether it is the kernel's
	Branches             // Bytes
	Usym                 // Bytes
	Ksym                 // Uint
	Inet                 // Addr
	MAC                  // Bytes
	Time                 // Uint; Text is the format, and Mode the clock
	Cgroup               // Uint; Text filters the hierarchies
	Username             // Uint
	Map                  // Uint is the generation, and Number the map
	Named                // Uint: any other number that user space names; Mark says of what, and Text is the script's for it
)

// storage is where a value's bytes are.
type storage uint8

const (
	inline   storage = iota
	blob             // in place, after a length and a mark
	tail             // in a blob further on in the record
	captured         // in a chunk that the capture plan appended
)

// Type says how to read one value. Types are shared, and never change.
type Type struct {
	Kind Kind
	// Size is how many bytes the value takes where it is declared.
	Size   int
	Signed bool
	// Bits is the width of a bitfield, or 0.
	Bits int
	// Name is the tag of a struct, union or enum.
	Name string
	// Members lists the parts of a Struct or Tuple, with anonymous members flattened.
	Members []Member
	// Bare is set on a Struct that is only a guard around one number, as atomic_t is.
	Bare bool
	// Elem is an Array's element, or what a followed Pointer leads to.
	Elem *Type
	// Implicit is set on a Pointer that stands for its target: the script never saw an address.
	Implicit bool
	// Args is set on the Implicit pointer to a site's arguments.
	Args bool
	// Style, if not nil, has a better way to show an Int than in decimal.
	Style *Style
	// Symbolic is set when the value or a part of it needs a name to be looked up.
	Symbolic bool

	// Partial is set on a Struct of which only the telling members were captured.
	Partial bool
	// SummaryFields lists the members of a Struct that are worth a brief view, the best first.
	SummaryFields []int
	// MayBeCode is set on an Int or a Pointer that has a symbol if Value.IsCode holds.
	MayBeCode bool

	// Anonymous is set on a followed Pointer for which Value.NeedsAddress can hold.
	Anonymous bool

	// These come from the object's tag.
	Tag    typetag.Kind
	Mode   string
	Text   string
	Number int

	shift         int // where a bitfield starts in its first byte
	length        int // an Array's elements, or openLength
	storage       storage
	onARM64       bool
	isError       bool
	swapped       bool
	format        *printfmt.Format
	bits          []Flag // an Enum's names, if each is one bit
	enumerators   map[uint64]string
	printer       *Printer
	guessed       *Printer // by the struct's name, even in a recording that gave it none
	indirects     []indirect
	indirectLevel uint16  // how many structs with indirect captures lie in one another in it
	capture       wire.Op // for a captured value: the operation, less its place
	captures      bool    // the value or a part of it has an operation
	weight        int     // how many values a walk can meet without following a pointer
}

// openLength is the length of an array that takes up all of its chunk.
const openLength = -1

// Member is one part of a Struct or Tuple.
type Member struct {
	Name   string
	Offset int
	Type   *Type
	// Plain is set if Name is printable ASCII without quotes or backslashes, which needs no escaping.
	Plain bool

	// isWord is set for an integer of whole bytes that is only a number, though it may have a Style. unused counts the bits that it leaves of a word.
	isWord bool
	unused uint8
}

// Plan reads the values of one type.
type Plan struct {
	Root *Type

	bound btf.Type
}

// Value returns the value that data holds. It is safe on any data: what is not there reads as cut.
func (p *Plan) Value(data []byte) Value { return newValue(p.Root, data) }

// Captures reports whether the kernel has operations to run for this plan.
func (p *Plan) Captures() bool { return p.Root.captures }

// Width returns how many bits of a scalar Uint reads.
func (t *Type) Width() int {
	if t.Bits > 0 {
		return min(t.Bits, 64)
	}
	return min(8*t.Size, 64)
}

// MaxDepth is the most levels of pointers that a plan follows.
const MaxDepth = 8

// The Names of the Struct that is one entry of a program's map, with a key and a value, or of its set, with a key.
const MapEntry, SetEntry = "map entry", "set entry"

// GoDuration is the Name of an Int that counts nanoseconds.
const GoDuration = "time.Duration"
