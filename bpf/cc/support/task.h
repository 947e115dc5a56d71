#include "base.h"

KT_CONSTANT kt_pid_namespace;

// The runtime sets these only where they can matter; see SectionPIDLayout in bpf/object/layout.go.
#define KT_PID_LAYOUT SEC(".rodata.pids") KT_CONSTANT
KT_PID_LAYOUT kt_offsetof__task_struct__group_leader;
KT_PID_LAYOUT kt_offsetof__task_struct__thread_pid;
KT_PID_LAYOUT kt_offsetof__pid__level;
KT_PID_LAYOUT kt_offsetof__pid__numbers;
KT_PID_LAYOUT kt_offsetof__upid__nr;
KT_PID_LAYOUT kt_offsetof__upid__ns;
KT_PID_LAYOUT kt_sizeof__upid;
KT_PID_LAYOUT kt_offsetof__pid_namespace__ns__inum;

#define KT_PID_LEVELS 33

// kt_upid finds a thread's struct upid in ktrace's pid namespace, or gives 0 if it has none there.
// It is global so that the verifier checks its loop once.
KT_GLOBAL u64 kt_upid(u64 task)
{
	u64 pid = kt_kread(task + kt_offsetof__task_struct__thread_pid);
	u64 upid = pid + kt_offsetof__pid__numbers;
	if (!kt_pid_namespace)
		return pid ? upid : 0;
	u64 levels = (u32)kt_kread(pid + kt_offsetof__pid__level);
#pragma nounroll
	for (u64 level = 0; level < KT_PID_LEVELS; level++, upid += kt_sizeof__upid) {
		// Otherwise clang joins the two bounds into one that the verifier of 6.1 cannot follow.
		KT_PIN(level);
		if (level > levels)
			break;
		if ((u32)kt_kread(kt_kread(upid + kt_offsetof__upid__ns) + kt_offsetof__pid_namespace__ns__inum) == kt_pid_namespace)
			return upid;
	}
	return 0;
}

KT_INLINE u32 kt_task_tid(u64 task)
{
	u64 upid = kt_upid(task);
	return upid ? kt_kread(upid + kt_offsetof__upid__nr) : 0;
}

KT_INLINE u32 kt_task_pid(u64 task)
{
	return kt_task_tid(kt_kread(task + kt_offsetof__task_struct__group_leader));
}

KT_INLINE u32 kt_pid(void)
{
	return kt_pid_namespace ? kt_task_pid(bpf_get_current_task()) : bpf_get_current_pid_tgid() >> 32;
}

KT_INLINE u32 kt_tid(void)
{
	return kt_pid_namespace ? kt_task_tid(bpf_get_current_task()) : (u32)bpf_get_current_pid_tgid();
}
