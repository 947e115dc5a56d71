#include "stack_calls.h"
#include "stack_walk.h"

KT_CONSTANT kt_offsetof__task_struct__mm;
KT_CONSTANT kt_offsetof__task_struct__flags;
KT_CONSTANT kt_offsetof__task_struct__utask;
KT_CONSTANT kt_offsetof__uprobe_task__return_instances;
KT_CONSTANT kt_offsetof__pt_regs__ip;
KT_CONSTANT kt_offsetof__pt_regs__sp;
KT_CONSTANT kt_offsetof__pt_regs__bp;
KT_CONSTANT kt_offsetof__pt_regs__cs;

// The room past a stack's frames, for one stage at a time.
union kt_stack_work {
	struct kt_replay replay;
	struct kt_walk walk;
};
_Static_assert(sizeof(union kt_stack_work) <= 20 * 8, "object.StackWords leaves 20 words");

// kt_uprobe_state is not 0 once a uprobe has stepped the thread or replaced a return address.
KT_INLINE u64 kt_uprobe_state(void *task)
{
	if (kt_offsetof__task_struct__utask == KT_NO_MEMBER || !KT_TYPED(void *, task, task_struct__utask))
		return 0;
	return kt_peek((u64)task + kt_offsetof__task_struct__utask);
}

// kt_walk_in_kernel leaves the walk to the kernel, for 32-bit programs and for arm64.
KT_INLINE u64 kt_walk_in_kernel(void *ctx, void *regs, u64 *frames, u32 limit)
{
	const u64 user_stack = 1 << 8, link_register = 30 * 8;
	bool arm64 = kt_offsetof__pt_regs__bp == KT_NO_MEMBER;
	bool insert = arm64 && limit > 1 && KT_CONTEXT & KT_IN_USER_ENTRY && !(KT_CONTEXT & KT_IN_RETURN);
	long size = insert ? kt_get_stack(ctx, frames + 1, (limit - 1) * 8, user_stack) : kt_get_stack(ctx, frames, limit * 8, user_stack);
	if (size <= 0)
		return 0;
	if (insert) {
		frames[0] = frames[1];
		frames[1] = kt_peek((u64)regs + link_register);
	}
	return (u64)size / 8 + insert;
}

KT_INLINE u64 kt_walk_user(void *ctx, struct kt_walker *walker)
{
	const u16 user64_cs = 0x33;
	struct kt_walk *w = (void *)walker->decoder;
	void *task = kt_stack_task(), *regs = kt_task_pt_regs(task);
	if (kt_offsetof__pt_regs__bp == KT_NO_MEMBER || KT_TYPED(u16, regs, pt_regs__cs) != user64_cs)
		return kt_walk_in_kernel(ctx, regs, walker->frames, walker->limit);

	walker->frames[0] = w->pc = KT_TYPED(u64, regs, pt_regs__ip);
	w->sp = KT_TYPED(u64, regs, pt_regs__sp);
	w->bp = KT_TYPED(u64, regs, pt_regs__bp);
	w->hijacked = kt_uprobe_state(task);
	if (w->hijacked)
		w->hijacked = kt_peek(w->hijacked + kt_offsetof__uprobe_task__return_instances);
	w->count = w->cautious = 0;
	w->way = KT_BY_CODE;
	w->interrupted = 1;
	walker->memo = bpf_map_lookup_elem(&kt_code_memo, &w->count);
	if (!w->pc || !walker->memo) // io_uring's workers have memory, and no user code
		return 0;
	w->count = 1;
	bpf_loop(3 * walker->limit, kt_walk_step, walker, 0);
	return w->count;
}

KT_STATIC void kt_ustack(void *ctx, struct kt_blob *dst, u32 frames)
{
	const u32 kernel_thread = 0x00200000;
	void *task = kt_stack_task();
	u64 *pairs = dst->words + KT_USER_HEADER;
	u64 room = frames > KT_MOST_BRANCHES ? frames : KT_MOST_BRANCHES;
	union kt_stack_work *work = (void *)(pairs + 2 * KT_MOST_BRANCHES + room + 1);
	if (!frames || !KT_TYPED(void *, task, task_struct__mm) || KT_TYPED(u32, task, task_struct__flags) & kernel_thread) {
		kt_stack_seal(dst, KT_KERNEL_HEADER, 0, frames, 0);
		return;
	}

	// Stepping a thread stops its LBR, and a uretprobe pops entries from it.
	u64 calls = 0;
	if ((kt_lbr_mode == KT_LBR_CALL_STACK || kt_lbr_mode == KT_LBR_REPLAY) && !kt_uprobe_state(task)) {
		calls = kt_open_calls(ctx, pairs, &work->replay);
		if (calls >= frames)
			calls = frames - 1;
		KT_PIN(calls);
		if (calls > KT_MOST_BRANCHES)
			calls = 0;
	}

	dst->words[2] = kt_process(task);
	work->walk.broken = 0;
	struct kt_walker walker = {&work->walk.decoder, 0, dst->words[2], pairs + 2 * calls, frames};
	u64 count = kt_walk_user(ctx, &walker);
	KT_PIN(count);
	if (count > frames)
		count = frames;
	kt_stack_seal(dst, KT_USER_HEADER + 2 * calls + count, kt_pid(), frames, calls);
	dst->words[0] |= work->walk.broken;
}

// kt_ustack_depth counts the frames of the deeper of the stack's two sources.
KT_INLINE u32 kt_ustack_depth(const struct kt_blob *stack)
{
	if (stack->length <= KT_USER_HEADER * 8)
		return 0;
	u32 calls = (u8)(stack->words[1] >> 48), walked = stack->length / 8 - KT_USER_HEADER - 2 * calls;
	return walked > calls ? walked : calls + 1;
}
