#include "stack_task_kernel.h"
#include "stack_user.h"
#include "task_ids.h"

// The user stack of the task that an iterator has reached. Only a sleepable program may read another task's
// memory, and that may not send records. So user space gets the registers under a cookie, and walks the stack itself.

KT_CONSTANT kt_offsetof__task_struct__sched_info__pcount;

struct kt_thread_report {
	u32 type, pid, tid, limit;
	u64 time, cookie;
	u64 runs; // how often it has been given a CPU: its stack is good for as long as that stands
	u64 thread_pointer, mixed;
	u64 registers[KT_SAVED_REGISTERS];
};

KT_STATIC void kt_task_ustack(void *ctx, struct kt_blob *dst, u32 frames, bool mixed, struct kt_thread_report *report)
{
	struct kt_unwind_shared *shared = kt_only(&kt_unwind_shared);
	void *task = kt_visited_task(ctx);
	kt_stack_seal(dst, KT_KERNEL_HEADER, 0, frames, 0);
	if (!task || !shared || !kt_has_user_stack(task, KT_TYPED(void *, task, task_struct__mm)))
		return;
	report->runs = KT_AT((u64)task, task_struct__sched_info__pcount);
	report->pid = kt_pid_of(kt_address_of(task));
	u64 end = KT_END_RUNNING, count = 0;
	if (!kt_is_on_cpu(task)) {
		void *regs = kt_task_pt_regs(task);
		bpf_probe_read_kernel(report->registers, 8 * (KT_ARM64 ? 33 : 20), (u64)regs);
		report->type = KT_THREAD_REPORT;
		report->tid = kt_tid_of(kt_address_of(task));
		report->limit = frames;
		report->time = dst->words[0];
		report->cookie = __sync_fetch_and_add(&shared->cookies, 1);
		report->thread_pointer = kt_thread_pointer((u64)task);
		report->mixed = mixed;
		dst->words[KT_USER_HEADER] = report->registers[KT_ARM64 ? 32 : 16];
		dst->words[KT_USER_HEADER + 1] = report->cookie;
		if (!dst->words[KT_USER_HEADER]) // io_uring's workers have memory, and no user code
			return;
		bool sent = kt_table_mask && !kt_is_32_bit(regs) && !kt_ringbuf_output(&kt_unwind_ring, report, sizeof(*report), 0);
		end = sent ? KT_END_COOKIE : KT_END_NO_TABLE;
		count = sent ? 2 : 1;
	}
	kt_stack_seal(dst, KT_USER_HEADER + count, report->pid, frames, 0);
	dst->words[0] = count ? report->time : dst->words[0];
	dst->words[1] |= end << KT_END_BIT;
	dst->words[2] = kt_process(task);
}
