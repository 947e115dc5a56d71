package cgen

import (
	"fmt"
	"strings"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

// A longer key is kept in the value and stands in the hash table as a digest,
// since the kernel hashes and compares all of a key's bytes, used or not.
const maxDirectKey = 128

// bpfMap is how a script's map is laid out; see object.Map.
type bpfMap struct {
	*ir.Map
	entry    object.Map
	index    int
	digested bool
	// valueSize is the bytes of the member "value".
	valueSize int
	counters  int
	guard     guard
	uses      mapUses
}

func (u *unit) declareMap(source *ir.Map) {
	u.include("maps.h")
	m := &bpfMap{Map: source, index: len(u.manifest.Maps), guard: u.lessons.guards[source]}
	m.entry = object.Map{
		Name: source.Name, Symbol: "map_" + source.Name[1:], Span: source.Span, Keyed: source.Key != nil,
		Declared: source.Entries > 0, Walked: source.Walked, Cleared: source.Cleared,
		Additive: source.Added && !source.Assigned, Aggregation: source.Value.Aggregation,
	}
	if u.manifest.Watchable {
		m.makeWatchable()
	}
	m.digested = m.Key != nil && (m.Key.HasLong() || m.Key.Storage() > maxDirectKey)
	if m.Value.Kind == ir.Aggregate {
		m.entry.Signed = m.Value.Elem.Signed && !m.Value.Elem.Flexible
		m.entry.Sharded = m.Key == nil && !m.Read && !m.entry.Declared && m.entry.Aggregate != object.TSeries
	}
	m.counters = u.counter(object.MapFull, &m.Span, m.Name)
	u.counter(object.MapBusy, &m.Span, m.Name)
	u.maps[source] = m
	u.manifest.Maps = append(u.manifest.Maps, m.entry)

	key, value := u.keyMembers(m), u.valueMembers(m)
	kind, flags := "KT_HASH", "KT_NO_PREALLOC"
	switch {
	case m.LRU:
		kind, flags = "KT_LRU_HASH", "0"
	case m.entry.Declared:
		flags = "0"
	case m.isArray():
		kind, flags = "KT_ARRAY", "0"
	}
	keyType := "struct " + m.entry.Symbol + "_key"
	if m.isArray() {
		keyType = "u32" // the kernel takes no other type for an array's key
	}
	u.declarations = append(u.declarations, fmt.Sprintf("// %s\nstruct %[2]s_key {\n%[3]s};\nstruct %[2]s_entry {\n%[4]s};\nKT_MAP(%[2]s, %[5]s, %[6]s, struct %[2]s_entry, %[7]d, %[8]s);\n",
		m.Name, m.entry.Symbol, key, value, kind, keyType, max(m.Entries, 1), flags))
}

// makeWatchable lets user space clear an aggregate, and gives a histogram its sum. A time series has windows of its own.
func (m *bpfMap) makeWatchable() {
	e := &m.entry
	e.Windowed = e.Aggregate != object.Plain && e.Aggregate != object.TSeries || e.Additive && !m.Read
	e.Cleared, e.HasTotal, e.KeyTexts = e.Cleared || e.Windowed, e.BucketWords() > 0, strings.Join(m.KeyTexts, "\n")
}

func (m *bpfMap) isArray() bool { return m.entry.Sharded && !m.entry.Cleared }

// keyMembers leaves no gaps, since the kernel compares every byte.
func (u *unit) keyMembers(m *bpfMap) string {
	members := ""
	if m.entry.Cleared || m.Key == nil && !m.entry.Sharded {
		members = "\tu32 generation;\n"
	}
	switch {
	case m.entry.Sharded:
		return members + "\tu32 cpu;\n"
	case m.Key == nil:
		return members
	case m.entry.Cleared:
		members += "\tu32 pad;\n"
	}
	if m.digested {
		return members + "\tu64 digest;\n"
	}
	return members + fmt.Sprintf("\t%s key KT_ALIGNED;\n", u.ctype(m.Key, plain))
}

func (u *unit) valueMembers(m *bpfMap) string {
	var members string
	switch value := m.Value; {
	case value.Kind == ir.Aggregate:
		m.valueSize = 8 * m.entry.Words()
		members = fmt.Sprintf("\tu64 value[%d];\n", m.entry.Words())
	case value.Kind == ir.Int && value.Enum() == nil:
		m.valueSize = 8
		members = fmt.Sprintf("\t%s value;\n", integerName(ir.Integer(8, value.Signed)))
	default:
		m.valueSize = value.Storage()
		members = fmt.Sprintf("\t%s value KT_ALIGNED;\n", u.ctype(value, plain))
	}
	if m.digested {
		members += fmt.Sprintf("\t%s key KT_ALIGNED;\n", u.ctype(m.Key, plain))
	}
	if m.isArray() {
		members += "\tu8 pad[64]; // keeps CPUs off each other's cache lines\n"
	}
	return members
}

// accessor returns the name of one of a map's functions, which it writes on first use. Each
// takes the key and a whole entry, which holds a long key and is the value to be stored.
func (u *unit) accessor(m *bpfMap, v verb) string {
	if v == verbHas {
		v = verbFind
	}
	name := m.entry.Symbol + "_" + string(v)
	return u.declare("function "+name, func() (string, string) {
		g := &generator{unit: u}
		result, more, body := "struct "+m.entry.Symbol+"_entry *", "", func() { g.accessorBody(m, v) }
		switch v {
		case verbStore, verbDelete:
			result = "u64 "
		case verbLock:
			result, more, body = "inline __attribute__((always_inline)) u64 ", ", bool frees", func() { g.lockBody(m) }
		default:
		}
		var c strings.Builder
		fmt.Fprintf(&c, "static %s%s(struct %s_key *key, struct %[3]s_entry *whole%s)\n{\n", result, name, m.entry.Symbol, more)
		for _, l := range g.capture(body) {
			c.WriteString(l.text + "\n")
		}
		return name, c.String() + "}\n"
	})
}

func (g *generator) accessorBody(m *bpfMap, v verb) {
	symbol, overwrites := m.entry.Symbol, v == verbStore && m.guard == inPlace
	if !m.guard.locks() {
		g.completeKey(m)
	}
	if m.digested || v == verbFind || v == verbSlot || overwrites {
		g.printf("struct %s_entry *entry = bpf_map_lookup_elem(&%[1]s, key);", symbol)
	}
	switch {
	case overwrites:
		g.printf("if (!entry && !(int)bpf_map_update_elem(&%s, key, whole, KT_NOEXIST))", symbol)
		g.printf("\treturn 1;")
		g.printf("if (!entry && !(entry = kt_insert(&%s, key, whole, %d)))", symbol, m.counters)
		g.printf("\treturn 0;")
	case v == verbSlot && !m.isArray():
		g.branches("!entry", func() {
			fresh := "whole"
			if m.digested {
				g.printf("kt_zero(&whole->value, %d);", m.valueSize)
			} else {
				fresh, g.zeros = "kt_zeros", max(g.zeros, m.valueSize)
			}
			g.printf("entry = kt_insert(&%s, key, %s, %d);", symbol, fresh, m.counters)
		}, func() {})
	}
	if m.digested {
		g.branches("entry && !("+g.equal("entry->key", m.Key, "whole->key", m.Key, sameKey)+")", func() {
			if v == verbSlot || v == verbStore {
				g.printf("kt_dropped(%d, 0); // another key has this digest", m.counters)
			}
			g.printf("return 0;")
		}, func() {})
	}
	switch {
	case overwrites:
		g.printf("%s = %s;", word("entry->value"), word("whole->value"))
		g.printf("return 1;")
	case v == verbStore:
		g.printf("int error = bpf_map_update_elem(&%s, key, whole, KT_ANY);", symbol)
		g.printf("if (error)")
		g.printf("\tkt_dropped(%d, error);", m.counters)
		g.printf("return !error;")
	case v == verbDelete:
		g.printf("return kt_delete(&%s, key, %d);", symbol, m.counters)
	default:
		g.printf("return entry;")
	}
}

func (m *bpfMap) generation() string { return fmt.Sprintf("%s[%d]", object.VarGenerations, m.index) }

func (g *generator) completeKey(m *bpfMap) {
	if m.digested {
		g.printf("u64 digest = kt_seed;")
		g.digest("whole->key", m.Key)
		g.printf("key->digest = digest;")
	}
	switch {
	case m.entry.Sharded:
		g.printf("key->cpu = bpf_get_smp_processor_id();")
	case m.Key == nil && !m.entry.Cleared:
		g.printf("key->generation = 0;")
	case m.Key != nil && m.entry.Cleared:
		g.printf("key->pad = 0;")
	}
	if m.entry.Cleared {
		g.printf("key->generation = %s;", m.generation())
	}
}
