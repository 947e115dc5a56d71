package maps

import (
	"encoding/binary"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/ctypes"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/runtime/event"
)

// The sizes of maps that the script does not size. Entries are allocated as
// they are used, so a size costs only its buckets: 16 bytes a key.
const (
	DefaultKeys = 1 << 18
	walkedKeys  = 1 << 17
	// generations is how many clears of a keyless map can wait for user space.
	generations = 1 << 12
)

// Resize gives a map's spec its size. maxKeys is the config variable, or 0.
func Resize(spec *ebpf.MapSpec, m *object.Map, maxKeys, cpus int) {
	shards := 1
	if m.Sharded {
		shards = cpus
	}
	switch {
	case m.Declared:
	case !m.Keyed && m.Cleared:
		spec.MaxEntries = uint32(min(generations*shards, DefaultKeys))
	case !m.Keyed:
		spec.MaxEntries = uint32(shards)
	case maxKeys > 0:
		spec.MaxEntries = uint32(maxKeys)
	case m.Walked:
		spec.MaxEntries = walkedKeys
	default:
		spec.MaxEntries = DefaultKeys
	}
}

// A part is where one member lies in a BPF key or value. It is empty if there is no such member.
type part struct{ start, end int }

func (p part) of(bytes []byte) []byte {
	end := min(p.end, len(bytes))
	return bytes[p.start:end:end]
}

func findPart(t btf.Type, name string) part {
	member, found := ctypes.FindMember(t, name)
	if !found {
		return part{}
	}
	size, _ := btf.Sizeof(member.Type) // a map's members all have sizes
	start := int(member.Offset.Bytes())
	return part{start, start + size}
}

// A layout says where the script's key and value lie; object.Map describes the members.
type layout struct {
	generation, shortKey part // in the BPF key
	value, longKey       part // in the BPF value
	// lastBlob is where the blob starts that ends a long key, or 0. Most of its room is usually unused.
	lastBlob int
}

func newLayout(spec *ebpf.MapSpec, m *object.Map) (layout, error) {
	l := layout{
		generation: findPart(spec.Key, "generation"), shortKey: findPart(spec.Key, "key"),
		value: findPart(spec.Value, "value"), longKey: findPart(spec.Value, "key"),
	}
	if m.Cleared && l.generation.end-l.generation.start != 4 || l.value.end-l.value.start < 8*m.Words() {
		return l, fmt.Errorf("the object is damaged: map %s is not laid out as its manifest says", m.Name)
	}
	if key, isLong := ctypes.FindMember(spec.Value, "key"); isLong && l.longKey.start >= l.value.end {
		l.lastBlob = lastBlob(key)
	}
	return l, nil
}

func lastBlob(member btf.Member) int {
	typedef, _ := member.Type.(*btf.Typedef)
	if typedef == nil {
		return 0
	}
	switch tag, _ := typetag.Parse(typedef.Name); tag.Kind {
	case typetag.String, typetag.Buffer, typetag.Kstack, typetag.Ustack:
		return int(member.Offset.Bytes())
	case typetag.Tuple, typetag.Fields:
		if members := ctypes.Members(typedef.Type); len(members) > 0 {
			last := members[len(members)-1]
			last.Offset += member.Offset
			return lastBlob(last)
		}
	}
	return 0
}

// An element is one whole key and value of a BPF map.
type element struct{ Key, Value []byte }

func (l *layout) generationOf(e element) uint32 {
	return binary.NativeEndian.Uint32(l.generation.of(e.Key))
}

// entry returns the script's key and value.
func (l *layout) entry(e element) event.Entry {
	if l.longKey.end > 0 {
		return event.Entry{Key: l.longKey.of(e.Value), Value: l.value.of(e.Value)}
	}
	return event.Entry{Key: l.shortKey.of(e.Key), Value: l.value.of(e.Value)}
}
