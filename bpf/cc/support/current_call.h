#include "compat.h"

// The system call that a thread is in, from the registers that it has saved. An offset is that of a word among them.

KT_CONSTANT kt_offsetof__task_struct__flags;

KT_INLINE u64 kt_saved_word(u64 offset)
{
	return kt_kread((u64)kt_task_pt_regs(kt_get_current_task_btf()) + offset);
}

// An interrupt or a fault saves -1 as the number. The kernel's own threads have saved nothing.
KT_INLINE s32 kt_current_call(u64 offset)
{
	const u32 kernel_thread = 0x200000, io_worker = 0x10;
	u32 flags = *(u32 *)((char *)kt_get_current_task_btf() + kt_offsetof__task_struct__flags);
	s32 number = kt_saved_word(offset);
	return number < 0 || flags & (kernel_thread | io_worker) || kt_in_32bit_call() ? -1 : number;
}
