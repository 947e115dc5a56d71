package stdtypes

import (
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/internal/hidden"
)

// Layout is a way in which a map keeps its entries.
type Layout int

// The layouts, with what each has in Map.Links, as package wire describes its walks.
const (
	List Layout = iota
	Tree
	BTree
	Hashbrown
	Swiss
	Buckets
)

// Slots says where a node has its keys, or its values.
type Slots struct {
	Type          btf.Type
	First, Stride int
}

// Map says where a map or a set has its entries.
type Map struct {
	Layout Layout
	Links  [4]int
	// Length is the offset of the word that counts them.
	Length int
	// Value has no Type in a set.
	Key, Value Slots
}

// MapOf reports whether a struct is a map or a set. Go's is what its map points to.
func MapOf(s *btf.Struct) (Map, bool) {
	name, _, isGeneric := strings.Cut(s.Name, "<")
	var readers []func(*inspector, place) Map
	switch {
	case !isGeneric:
	case name == "map":
		readers = append(readers, swiss, gnuTree, llvmTree)
	case name == "hash":
		readers = append(readers, buckets)
	case name == "HashMap", name == "HashSet":
		readers = append(readers, hashbrown)
	case name == "BTreeMap", name == "BTreeSet":
		readers = append(readers, btree)
	case name == "multimap", name == "set", name == "multiset":
		readers = append(readers, gnuTree, llvmTree)
	case strings.HasPrefix(name, "unordered_"):
		readers = append(readers, gnuTable, llvmTable)
	}
	for _, read := range readers {
		in := &inspector{isSet: strings.HasSuffix(strings.ToLower(name), "set")}
		if m := read(in, place{s, 0}); !in.failed {
			if in.isSet {
				m.Value = Slots{}
			}
			return m, true
		}
	}
	return Map{}, false
}

// A place is a value inside another.
type place struct {
	t      btf.Type
	offset int
}

func (p place) size() int {
	size, _ := btf.Sizeof(p.t) // what has none fails elsewhere
	return size
}

// An inspector looks into a library's types. Once something is not as expected it has failed, and its answers mean nothing.
type inspector struct{ isSet, failed bool }

func (in *inspector) fail() place {
	in.failed = true
	return place{t: &btf.Void{}}
}

func membersOf(t btf.Type) []btf.Member {
	switch t := btf.UnderlyingType(t).(type) {
	case *btf.Struct:
		return t.Members
	case *btf.Union:
		return t.Members
	}
	return nil
}

// own finds a member by one of its names, in a struct or its bases.
func own(p place, names string) (place, bool) {
	for _, m := range membersOf(p.t) {
		inner := place{m.Type, p.offset + int(m.Offset.Bytes())}
		if m.Name != "" && slices.Contains(strings.Split(names, "|"), m.Name) {
			return inner, true
		}
		if m.Name == "" {
			if found, has := own(inner, names); has {
				return found, true
			}
		}
	}
	return place{}, false
}

// at follows a path of members. One that ends in "?" may be missing.
func (in *inspector) at(p place, path string) place {
	for step := range strings.SplitSeq(path, ".") {
		names, isOptional := strings.CutSuffix(step, "?")
		if inner, has := own(p, names); has {
			p = inner
		} else if !isOptional {
			return in.fail()
		}
	}
	return p
}

// word is the offset of a member that has 8 bytes.
func (in *inspector) word(p place, path string) int {
	if p = in.at(p, path); p.size() != 8 {
		in.fail()
	}
	return p.offset
}

func (in *inspector) target(p place) place {
	if pointer, is := btf.As[*btf.Pointer](p.t); is {
		return place{t: pointer.Target}
	}
	return in.fail()
}

// element returns an array's first.
func (in *inspector) element(p place) place {
	if array, is := btf.As[*btf.Array](p.t); is {
		return place{array.Type, p.offset}
	}
	return in.fail()
}

// stated returns the nth type that a container's DWARF has beside its members.
func (in *inspector) stated(p place, n int) place {
	if all := hidden.Elements(membersOf(p.t)); n < len(all) {
		if _, err := btf.Sizeof(all[n]); err == nil {
			return place{t: all[n]}
		}
	}
	return in.fail()
}

func slots(p place, stride int) Slots { return Slots{p.t, p.offset, stride} }

func swiss(in *inspector, m place) Map {
	groups := in.at(in.target(in.target(in.at(m, "dirPtr"))), "groups")
	group := in.target(in.at(groups, "data"))
	slot := in.element(in.at(group, "slots"))
	if in.word(group, "ctrl") != 0 || in.word(groups, "lengthMask") != groups.offset+8 || group.size() != 8+8*slot.size() {
		in.fail()
	}
	return Map{
		Layout: Swiss, Length: in.word(m, "used"), Links: [4]int{in.word(m, "dirPtr"), in.word(m, "dirLen"), groups.offset, group.size()},
		Key: slots(in.at(slot, "key"), slot.size()), Value: slots(in.at(slot, "elem"), slot.size()),
	}
}

func buckets(in *inspector, m place) Map {
	bucket := in.target(in.at(m, "buckets"))
	key, value := in.element(in.at(bucket, "keys")), in.element(in.at(bucket, "values"))
	if in.word(m, "oldbuckets") != in.word(m, "buckets")+8 || in.word(bucket, "overflow") != bucket.size()-8 {
		in.fail()
	}
	return Map{
		Layout: Buckets, Length: in.word(m, "count"), Links: [4]int{in.word(m, "buckets"), in.at(m, "B").offset, in.at(m, "flags").offset, bucket.size()},
		Key: slots(key, key.size()), Value: slots(value, value.size()),
	}
}

func hashbrown(in *inspector, m place) Map {
	raw := in.at(m, "base?.map?.table")
	table, entry := in.at(raw, "table"), in.stated(raw, 0)
	entry.offset = -entry.size()
	return Map{
		Layout: Hashbrown, Length: in.word(table, "items"), Links: [4]int{in.word(table, "ctrl"), in.word(table, "bucket_mask")},
		Key: slots(in.at(entry, "__0"), -entry.size()), Value: slots(in.at(entry, "__1"), -entry.size()),
	}
}

func btree(in *inspector, m place) Map {
	m = in.at(m, "map?")
	root := in.at(m, "root")
	variants := hidden.Variants(membersOf(root.t))
	some := slices.IndexFunc(variants, func(v hidden.Variant) bool { return v.Name == "Some" })
	if some < 0 {
		in.fail()
		return Map{}
	}
	root = in.at(place{variants[some].Type, root.offset}, "__0")
	leaf := in.target(in.at(root, "node.pointer"))
	key, value := in.stated(m, 0), in.stated(m, 1)
	key.offset, value.offset = in.at(leaf, "keys").offset, in.at(leaf, "vals").offset
	return Map{
		// A node with children is a leaf, and then its edges.
		Layout: BTree, Length: in.word(m, "length"), Links: [4]int{in.word(root, "node"), in.word(root, "height"), in.at(leaf, "len").offset, leaf.size()},
		Key: slots(key, key.size()), Value: slots(value, value.size()),
	}
}

// inNodes completes the Map of a C++ container, each of whose nodes has a pair or, in a set, a key.
func (in *inspector) inNodes(m Map, container place, storage string) Map {
	held := in.stated(container, 0)
	held.offset = in.at(in.target(in.stated(container, 1)), storage).offset
	if in.isSet {
		m.Key = slots(held, 0)
		return m
	}
	held = in.at(held, "__cc|__cc_?")
	m.Key, m.Value = slots(in.at(held, "first"), 0), slots(in.at(held, "second"), 0)
	return m
}

func gnuTree(in *inspector, m place) Map {
	tree := in.at(m, "_M_t")
	header := in.at(tree, "_M_impl._M_header")
	node := place{t: header.t}
	links := [4]int{in.word(header, "_M_parent"), in.word(node, "_M_left"), in.word(node, "_M_right")}
	return in.inNodes(Map{Layout: Tree, Length: in.word(tree, "_M_impl._M_node_count"), Links: links}, tree, "_M_storage")
}

func gnuTable(in *inspector, m place) Map {
	table := in.at(m, "_M_h")
	return in.inNodes(Map{Layout: List, Length: in.word(table, "_M_element_count"), Links: [4]int{in.word(table, "_M_before_begin")}}, table, "_M_storage")
}

// first is the offset of a word that libc++ may keep in a pair with something else, which is most often empty.
func (in *inspector) first(p place, names string) int {
	return in.word(p, names+".__value_?")
}

func llvmTree(in *inspector, m place) Map {
	tree := in.at(m, "__tree_")
	node := in.target(in.stated(tree, 1))
	links := [4]int{in.first(tree, "__pair1_|__end_node_"), in.word(node, "__left_"), in.word(node, "__right_")}
	return in.inNodes(Map{Layout: Tree, Length: in.first(tree, "__pair3_|__size_"), Links: links}, tree, "__value_")
}

func llvmTable(in *inspector, m place) Map {
	table := in.at(m, "__table_")
	return in.inNodes(Map{Layout: List, Length: in.first(table, "__p2_|__size_"), Links: [4]int{in.first(table, "__p1_|__first_node_")}}, table, "__value_")
}

// States reports whether MapOf or SequenceOf needs a type that a class of the libraries has as a parameter, or else as a typedef.
func States(class, name string, isParameter bool) bool {
	class, _, _ = strings.Cut(class, "<")
	wanted := typedefs[class]
	if isParameter {
		wanted = parameters[class]
	}
	return slices.Contains(wanted, name)
}

var parameters = map[string][]string{
	"Vec": {"T"}, "RawTable": {"T"}, "BTreeMap": {"K", "V"},
	"_Rb_tree": {"_Val"}, "_Hashtable": {"_Value"}, "__tree": {"_Tp"}, "__hash_table": {"_Tp"},
}

// Each of these points to a node.
var typedefs = map[string][]string{
	"_Rb_tree": {"_Link_type", "_Node_ptr"}, "_Hashtable": {"__node_ptr"}, "__tree": {"__node_pointer"}, "__hash_table": {"__node_pointer"},
}
