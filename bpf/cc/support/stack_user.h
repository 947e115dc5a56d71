#include "counters.h"
#include "stack_calls.h"
#include "stack_exec.h"
#include "stack_unwind.h"
#include "stack_walk.h"

KT_CONSTANT kt_offsetof__task_struct__utask;
KT_CONSTANT kt_offsetof__pt_regs__ip;
KT_CONSTANT kt_offsetof__pt_regs__sp;
KT_CONSTANT kt_offsetof__pt_regs__cs;

// The memory of one stage at a time.
union kt_stack_work {
	struct kt_replay replay;
	struct kt_walk walk;
	struct kt_unwinder unwinder;
};

// kt_uprobe_state is not 0 once a uprobe has stepped the thread or replaced a return address.
KT_INLINE u64 kt_uprobe_state(void *task)
{
	if (kt_offsetof__task_struct__utask == KT_NO_MEMBER || !KT_TYPED(void *, task, task_struct__utask))
		return 0;
	return kt_kread((u64)task + kt_offsetof__task_struct__utask);
}

KT_INLINE bool kt_is_32_bit(void *regs)
{
	const u64 user64_cs = 0x33, pstate = 33 * 8, aarch32 = 0x10;
	return KT_ARM64 ? kt_kread((u64)regs + pstate) & aarch32 : KT_TYPED(u16, regs, pt_regs__cs) != user64_cs;
}

// kt_walk_in_kernel leaves the walk by frame pointers to the kernel, for 32-bit programs and for arm64.
KT_INLINE u64 kt_walk_in_kernel(void *ctx, void *regs, u64 *frames, u32 limit)
{
	const u64 user_stack = 1 << 8, link_register = 30 * 8, unsigned_bits = (1ULL << 48) - 1;
	// The kernel ignores the link register, which alone has the caller of a function that has saved nothing yet.
	bool insert = KT_ARM64 && limit > 1 && !kt_is_32_bit(regs);
	long size = insert ? kt_get_stack(ctx, frames + 1, (limit - 1) * 8, user_stack) : kt_get_stack(ctx, frames, limit * 8, user_stack);
	if (size <= 0)
		return 0;
	if (insert) {
		frames[0] = frames[1];
		frames[1] = (kt_kread((u64)regs + link_register) & unsigned_bits) | (u64)!KT_AT_ENTRY << KT_GUESSED_BIT;
	}
	return (u64)size / 8 + insert;
}

// kt_stand_at_site undoes the instructions that an entry's breakpoint has been moved past, and finishes a return instruction.
KT_INLINE void kt_stand_at_site(void *regs, u64 *pc, u64 *sp)
{
	const u64 link_register = 30 * 8;
	u64 shortcut = KT_RELOC(KT_RELOC_SHORTCUT);
	*pc -= (u8)shortcut;
	*sp += shortcut >> 8;
	if (!(KT_CONTEXT & KT_AT_EXIT))
		return;
	if (KT_ARM64)
		*pc = kt_kread((u64)regs + link_register);
	else
		bpf_probe_read_user(pc, 8, *sp);
	*sp += KT_RETURN_ADDRESS_SIZE;
}

// kt_walk_user is a function of its own, so that its variables take no stack from the deeper walk by tables.
KT_STATIC u64 kt_walk_user(void *task, struct kt_walk *w, u64 process, u64 *frames, u32 limit)
{
	struct kt_walker walker = {&w->decoder, kt_only(&kt_code_memo), process, frames, limit};
	void *regs = kt_task_pt_regs(task);
	u64 utask = kt_uprobe_state(task);
	w->pc = KT_TYPED(u64, regs, pt_regs__ip);
	w->sp = KT_TYPED(u64, regs, pt_regs__sp);
	kt_stand_at_site(regs, &w->pc, &w->sp);
	frames[0] = w->pc;
	w->bp = KT_TYPED(u64, regs, pt_regs__bp);
	w->hijacked = utask ? KT_AT(utask, uprobe_task__return_instances) : 0;
	w->count = w->cautious = w->broken = 0;
	w->way = KT_BY_CODE;
	w->interrupted = 1;
	if (!w->pc || !walker.memo) // io_uring's workers have memory, and no user code
		return 0;
	w->count = 1;
	bpf_loop(3 * limit, kt_walk_step, &walker, 0);
	return w->count;
}

KT_INLINE void kt_take_ustack(void *ctx, struct kt_blob *dst, u32 frames, union kt_stack_work *work, kt_unwind_callback step)
{
	void *task = kt_stack_task(), *mm = KT_TYPED(void *, task, task_struct__mm);
	u64 *pairs = dst->words + KT_USER_HEADER;
	if (!frames || !kt_has_user_stack(task, mm)) {
		kt_stack_seal(dst, KT_KERNEL_HEADER, 0, frames, 0);
		return;
	}

	// Stepping a thread stops its LBR, and a uretprobe pops entries from it. In a
	// context switch it may still hold the calls of the thread before.
	u64 calls = 0;
	if ((kt_lbr_mode == KT_LBR_CALL_STACK || kt_lbr_mode == KT_LBR_REPLAY) && !(KT_CONTEXT & KT_IN_SWITCH) && !kt_uprobe_state(task)) {
		calls = kt_open_calls(ctx, pairs, &work->replay);
		if (calls >= frames)
			calls = frames - 1;
		KT_PIN(calls);
		if (calls > KT_MAX_BRANCHES)
			calls = 0;
	}

	dst->words[1] = kt_pid();
	dst->words[2] = kt_process(task);
	void *regs = kt_task_pt_regs(task);
	u64 count, end = KT_END_UNTOLD, broken = 0, *walked = pairs + 2 * calls;
	if (kt_is_32_bit(regs) || (KT_ARM64 && !kt_table_mask)) {
		count = kt_at_most(kt_walk_in_kernel(ctx, regs, walked, frames), frames);
	} else if (kt_table_mask) {
		struct kt_unwinder *u = &work->unwinder;
		u->pid = dst->words[1];
		u->process = dst->words[2];
		bpf_probe_read_kernel(u->saved, 8 * (KT_ARM64 ? 33 : 20), (u64)regs);
		kt_stand_at_site(regs, &u->saved[KT_ARM64 ? 32 : 16], &u->saved[KT_ARM64 ? 31 : 19]);
		count = kt_at_most(kt_unwind(u, mm, kt_uprobe_state(task), walked, frames, step), frames + 1);
		end = u->end;
		dst->words[2] += u->files;
		// The last thing that execve sets is the registers.
		if (end == KT_END_NOT_CODE && !u->count && kt_in_exec(task))
			count = 0, end = KT_END_OUTERMOST;
	} else {
		count = kt_at_most(kt_walk_user(task, &work->walk, dst->words[2], walked, frames), frames);
		broken = work->walk.broken;
	}
	kt_stack_seal(dst, KT_USER_HEADER + 2 * calls + count, dst->words[1], frames, calls);
	dst->words[0] |= broken;
	dst->words[1] |= end << KT_END_BIT;
}

KT_STATIC void kt_ustack(void *ctx, struct kt_blob *dst, u32 frames, union kt_stack_work *work)
{
	kt_take_ustack(ctx, dst, frames, work, kt_unwind_step);
}

// kt_ustack_depth counts the frames of the deeper of the stack's two sources, and an interpreter's. Those behind a cookie are not known yet.
KT_INLINE u32 kt_ustack_depth(const struct kt_blob *stack, u32 unknown)
{
	if (stack->length <= KT_USER_HEADER * 8)
		return 0;
	u32 calls = (u8)(stack->words[1] >> 48), cookie = stack->words[1] >> KT_END_BIT == KT_END_COOKIE;
	if (cookie)
		kt_count(unknown);
	u32 walked = stack->length / 8 - KT_USER_HEADER - 2 * calls - cookie - !!(stack->words[1] & KT_MIXED);
	return walked > calls ? walked : calls + 1;
}
