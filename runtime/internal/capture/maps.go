package capture

import (
	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/internal/stdtypes"
	"github.com/ktrace/ktrace/runtime/internal/linux"
)

// varWalksMaps is in an object that has capture_walk.h.
const varWalksMaps = "kt_walks_maps"

var walkKinds = map[stdtypes.Layout]wire.WalkKind{
	stdtypes.List: wire.WalkList, stdtypes.Tree: wire.WalkTree, stdtypes.BTree: wire.WalkBTree,
	stdtypes.Hashbrown: wire.WalkHashbrown, stdtypes.Swiss: wire.WalkSwiss, stdtypes.Buckets: wire.WalkBuckets,
}

// mapOf reports whether a type is a program's map or set whose entries can be read here.
func (b *Binder) mapOf(t btf.Type, c context) (stdtypes.Map, bool) {
	s, isStruct := t.(*btf.Struct)
	if !isStruct || c.kernel || !c.indirects || c.nested >= deepestIndirect || b.object.Spec == nil || b.object.Spec.Variables[varWalksMaps] == nil {
		return stdtypes.Map{}, false
	}
	return stdtypes.MapOf(s)
}

// isGoMap holds for what a Go map points to. To the program that is no pointer, so following it is not a level.
func (b *Binder) isGoMap(t btf.Type, c context) bool {
	m, is := b.mapOf(t, c)
	return is && (m.Layout == stdtypes.Swiss || m.Layout == stdtypes.Buckets)
}

func partOf(s stdtypes.Slots) wire.WalkPart {
	size := 0
	if s.Type != nil {
		size, _ = btf.Sizeof(s.Type) // what has none takes no room
	}
	return wire.WalkPart{First: int32(s.First), Stride: int32(s.Stride), Size: int32(size)}
}

// entriesIndirect reads the first entries of a map as a list of decode.MapEntry, or a set's as a list of its keys.
func (b *Binder) entriesIndirect(m stdtypes.Map, c context) ([]btf.Member, error) {
	walk := wire.Walk{Kind: walkKinds[m.Layout], Key: partOf(m.Key), Value: partOf(m.Value)}
	for i, link := range m.Links {
		walk.Links[i] = int32(link)
	}
	size := walk.EntrySize()
	if size == 0 || max(walk.Key.Size, walk.Value.Size) > wire.MaxWalkPart {
		return nil, nil
	}
	walk.Most = min(maxItems>>c.nested, wire.WalkRoom/size)
	key, err := b.member(m.Key.Type, linux.Source{}, c.inner())
	if err != nil {
		return nil, err
	}
	entry := &btf.Struct{Name: decode.SetEntry, Size: uint32(size), Members: []btf.Member{{Name: "key", Type: key}}}
	if walk.Value.Size > 0 { // Go has no sets but maps of empty values
		value, err := b.member(m.Value.Type, linux.Source{}, c.inner())
		if err != nil {
			return nil, err
		}
		entry.Name, entry.Members = decode.MapEntry, append(entry.Members, btf.Member{Name: "value", Type: value, Offset: btf.Bits(8 * walk.ValueOffset())})
	}
	all := read(0, int(walk.Most*size))
	all.Offset = uint16(size)
	ops := append(append([]wire.Op{count(uint32(m.Length), 8)}, walk.Ops()...), all)
	return []btf.Member{typetag.Indirect(typetag.RoleItems, "", arrayOf(entry, uint32(walk.Most)), ops...)}, nil
}
