#include "base.h"

// Only x86 has the first of these.
KT_CONSTANT kt_offsetof__task_struct__thread_info__status, kt_offsetof__task_struct__thread_info__flags;

KT_INLINE bool kt_in_32bit_call(void)
{
	const u64 ts_compat = 1 << 1, tif_32bit = 1 << 22;
	if (kt_offsetof__task_struct__thread_info__status < 1 << 16)
		return kt_kread(bpf_get_current_task() + kt_offsetof__task_struct__thread_info__status) & ts_compat;
	return kt_kread(bpf_get_current_task() + kt_offsetof__task_struct__thread_info__flags) & tif_32bit;
}
