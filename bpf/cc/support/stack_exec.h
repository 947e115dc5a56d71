#include "stack_process.h"

// In execve and exit a thread keeps its registers for longer than the stack that they point to.

KT_CONSTANT kt_offsetof__task_struct__flags, kt_offsetof__task_struct__mm, kt_bitoffsetof__task_struct__in_execve;
KT_CONSTANT kt_offsetof__task_struct__real_parent, kt_offsetof__task_struct__vfork_done, kt_offsetof__mm_struct__end_code;
KT_CONSTANT kt_child;

KT_INLINE bool kt_in_exec(void *task)
{
	u64 bit = kt_bitoffsetof__task_struct__in_execve;
	return kt_kread((u64)task + bit / 8) >> bit % 8 & 1;
}

KT_INLINE bool kt_has_user_stack(void *task, void *mm)
{
	const u32 exiting = 4, never_executed = 0x40, kernel_thread = 0x00200000;
	u32 flags = KT_TYPED(u32, task, task_struct__flags);
	// A new program's memory has no end of code until it is filled.
	if (!mm || flags & kernel_thread || !KT_TYPED(u64, mm, mm_struct__end_code))
		return false;
	// Until its execve the -c command is a fork of ktrace, whose large stack and table would hold up the command's own.
	if (kt_child && flags & never_executed && kt_tid() == kt_child)
		return false;
	// A child of vfork wakes its parent, which writes over their stack, before it leaves their memory.
	void *parent = KT_TYPED(void *, task, task_struct__real_parent);
	if (KT_TYPED(void *, parent, task_struct__mm) != mm || KT_TYPED(void *, task, task_struct__vfork_done))
		return true;
	return !(flags & exiting) && !kt_in_exec(task);
}
