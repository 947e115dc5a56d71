// Package stdtypes knows the strings and the containers of Go's, Rust's and C++'s libraries by their names and members.
package stdtypes

import (
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/internal/hidden"
)

// Sequence says where a string or a list has its elements. The numbers are offsets of words in its struct.
type Sequence struct {
	Start, Length uint32
	// Ends is set if Length holds the address past the last element, and not their number.
	Ends bool
	// Element is nil for text.
	Element btf.Type
	// Small is set for libc++'s string. Unless its lowest bit is set, the rest of its first byte is its length, and the text follows that.
	Small bool
}

// Find looks for a member with one of some names at any depth, and gives its offset from the start of t.
func Find(t btf.Type, names ...string) (btf.Member, bool) {
	return find(t, func(m btf.Member) bool { return slices.Contains(names, m.Name) })
}

func find(t btf.Type, fits func(btf.Member) bool) (btf.Member, bool) {
	var members []btf.Member
	switch t := btf.UnderlyingType(t).(type) {
	case *btf.Struct:
		members = t.Members
	case *btf.Union:
		members = t.Members
	}
	for _, member := range members {
		if fits(member) {
			return member, true
		}
		if inner, found := find(member.Type, fits); found {
			inner.Offset += member.Offset
			return inner, true
		}
	}
	return btf.Member{}, false
}

func isPointer(m btf.Member) bool {
	_, is := btf.As[*btf.Pointer](m.Type)
	return is
}

// sequences has a row for each, by the start of its name.
var sequences = []struct {
	prefixes     []string
	start, count string
	text, ends   bool
}{
	{[]string{"[]"}, "array", "len", false, false},
	{[]string{"string\x00"}, "str", "len", true, false},

	{[]string{"&str\x00", "&mut str\x00", "alloc::boxed::Box<str,", "&std::path::Path\x00"}, "data_ptr", "length", true, false},
	{[]string{"&[", "&mut [", "alloc::boxed::Box<["}, "data_ptr", "length", false, false},
	{[]string{"String\x00", "PathBuf\x00", "OsString\x00"}, "pointer", "len", true, false},
	{[]string{"Vec<"}, "pointer", "len", false, false},

	{[]string{"basic_string<char,"}, "_M_p", "_M_string_length", true, false},
	{[]string{"basic_string_view<char,"}, "_M_str __data __data_", "_M_len __size __size_", true, false},
	{[]string{"vector<"}, "_M_start __begin_", "_M_finish __end_", false, true},
}

// SequenceOf reports whether a type is a string or a list.
func SequenceOf(t btf.Type) (Sequence, bool) {
	s, isStruct := btf.As[*btf.Struct](t)
	if !isStruct {
		return Sequence{}, false
	}
	for _, row := range sequences {
		if !slices.ContainsFunc(row.prefixes, func(prefix string) bool { return strings.HasPrefix(s.Name+"\x00", prefix) }) {
			continue
		}
		start, hasStart := find(s, func(m btf.Member) bool { return isPointer(m) && slices.Contains(strings.Fields(row.start), m.Name) })
		count, hasCount := Find(s, strings.Fields(row.count)...)
		if size, _ := btf.Sizeof(count.Type); !hasStart || !hasCount || size != 8 {
			continue
		}
		sequence := Sequence{Start: start.Offset.Bytes(), Length: count.Offset.Bytes(), Ends: row.ends}
		if pointer, _ := btf.As[*btf.Pointer](start.Type); !row.text {
			sequence.Element = append(hidden.Elements(s.Members), pointer.Target)[0]
		}
		return sequence, true
	}
	data, found := find(s, func(m btf.Member) bool { return isPointer(m) && m.Name == "__data_" })
	return Sequence{Start: 16, Length: 8, Small: true}, strings.HasPrefix(s.Name, "basic_string<char,") && found && data.Offset.Bytes() == 16
}

// Text reports whether a type is a string.
func Text(t btf.Type) (Sequence, bool) {
	sequence, ok := SequenceOf(t)
	return sequence, ok && sequence.Element == nil
}

// SmartPointer returns the plain pointer in a unique_ptr or a shared_ptr.
func SmartPointer(s *btf.Struct) (btf.Member, bool) {
	if !strings.HasPrefix(s.Name, "unique_ptr<") && !strings.HasPrefix(s.Name, "shared_ptr<") {
		return btf.Member{}, false
	}
	return find(s, func(m btf.Member) bool {
		pointer, ok := btf.As[*btf.Pointer](m.Type)
		if !ok {
			return false
		}
		_, isDeleter := btf.As[*btf.FuncProto](pointer.Target)
		return !isDeleter && slices.Contains([]string{"_M_head_impl", "_M_ptr", "__value_", "__ptr_"}, m.Name)
	})
}

// Optional returns the value in an optional, and the flag that says that there is one.
func Optional(s *btf.Struct) (value, engaged btf.Member, ok bool) {
	if !strings.HasPrefix(s.Name, "optional<") {
		return value, engaged, false
	}
	value, hasValue := Find(s, "_M_value", "__val_")
	// The value may hold an optional of its own, whose flag comes first.
	size, _ := btf.Sizeof(value.Type)
	engaged.Offset = value.Offset + btf.Bits(8*size)
	return value, engaged, hasValue && engaged.Offset.Bytes() < s.Size
}

// String returns the layout of a std::string in a library's inline namespace, or nil. clang leaves it out of a program's DWARF.
func String(namespace, name string) *btf.Struct {
	word, text := &btf.Int{Name: "unsigned long", Size: 8}, &btf.Pointer{Target: &btf.Int{Name: "unsigned char", Size: 1}}
	switch {
	case !strings.HasPrefix(name, "basic_string<char, std::") || !strings.Contains(name, "::allocator<char>") || strings.Contains(name, "polymorphic"):
	case namespace == "__cxx11":
		return &btf.Struct{Name: name, Size: 32, Members: []btf.Member{{Name: "_M_p", Type: text}, {Name: "_M_string_length", Type: word, Offset: 64}}}
	case namespace == "__1":
		return &btf.Struct{Name: name, Size: 24, Members: []btf.Member{{Name: "__data_", Type: text, Offset: 128}}}
	}
	return nil
}
