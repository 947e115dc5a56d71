// Package typetag names the typedefs by which BTF says what C cannot, such as that some words are a stack.
//
// There are three families. The compiler tags the types of an object, a site's signature tags its
// arguments, and the runtime tags the bound BTF from which values are decoded. Recordings keep
// tags, so none may change its meaning.
package typetag

import (
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/internal/named"
)

// Kind is the meaning that a typedef in the object's BTF gives to the type under it.
type Kind string

// The kinds. Types without one are integers, bools and arrays, and mean what they mean in C.
// The numbers that user space names, such as Cgroup, are the rows of internal/named, and need no constant here.
const (
	String   Kind = "string"   // blob
	Buffer   Kind = "buffer"   // blob
	Argv     Kind = "argv"     // blob of strings, each ended by a NUL
	Kstack   Kind = "kstack"   // blob; Mode says how it prints
	Ustack   Kind = "ustack"   // likewise
	Branches Kind = "branches" // blob
	Usym     Kind = "usym"     // blob
	Ksym     Kind = "ksym"     // u64
	Inet     Kind = "inet"     // u64 address family, then 16 bytes
	MAC      Kind = "macaddr"  // 6 bytes
	Time     Kind = "time"     // u64 ns; Texts[Number] is the strftime format, and Mode is "boot" or "tai"
	Cgroup   Kind = "cgroup"   // u64 id; Texts[Number] filters the hierarchies
	Username Kind = "username" // u64 uid
	Tuple    Kind = "tuple"    // struct; members named pad* are not part of it
	Fields   Kind = "fields"   // the language's record; its members' names start with "f_", which is not shown
	Type     Kind = "type"     // the bytes of C type Number; an integer or enum may be stored wider
	At       Kind = "at"       // u64 address of a value of C type Number, which the plan captures
	Args     Kind = "args"     // u64 address of the site's arguments, which the plan captures
	Locals   Kind = "locals"   // likewise, of its local variables
	Retval   Kind = "retval"   // u64 that holds a value of the site's return type or, if its signature has Results, their address
	Map      Kind = "map"      // u64 generation of Maps[Number]
)

// HasText reports whether a tag's Number is an index into Manifest.Texts.
func (m Kind) HasText() bool {
	kind, _ := named.KindOf(m)
	return m == Time || kind.HasText
}

// Tag is the name of a typedef in an object, taken apart.
type Tag struct {
	Kind Kind
	// Tail is set on a u32 that holds a blob's offset in the record. Only the
	// blob's used words are sent. An offset of 0 means that there was no room.
	Tail bool
	Mode string
	// Number tells apart typedefs with one kind, and for some kinds is an index.
	Number int
}

// String returns the typedef's name, such as kt_ustack_perf_127_t.
func (m Tag) String() string {
	parts := []string{"kt"}
	if m.Tail {
		parts = append(parts, "tail")
	}
	parts = append(parts, string(m.Kind))
	if m.Mode != "" {
		parts = append(parts, m.Mode)
	}
	return strings.Join(append(parts, strconv.Itoa(m.Number), "t"), "_")
}

// Parse is the inverse of Tag.String.
func Parse(typedef string) (m Tag, ok bool) {
	name, hasPrefix := strings.CutPrefix(typedef, "kt_")
	name, hasSuffix := strings.CutSuffix(name, "_t")
	name, m.Tail = strings.CutPrefix(name, "tail_")
	last := strings.LastIndexByte(name, '_')
	if !hasPrefix || !hasSuffix || last < 0 {
		return Tag{}, false
	}
	number, err := strconv.ParseUint(name[last+1:], 10, 31)
	if err != nil {
		return Tag{}, false
	}
	kind, mode, _ := strings.Cut(name[:last], "_")
	m.Kind, m.Mode, m.Number = Kind(kind), mode, int(number)
	return m, true
}
