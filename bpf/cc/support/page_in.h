#include "areas.h"
#include "args_record.h"
#include "follow.h"

// A probe cannot wait for a page, and a program that can may not send records. So this one runs
// first, and maps the pages of the strings that the probe will read; see runtime/internal/kernel/attach/paging.go.
//
// The thread must not wait for anything that it would not have: a server behind FUSE or NFS, a
// userfaultfd's handler, a device. So a file's page is mapped only if a local file system has it in memory already.

KT_HELPER(148, long, kt_copy_from_user, void *dst, u32 size, u64 address);
// It fails, and does not wait, while the process's mappings are locked.
KT_HELPER(180, long, kt_with_area, void *task, u64 address, void *callback, void *state, u64 flags);

KT_CONSTANT kt_page_size;
KT_CONSTANT kt_offsetof__vm_area_struct__vm_flags, kt_offsetof__vm_area_struct__vm_file, kt_offsetof__vm_area_struct__vm_pgoff;
KT_CONSTANT kt_offsetof__vm_area_struct__vm_userfaultfd_ctx__ctx;
KT_CONSTANT kt_offsetof__file__f_mapping, kt_offsetof__address_space__host, kt_offsetof__address_space__i_pages__xa_head;
KT_CONSTANT kt_offsetof__inode__i_sb, kt_offsetof__super_block__s_magic, kt_offsetof__xa_node__shift, kt_offsetof__xa_node__slots;

KT_INLINE bool kt_is_local(u32 magic)
{
	enum { EXT = 0xef53, XFS = 0x58465342, BTRFS = 0x9123683e, F2FS = 0xf2f52010, TMPFS = 0x01021994, RAMFS = 0x858458f6, SQUASHFS = 0x73717368, EROFS = 0xe0f5e1e2 };
	return magic == EXT || magic == XFS || magic == BTRFS || magic == F2FS || magic == TMPFS || magic == RAMFS || magic == SQUASHFS || magic == EROFS;
}

// kt_is_cached reports whether the page cache has a page of a file, and is not reading it.
KT_GLOBAL int kt_is_cached(u64 mapping, u64 index)
{
	const u64 internal = 2, slot_bits = 6, slots = 64, locked = 1;
	u64 entry = KT_AT(mapping, address_space__i_pages__xa_head);
#pragma nounroll
	for (int level = 0; level < 8 && (entry & 3) == internal; level++) {
		u64 first = entry - internal + kt_offsetof__xa_node__slots, shift = KT_AT(entry - internal, xa_node__shift) & 63;
		if (index >> shift >> slot_bits)
			return 0;
		entry = kt_kread(first + 8 * (index >> shift));
		index &= (1ULL << shift) - 1;
		if ((entry & 3) == internal && entry >> 2 < slots) // a large folio is in the first of its slots
			entry = kt_kread(first + 8 * (entry >> 2));
	}
	// Without nodes the array has only the first page. A folio starts with its flags.
	bool has_nodes = KT_AT(mapping, address_space__i_pages__xa_head) & internal;
	return entry && !(entry & 3) && (has_nodes || !index) && !(kt_kread(entry) & locked);
}

// kt_is_at_hand reports whether a fault at an address would be served at once.
KT_GLOBAL int kt_is_at_hand(u64 area, u64 address)
{
	enum { VM_READ = 1, VM_PFNMAP = 0x400, VM_IO = 0x4000 };
	if ((KT_AT(area, vm_area_struct__vm_flags) & (VM_READ | VM_PFNMAP | VM_IO)) != VM_READ)
		return 0;
	if (kt_offsetof__vm_area_struct__vm_userfaultfd_ctx__ctx != 0xffffffff && KT_AT(area, vm_area_struct__vm_userfaultfd_ctx__ctx))
		return 0;
	u64 file = KT_AT(area, vm_area_struct__vm_file);
	if (!file)
		return 0;
	u64 mapping = KT_AT(file, file__f_mapping);
	if (!kt_is_local(KT_AT(KT_AT(KT_AT(mapping, address_space__host), inode__i_sb), super_block__s_magic)))
		return 0;
	return kt_is_cached(mapping, KT_AT(area, vm_area_struct__vm_pgoff) + (address - KT_AT(area, vm_area_struct__vm_start)) / kt_page_size);
}

struct kt_paging {
	u64 address, end, at_hand;
	u8 text[128];
};

KT_STATIC long kt_page_in_check(void *task, void *area, struct kt_paging *p)
{
	// Through memory the pointer becomes a number, to which any offset may be added.
	p->at_hand = kt_is_at_hand(kt_kread((u64)&area), p->address);
	return 0;
}

// kt_page_in_step reads on in a string, as far as the end of its page.
KT_STATIC long kt_page_in_step(u32 step, struct kt_paging *p)
{
	const u64 room = sizeof(p->text);
	u64 address = p->address, left = kt_page_size - (address & (kt_page_size - 1)), size = kt_at_most(left, room - 1);
	if (address >= p->end)
		return 1;
	// The helper's last byte is always a NUL, so one more is asked for, but not from the next page.
	bool is_last = left < room;
	long length = bpf_probe_read_user_str(p->text, kt_at_most(size + !is_last, room), address);
	if (length < 0) {
		p->at_hand = 0;
		if (!kt_wanted() || kt_with_area(kt_get_current_task_btf(), address, kt_page_in_check, p, 0) || !p->at_hand || kt_copy_from_user(p->text, 1, address))
			return 1;
		length = bpf_probe_read_user_str(p->text, kt_at_most(size + !is_last, room), address);
	}
	u8 last = 1;
	if (length < (long)(size + !is_last) || (is_last && (bpf_probe_read_user(&last, 1, address + size - 1) || !last)))
		return 1;
	p->address = address + size + kt_unknown_zero; // with bounds that grow, the verifier would follow every turn
	return 0;
}

// kt_is_mapped spares most strings the walk: all that the probe may read of them is in one page, which is there.
KT_INLINE bool kt_is_mapped(struct kt_paging *p)
{
	return (p->address ^ (p->end - 1)) < kt_page_size && !bpf_probe_read_user(p->text, 1, p->address);
}

// Each string has three relocations: how long it may be, or 0 if there is none, and two that say where it is.
enum { KT_RELOC_PAGED_SHAPE = 64, KT_RELOC_PAGED_PROCESS, KT_RELOC_PAGED };
enum { KT_PAGED_REGISTERS, KT_PAGED_RECORD, KT_PAGED_OPERANDS };

#define KT_PAGE_IN(i)                                                                                                         \
	if (KT_RELOC(KT_RELOC_PAGED + 3 * i)) {                                                                               \
		u64 shape = KT_RELOC(KT_RELOC_PAGED_SHAPE), address;                                                          \
		if (shape == KT_PAGED_REGISTERS)                                                                              \
			address = KT_ARG(ctx, 0, KT_RELOC_PAGED + 3 * i + 1);                                                 \
		else if (shape == KT_PAGED_RECORD)                                                                            \
			address = KT_FIELD(kt_arguments(ctx), KT_RELOC_PAGED + 3 * i + 1);                                    \
		else                                                                                                          \
			address = kt_usdt_arg(ctx, KT_RELOC(KT_RELOC_PAGED + 3 * i + 1), KT_RELOC(KT_RELOC_PAGED + 3 * i + 2)); \
		p.address = kt_untagged(address);                                                                             \
		p.end = p.address + KT_RELOC(KT_RELOC_PAGED + 3 * i);                                                         \
		if (address && !kt_is_mapped(&p))                                                                             \
			bpf_loop(512, kt_page_in_step, &p, 0);                                                                \
	}

SEC("kprobe") int kt_page_in(void *ctx)
{
	u64 process = KT_RELOC(KT_RELOC_PAGED_PROCESS);
	if (kt_state == KT_LIVE && (!kt_follow || kt_is_followed(kt_pid())) && (!process || process == kt_pid())) {
		struct kt_paging p = {};
		KT_PAGE_IN(0)
		KT_PAGE_IN(1)
		KT_PAGE_IN(2)
	}
	return KT_RELOC(KT_RELOC_PAGED_SHAPE) == KT_PAGED_RECORD; // 0 would hide a tracepoint's event from perf's other users
}
