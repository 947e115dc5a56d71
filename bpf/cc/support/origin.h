#include "base.h"

// A probe cannot read a page that the process has not touched yet, and that is
// where its string constants start out. Such a page holds what its file does, so
// the probe says which file that is, and user space reads it; see btf/decode/fault.go.

KT_CONSTANT kt_offsetof__vm_area_struct__vm_start, kt_offsetof__vm_area_struct__vm_end, kt_offsetof__vm_area_struct__vm_flags;
KT_CONSTANT kt_offsetof__vm_area_struct__vm_pgoff, kt_offsetof__vm_area_struct__vm_file, kt_offsetof__vm_area_struct__anon_vma;
KT_CONSTANT kt_offsetof__file__f_inode, kt_offsetof__inode__i_ino, kt_offsetof__inode__i_generation;
KT_CONSTANT kt_offsetof__inode__i_sb, kt_offsetof__super_block__s_dev;

KT_HELPER(158, void *, kt_origin_task, void);
KT_HELPER(180, long, kt_origin_area, void *task, u64 address, void *callback, void *state, u64 flags);

struct kt_origin {
	u64 address;
	u64 inode;
	u32 device, generation;
	u64 start, end, page; // the mapping, and its first page in the file
	u32 size, mark; // what the probe meant to read
};

KT_STATIC long kt_origin_fill(void *task, void *pointer, struct kt_origin **state)
{
	enum { VM_READ = 1, VM_WRITE = 2 };
	struct kt_origin *origin = *state;
	// Through memory the pointer becomes a number, to which any offset may be added.
	*(void *volatile *)&origin->start = pointer;
	u64 area = *(volatile u64 *)&origin->start;

	// Without an anon_vma, no page of the mapping has ever had a private copy.
	u64 access = kt_kread(area + kt_offsetof__vm_area_struct__vm_flags) & (VM_READ | VM_WRITE);
	if (access != VM_READ || kt_kread(area + kt_offsetof__vm_area_struct__anon_vma))
		return 0;
	u64 inode = kt_kread(kt_kread(area + kt_offsetof__vm_area_struct__vm_file) + kt_offsetof__file__f_inode);
	origin->inode = kt_kread(inode + kt_offsetof__inode__i_ino);
	origin->generation = kt_kread(inode + kt_offsetof__inode__i_generation);
	origin->device = kt_kread(kt_kread(inode + kt_offsetof__inode__i_sb) + kt_offsetof__super_block__s_dev);
	origin->start = kt_kread(area + kt_offsetof__vm_area_struct__vm_start);
	origin->end = kt_kread(area + kt_offsetof__vm_area_struct__vm_end);
	origin->page = kt_kread(area + kt_offsetof__vm_area_struct__vm_pgoff);
	return 0;
}

// kt_origin_find reports whether origin->address is in a read-only mapping of a file.
KT_INLINE bool kt_origin_find(struct kt_origin *origin)
{
	struct kt_origin *state = origin;
	origin->inode = 0;
#ifdef KT_MIRRORS
	if (KT_CONTEXT & KT_IN_MIRROR) // the current task is ktrace's
		return false;
#endif
	kt_origin_area(kt_origin_task(), origin->address, kt_origin_fill, &state, 0);
	return origin->inode;
}
