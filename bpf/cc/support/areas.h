#include "base.h"

// From an address to its mapping. bpf_find_vma will not do: it fails while another thread holds
// the mmap lock, and works only once with interrupts off. So this reads the process's maple tree
// without a lock, believes a result only if the area itself agrees, and otherwise tries again.

KT_CONSTANT kt_offsetof__mm_struct__mm_mt__ma_root, kt_offsetof__maple_range_64__slot, kt_offsetof__maple_arange_64__slot;
KT_CONSTANT kt_offsetof__vm_area_struct__vm_start, kt_offsetof__vm_area_struct__vm_end, kt_offsetof__vm_area_struct__vm_mm;

#define KT_AT(pointer, member) kt_kread((pointer) + kt_offsetof__##member)

enum { KT_MAPLE_WORDS = 32 };

struct kt_area_search {
	u64 mm, value, node[KT_MAPLE_WORDS];
};

// kt_maple_child replaces the node in search->value by its child that covers an address, and reports whether that is a node too.
// A node is its parent, then the last address of each child but the last, and then the children.
KT_GLOBAL int kt_maple_child(struct kt_area_search *search, u64 address)
{
	enum { leaf = 1, with_gaps = 3, most_pivots = 15 };
	if (!search)
		return 0;
	u64 type = search->value >> 3 & 15;
	u64 pivots = (type == with_gaps ? kt_offsetof__maple_arange_64__slot : kt_offsetof__maple_range_64__slot) / 8 - 1;
	bpf_probe_read_kernel(search->node, sizeof(search->node), search->value & ~255ULL);
	u64 child = 0;
#pragma nounroll
	for (; child < most_pivots; child++) {
		KT_PIN(child);
		if (child >= pivots || search->node[1 + child] - 1 >= address - 1) // a pivot of 0 ends a node that is not full
			break;
	}
	search->value = search->node[(1 + pivots + child) % KT_MAPLE_WORDS];
	return type > leaf;
}

// kt_find_area puts the vm_area_struct of an address into search->value, or 0 if it has none. It fails if the tree was being changed.
KT_GLOBAL int kt_find_area(struct kt_area_search *search, u64 address)
{
	enum { tries = 3, most_levels = 8 };
	if (!search)
		return 0;
#pragma nounroll
	for (int try = 0; try < tries; try++) {
		search->value = KT_AT(search->mm, mm_struct__mm_mt__ma_root);
#pragma nounroll
		for (int level = 0; level < most_levels && kt_maple_child(search, address); level++)
			;
		u64 area = search->value;
		if (area && KT_AT(area, vm_area_struct__vm_start) <= address && address < KT_AT(area, vm_area_struct__vm_end) &&
		    KT_AT(area, vm_area_struct__vm_mm) == search->mm)
			return 1;
	}
	return !search->value;
}
