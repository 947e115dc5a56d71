package hotspot

import (
	"bytes"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// tables are the JVM's description of itself for debuggers, known as vmStructs.
type tables struct {
	// members and variables are by "Class::_member". A variable counts from where the code's offset 0 would be.
	members, variables map[string]uint64
	sizes              map[string]uint64
}

// roots are where the library has the variables that lead to its tables, and say where an entry has what.
type roots struct {
	members, memberStride, class, member, isStatic, offset, address uint64
	types, typeStride, typeName, size                               uint64
}

func findRoots(symbols map[string]elffile.Symbol, shift uint64) (r roots, found bool) {
	for name, root := range map[string]*uint64{
		"Structs": &r.members, "StructEntryArrayStride": &r.memberStride, "StructEntryTypeNameOffset": &r.class, "StructEntryFieldNameOffset": &r.member,
		"StructEntryIsStaticOffset": &r.isStatic, "StructEntryOffsetOffset": &r.offset, "StructEntryAddressOffset": &r.address,
		"Types": &r.types, "TypeEntryArrayStride": &r.typeStride, "TypeEntryTypeNameOffset": &r.typeName, "TypeEntrySizeOffset": &r.size,
	} {
		symbol, has := symbols["gHotSpotVM"+name]
		if !has {
			return r, false
		}
		*root = symbol.Start - shift
	}
	return r, true
}

func (r roots) read(memory *proc.Memory, base uint64) tables {
	const maxEntries, longestName = 1 << 14, 64
	t := tables{members: map[string]uint64{}, variables: map[string]uint64{}, sizes: map[string]uint64{}}
	root := func(at uint64) uint64 { return memory.Pointer(base + at) }
	name := func(slot uint64) string {
		text, _, _ := bytes.Cut(memory.Bytes(memory.Pointer(slot), longestName), []byte{0})
		return string(text)
	}
	for entry, n := root(r.members), 0; memory.Pointer(entry+root(r.class)) != 0 && n < maxEntries; entry, n = entry+root(r.memberStride), n+1 {
		key := name(entry+root(r.class)) + "::" + name(entry+root(r.member))
		if memory.Number(entry+root(r.isStatic), 4) != 0 {
			t.variables[key] = memory.Pointer(entry+root(r.address)) - base
		} else {
			t.members[key] = memory.Pointer(entry + root(r.offset))
		}
	}
	for entry, n := root(r.types), 0; memory.Pointer(entry+root(r.typeName)) != 0 && n < maxEntries; entry, n = entry+root(r.typeStride), n+1 {
		t.sizes[name(entry+root(r.typeName))] = memory.Pointer(entry + root(r.size))
	}
	return t
}

// A finder looks names up, and remembers the first that is lacking.
type finder struct {
	tables
	lacking string
}

// first returns the value of the first of some names that a table has, since members move between classes.
func (f *finder) first(table map[string]uint64, names ...string) uint64 {
	for _, name := range names {
		if value, has := table[name]; has {
			return value
		}
	}
	if f.lacking == "" {
		f.lacking = names[0]
	}
	return 0
}

func (f *finder) member(names ...string) uint16   { return uint16(f.first(f.members, names...)) }
func (f *finder) variable(names ...string) uint64 { return f.first(f.variables, names...) }
func (f *finder) size(name string) uint16         { return uint16(f.first(f.sizes, name)) }
