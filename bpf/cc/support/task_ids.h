#include "task.h"

// The ids of any task. The offsets in task.h are set only in a pid namespace or under --follow, so these have their own.
KT_CONSTANT kt_offsetof__task_struct__pid;
KT_CONSTANT kt_offsetof__task_struct__tgid;

KT_INLINE u32 kt_pid_of(u64 task)
{
	return kt_pid_namespace ? kt_task_pid(task) : kt_kread(task + kt_offsetof__task_struct__tgid);
}

KT_INLINE u32 kt_tid_of(u64 task)
{
	return kt_pid_namespace ? kt_task_tid(task) : kt_kread(task + kt_offsetof__task_struct__pid);
}

KT_INLINE u64 kt_first_thread(void)
{
	return kt_kread(bpf_get_current_task() + kt_offsetof__task_struct__group_leader);
}
