#include "areas.h"
#include "digest.h"
#include "stack_process.h"

KT_CONSTANT kt_offsetof__task_struct__mm, kt_offsetof__vm_area_struct__vm_file, kt_offsetof__file__f_inode;
KT_CONSTANT kt_offsetof__inode__i_ino, kt_offsetof__inode__i_generation;

// The file is part of the value, since another may take its address later.
KT_STATIC void kt_usym(struct kt_blob *dst, u64 address, struct kt_area_search *search)
{
	dst->words[2] = kt_process(kt_stack_task());
	search->mm = KT_AT(bpf_get_current_task(), task_struct__mm);
	u64 file = search->mm && kt_find_area(search, address) && search->value ? KT_AT(search->value, vm_area_struct__vm_file) : 0;
	if (file) {
		u64 inode = KT_AT(file, file__f_inode);
		dst->words[2] += kt_mix(KT_AT(inode, inode__i_ino), (u32)KT_AT(inode, inode__i_generation));
	}
	dst->words[KT_USER_HEADER] = address;
	kt_stack_seal(dst, KT_USER_HEADER + 1, kt_pid(), 1, 0);
}
