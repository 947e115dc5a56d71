#include "stack.h"

// The kernel's stack of the task that an iterator has reached.

KT_HELPER(141, long, kt_get_task_stack, void *task, void *dst, u32 size, u64 flags);

KT_CONSTANT kt_offsetof__task_struct__on_cpu;

// kt_visited_task is the second word of the context, in each iterator that has a task.
KT_INLINE void *kt_visited_task(void *ctx)
{
	return ((void **)ctx)[1];
}

// The stack of a task that is on a CPU changes as it is read.
KT_INLINE bool kt_is_on_cpu(void *task)
{
	return kt_kread((u64)task + kt_offsetof__task_struct__on_cpu) & 1;
}

KT_STATIC void kt_task_kstack(void *ctx, struct kt_blob *dst, u32 frames)
{
	void *task = kt_visited_task(ctx);
	s64 size = 0;
	if (task && !kt_is_on_cpu(task))
		size = kt_get_task_stack(task, dst->words + KT_KERNEL_HEADER, frames * 8, 0);
	kt_stack_seal(dst, KT_KERNEL_HEADER + kt_at_most(size < 0 ? 0 : (u64)size / 8, frames), 0, frames, 0);
}
