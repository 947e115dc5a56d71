#include "base.h"

// Gathers the first entries of a program's map into an array, a step at a time; see btf/wire/walk.go.
// The map may be changing, so nothing in it is trusted: a walk that goes astray ends, and is marked as cut.
#define KT_WALKS

enum { KT_WALK_LIST, KT_WALK_TREE, KT_WALK_BTREE, KT_WALK_HASHBROWN, KT_WALK_SWISS, KT_WALK_BUCKETS };
enum { KT_WALK_ROOM = 4096, KT_WALK_PART = 1024, KT_WALK_DEPTH = 64, KT_WALK_STEPS = 2048 };

struct kt_walk_part {
	s32 first, stride, size;
};

struct kt_walk_plan {
	s32 kind, links[4];
	struct kt_walk_part key, value;
	s32 most;
};

struct kt_map_walk {
	union {
		struct kt_walk_plan plan;
		u64 settings[8];
	};
	u64 map, total, found, used, steps;
	u64 over, cut;
	u64 node;
	// The entry to copy next, unless slot is 0.
	u64 holder, slot;
	// A table has groups of 8 slots. full has the top bit of a byte for each that is yet to be taken from node.
	u64 full, group, groups;
	// Go has several tables, or arrays of buckets.
	u64 table, tables, directory;
	// A tree's nodes above this one, and in a B-tree how far each has got.
	u64 depth, height, above[KT_WALK_DEPTH], taken[KT_WALK_DEPTH];
	u8 entries[KT_WALK_ROOM + 2 * KT_WALK_PART];
};

// Says to user space that the object has this code.
KT_CONSTANT kt_walks_maps;

KT_INLINE u64 kt_map_walk_read(struct kt_map_walk *w, u64 address, u64 size)
{
	u64 word = 0;
	w->over |= kt_read(&word, size, address);
	asm volatile("" ::: "memory"); // or the verifier's paths would multiply
	return word;
}

// kt_map_walk_take has the next step copy the entry in a slot of a node.
KT_INLINE void kt_map_walk_take(struct kt_map_walk *w, u64 node, u64 slot)
{
	w->holder = node;
	w->slot = slot + 1;
}

KT_INLINE void kt_map_walk_copy(struct kt_map_walk *w)
{
	s64 node = w->holder, slot = w->slot - 1;
	const struct kt_walk_part *key = &w->plan.key, *value = &w->plan.value;
	u64 key_size = kt_at_most(key->size, KT_WALK_PART), value_size = kt_at_most(value->size, KT_WALK_PART);
	u64 at = kt_at_most(w->used, KT_WALK_ROOM), value_at = kt_at_most(at + (key_size + 7) / 8 * 8, KT_WALK_ROOM + KT_WALK_PART);
	w->over = 1;
	if (kt_read(w->entries + at, key_size, node + key->first + slot * key->stride) ||
	    kt_read(w->entries + value_at, value_size, node + value->first + slot * value->stride))
		return;
	w->used = value_at + (value_size + 7) / 8 * 8;
	w->over = w->slot = 0;
	w->found++;
}

#define KT_LINK(w, base, i, size) kt_map_walk_read(w, (base) + (w)->plan.links[i], size)

KT_INLINE void kt_map_walk_list(struct kt_map_walk *w)
{
	w->node = w->steps ? kt_map_walk_read(w, w->node, 8) : KT_LINK(w, w->map, 0, 8);
	kt_map_walk_take(w, w->node, 0);
}

KT_INLINE void kt_map_walk_tree(struct kt_map_walk *w)
{
	if (!w->steps) {
		w->node = KT_LINK(w, w->map, 0, 8);
	} else if (w->node) {
		w->over = w->depth >= KT_WALK_DEPTH;
		w->above[w->depth++ % KT_WALK_DEPTH] = w->node;
		w->node = KT_LINK(w, w->node, 1, 8);
	} else {
		w->over = !w->depth;
		u64 node = w->above[--w->depth % KT_WALK_DEPTH];
		kt_map_walk_take(w, node, 0);
		w->node = KT_LINK(w, node, 2, 8);
	}
}

// A node of n entries has 2n+1 places: its edges, and the entries between them.
KT_INLINE void kt_map_walk_btree(struct kt_map_walk *w)
{
	if (!w->steps) {
		w->above[0] = KT_LINK(w, w->map, 0, 8);
		w->height = KT_LINK(w, w->map, 1, 8);
		w->taken[0] = 0;
		w->over |= w->height >= KT_WALK_DEPTH;
		return;
	}
	u64 node = w->above[w->depth % KT_WALK_DEPTH], place = w->taken[w->depth % KT_WALK_DEPTH]++;
	if (place > 2 * KT_LINK(w, node, 2, 2)) {
		w->over |= !w->depth--;
	} else if (place % 2) {
		kt_map_walk_take(w, node, place / 2);
	} else if (w->depth < w->height) {
		u64 child = KT_LINK(w, node + place / 2 * 8, 3, 8), below = ++w->depth % KT_WALK_DEPTH;
		w->above[below] = child;
		w->taken[below] = 0;
	}
}

#define KT_TOP_BITS 0x8080808080808080ULL

// The entries lie below the control bytes, the first one highest.
KT_INLINE void kt_map_walk_hashbrown(struct kt_map_walk *w)
{
	if (!w->steps) {
		w->table = KT_LINK(w, w->map, 0, 8);
		w->groups = KT_LINK(w, w->map, 1, 8) / 8 + 1;
		w->group = 0;
	}
	w->over |= w->group >= w->groups;
	w->node = w->table + 8 * w->group * w->plan.key.stride;
	w->full = ~kt_map_walk_read(w, w->table + 8 * w->group++, 8) & KT_TOP_BITS;
}

// A small map is one group. In a larger one's directory a table may come several times in a row.
KT_INLINE void kt_map_walk_swiss(struct kt_map_walk *w)
{
	if (!w->steps) {
		w->group = w->directory = KT_LINK(w, w->map, 0, 8);
		w->tables = KT_LINK(w, w->map, 1, 8);
		w->groups = !w->tables;
		w->table = 0;
	} else if (w->groups) {
		w->node = w->group;
		w->full = ~kt_map_walk_read(w, w->node, 8) & KT_TOP_BITS;
		w->group += w->plan.links[3];
		w->groups--;
	} else {
		w->over = !w->tables--;
		u64 table = kt_map_walk_read(w, w->directory, 8);
		w->directory += 8;
		if (table == w->table)
			return;
		w->table = table;
		w->group = KT_LINK(w, table, 2, 8);
		w->groups = KT_LINK(w, table + 8, 2, 8) + 1;
	}
}

// A map that grows has each entry either in its old buckets or in the new. A slot's byte is below 5 if it has none.
KT_INLINE void kt_map_walk_buckets(struct kt_map_walk *w)
{
	const u64 same_size = 8, least = 0x0505050505050505;
	if (!w->steps) {
		w->tables = 2;
		w->groups = w->node = 0;
		return;
	}
	u64 next = w->node ? kt_map_walk_read(w, w->node + w->plan.links[3] - 8, 8) : 0;
	if (!next && !w->groups) {
		w->over |= !w->tables;
		u64 is_old = --w->tables & 1;
		w->group = KT_LINK(w, w->map + 8 * is_old, 0, 8);
		w->groups = w->group ? 1ULL << (KT_LINK(w, w->map, 1, 1) & 63) >> (is_old && !(KT_LINK(w, w->map, 2, 1) & same_size)) : 0;
		w->node = 0;
		return;
	}
	if (!next) {
		next = w->group;
		w->group += w->plan.links[3];
		w->groups--;
	}
	u64 tops = kt_map_walk_read(w, next, 8);
	w->node = next;
	w->full = (tops | ((tops | KT_TOP_BITS) - least)) & KT_TOP_BITS;
}

KT_INLINE void kt_map_walk_begin(struct kt_map_walk *w, u64 map, u64 total)
{
	w->map = map;
	w->total = total;
	w->found = w->used = w->steps = w->over = w->full = w->depth = w->slot = 0;
}

// kt_map_walk_step reports whether there is more to do.
KT_GLOBAL int kt_map_walk_step(struct kt_map_walk *w)
{
	if (!w)
		return 0;
	if (w->over || w->found >= w->total || w->found >= (u32)w->plan.most || w->steps >= KT_WALK_STEPS) {
		w->cut = w->found < w->total;
		return 0;
	}
	if (w->slot) {
		kt_map_walk_copy(w);
		return 1;
	}
	if (w->full) {
		u64 lowest = w->full & -w->full;
		w->full ^= lowest;
		kt_map_walk_take(w, w->node, (lowest >> 7) * 0x0001020304050607 >> 56);
		return 1;
	}
	switch (w->plan.kind) {
	case KT_WALK_LIST:
		kt_map_walk_list(w);
		break;
	case KT_WALK_TREE:
		kt_map_walk_tree(w);
		break;
	case KT_WALK_BTREE:
		kt_map_walk_btree(w);
		break;
	case KT_WALK_HASHBROWN:
		kt_map_walk_hashbrown(w);
		break;
	case KT_WALK_SWISS:
		kt_map_walk_swiss(w);
		break;
	default:
		kt_map_walk_buckets(w);
	}
	w->steps++;
	return 1;
}
