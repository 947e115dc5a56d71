package wire

// WalkKind is a way in which a program's map keeps its entries.
type WalkKind int32

// The kinds, in the order of capture_walk.h, with what each has in Walk.Links. The walk starts with the cursor at the map.
const (
	// WalkList follows nodes that start with the next one's address: where the map has the first.
	WalkList WalkKind = iota
	// WalkTree goes through a binary tree in order: where the map has the root, and a node its left and its right child.
	WalkTree
	// WalkBTree is Rust's: where the map has the root and its height, and a node its length and its edges.
	WalkBTree
	// WalkHashbrown is Rust's table: where the map has the control bytes and the mask of its buckets.
	WalkHashbrown
	// WalkSwiss is Go's from 1.24: where the map has the directory and its length, where a table has its groups, and their size.
	WalkSwiss
	// WalkBuckets is Go's earlier one: where the map has the buckets, their logarithm and the flags, and their size.
	WalkBuckets
)

// The limits of a walk: KT_WALK_ROOM and KT_WALK_PART.
const (
	// WalkRoom is the most bytes of entries that it gathers.
	WalkRoom = 4096
	// MaxWalkPart is the most that a key or a value may have.
	MaxWalkPart = 1024
)

// WalkPart says where a node has its keys, or its values.
type WalkPart struct{ First, Stride, Size int32 }

// Walk is struct kt_walk_plan: how to gather a map's entries, each a key and then a value at a multiple of 8.
type Walk struct {
	Kind       WalkKind
	Links      [4]int32
	Key, Value WalkPart
	// Most is how many entries are wanted.
	Most int32
}

// ValueOffset returns where a gathered entry has its value.
func (w Walk) ValueOffset() int32 { return (w.Key.Size + 7) &^ 7 }

// EntrySize returns the size of a gathered entry.
func (w Walk) EntrySize() int32 { return w.ValueOffset() + (w.Value.Size+7)&^7 }

// Ops returns the operations that walk, once the count is the map's number of entries.
func (w Walk) Ops() (ops []Op) {
	words := []int32{
		int32(w.Kind), w.Links[0], w.Links[1], w.Links[2], w.Links[3],
		w.Key.First, w.Key.Stride, w.Key.Size, w.Value.First, w.Value.Stride, w.Value.Size, w.Most,
	}
	for i := 0; i < len(words); i += 2 {
		ops = append(ops, Op{Code: OpSetWalk, Width: uint8(i / 2), Size: uint32(words[i]), Other: words[i+1]})
	}
	return append(ops, Op{Code: OpWalk})
}
