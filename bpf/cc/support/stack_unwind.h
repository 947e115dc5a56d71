#include "stack_copy.h"

// The walk by unwind tables. runtime/internal/stack/unwind/walk.go does the same to a copy of a stack.

KT_CONSTANT kt_offsetof__mm_struct__uprobes_state__xol_area, kt_offsetof__xol_area__vaddr;
KT_CONSTANT kt_offsetof__uprobe_task__return_instances, kt_offsetof__uprobe_task__active_uprobe;
KT_CONSTANT kt_offsetof__uprobe_task__xol_vaddr, kt_offsetof__uprobe_task__vaddr;

#define KT_RETURN_ADDRESS_SIZE (KT_ARM64 ? 0 : 8)

// kt_restore_hijacked puts back a return address that a uretprobe has replaced.
KT_GLOBAL int kt_restore_hijacked(struct kt_unwinder *u, u64 stack)
{
#pragma nounroll
	for (int i = 0; i < KT_MAX_HIJACKED && u && u->hijacked; i++) {
		u64 instance = u->hijacked, theirs = KT_AT(instance, return_instance__stack);
		// On arm64 a frame pointer gives only a lower bound of the stack pointer at entry.
		if (theirs == stack || (KT_ARM64 && theirs > stack))
			u->pc = KT_AT(instance, return_instance__orig_ret_vaddr);
		if (theirs > stack && !KT_ARM64)
			break;
		u->hijacked = KT_AT(instance, return_instance__next);
		if (theirs >= stack)
			break;
	}
	return 0;
}

// kt_recover finds the caller's value of tracked[i], and gives its bit of known, and 4 bits up that of deferred.
KT_INLINE u32 kt_recover(struct kt_unwinder *u, const struct kt_place *place, u32 i, u64 *value)
{
	*value = u->tracked[i];
	if (place->base == KT_SAME)
		return (u->known | u->deferred << 4) & 0x11 << i;
	u32 known = 1;
	if (place->base == KT_CFA) {
		*value = u->tracked[KT_CFA & 3];
	} else {
		known = kt_register(u, place->base) & 1;
		*value = u->value;
	}
	*value += place->offset;
	return (known | place->load << 4) << i;
}

// kt_apply_rule moves to the caller, or else returns why it cannot, and leaves the frame as it was.
KT_GLOBAL int kt_apply_rule(struct kt_unwinder *u)
{
	if (!u || !(u->rule.cfa.base - KT_SP <= 1U ? kt_tracked(u, u->rule.cfa.base) : kt_register(u, u->rule.cfa.base)))
		return KT_END_NO_RULE;
	const struct kt_rule *rule = &u->rule;
	u64 *cfa = &u->tracked[KT_CFA & 3], *next = u->node;
	*cfa = u->value + rule->cfa_offset;
	if (rule->cfa.load && bpf_probe_read_user(cfa, 8, *cfa))
		return KT_END_UNREADABLE;
	*cfa += rule->cfa.offset;

	if (!(kt_recover(u, &rule->pc, 0, &next[3]) & 1))
		return KT_END_NO_RULE;
	if (rule->pc.load && !kt_stack_word(u, next[3], &next[3]))
		return KT_END_UNREADABLE;
	// A process starts with 0 in its link register, and its table says so only an instruction later.
	if (KT_ARM64 && !rule->pc.load && !next[3])
		return KT_END_OUTERMOST;
	next[4] = kt_recover(u, &rule->sp, KT_SP & 3, &next[0]);
	next[4] |= kt_recover(u, &rule->fp, KT_FP & 3, &next[1]);
	next[4] |= kt_recover(u, &rule->bx, KT_BX & 3, &next[2]);
	u->tracked[KT_SP & 3] = next[0];
	u->tracked[KT_FP & 3] = next[1];
	u->tracked[KT_BX & 3] = next[2];
	u->known = next[4] & 7;
	u->deferred = next[4] >> 4;

	u->pc = next[3];
	if (KT_ARM64) // without its signature
		u->pc &= KT_AT(u->mm, mm_struct__task_size) - 1;
	if (u->pc == u->trampoline)
		kt_restore_hijacked(u, *cfa - KT_RETURN_ADDRESS_SIZE);
	u->exact = rule->kind == KT_PREEMPTED;
	u->interrupted = u->at_entry = u->guessed = 0;
	return 0;
}

// kt_follow_frame_pointer is kt_apply_rule for code that has no rule of its own.
KT_GLOBAL int kt_follow_frame_pointer(struct kt_unwinder *u)
{
	const u64 largest_frame = 16 << 20;
	if (!u)
		return KT_END_NO_RULE;
	bool switched = u->rule.kind == KT_SWITCHED, guessed = !switched || u->interrupted;
	u->rule = (struct kt_rule){KT_CALL, KT_RETURN_ADDRESS_SIZE, {KT_SP}, {KT_CFA}, {KT_CFA, true, -8}, {KT_SAME}, {KT_SAME}};
	if (u->at_entry) {
		if (KT_ARM64)
			u->rule.pc = (struct kt_place){30};
		return kt_apply_rule(u);
	}

	bool on_known_stack = kt_register(u, KT_SP) && !switched;
	u64 sp = u->value;
	if (!kt_register(u, KT_FP))
		return KT_END_NO_RULE;
	if (!u->value)
		return switched ? KT_END_OUTERMOST : KT_END_NO_RULE;
	if (u->value & 7 || (on_known_stack && u->value - sp > largest_frame))
		return KT_END_NO_RULE;
	u->rule.cfa_offset = 16;
	u->rule.cfa.base = KT_FP;
	u->rule.sp.base = KT_ARM64 ? KT_LOST : KT_CFA;
	u->rule.fp = (struct kt_place){KT_CFA, true, -16};
	u->rule.bx.base = KT_LOST;
	if (kt_apply_rule(u))
		return KT_END_NO_RULE;
	u->guessed = guessed;
	return 0;
}

// kt_leave_code moves to the caller by u->rule, or else returns why the walk ends.
KT_INLINE int kt_leave_code(struct kt_unwinder *u)
{
	u32 kind = u->rule.kind;
	if (kind == KT_OUTERMOST || (kind == KT_CLONE && kt_register(u, 0) && !u->value))
		return KT_END_OUTERMOST;
	if (kind == KT_SIGNAL) {
		// Where the kernel's signal frame has the registers.
		u64 offset = KT_ARM64 ? 312 : 40, count = KT_ARM64 ? 33 : 17;
		if (!kt_register(u, KT_SP) || bpf_probe_read_user(u->saved, 8 * count, u->value + offset))
			return KT_END_UNREADABLE;
		kt_interrupt(u, true);
		u->at_entry = 0;
		return 0;
	}
	int end = kind == KT_NO_RULE || kind == KT_SWITCHED ? KT_END_NO_RULE : kt_apply_rule(u);
	return end == KT_END_NO_RULE ? kt_follow_frame_pointer(u) : end;
}

// kt_enter_code finds the rule of u->pc. It returns 0 or KT_END_COOKIE if that is a frame, and otherwise why the walk ends before it.
KT_INLINE int kt_enter_code(struct kt_unwinder *u, u32 limit)
{
	struct kt_unwind_shared *shared = kt_only(&kt_unwind_shared);
	struct kt_table_words *tables = kt_only(&kt_tables);
	if (u->count >= limit || !shared || !tables)
		return KT_END_LIMIT;
	// A call can be the last instruction of its function.
	u64 address = u->pc - !u->exact;
	if (kt_recall_rule(u, shared, tables, address))
		return 0;
	int end = 0;
	if (address - u->code.start >= u->code.end - u->code.start) {
		end = kt_find_code(u, address);
		if (end == KT_END_NOT_CODE)
			return u->guessed ? KT_END_NO_RULE : end;
	}
	if (end) {
		// User space has its own account of the mappings.
		u->code.file = u->rule.kind = 0;
	} else {
		u32 rule = kt_find_rule(u, address);
		u->files = kt_mix(u->files, u->code.file >> 32);
		if (u->code.table != KT_NOT_LOADED)
			kt_remember_rule(u, shared, address, rule);
		if (u->code.table != KT_NOT_LOADED || u->starved || u->count + 1 == limit)
			return 0;
	}
	if (kt_copy_stack(u, limit - u->count))
		return KT_END_COOKIE;
	u->starved = 1;
	return end;
}

struct kt_unwind_run {
	struct kt_unwinder *unwinder;
	u64 *frames;
	u64 limit;
};

// kt_keep_frame stores the frame that kt_enter_code has found, and moves to its caller. It returns 1 once the walk has ended.
KT_INLINE long kt_keep_frame(struct kt_unwind_run *run)
{
	struct kt_unwinder *u = run->unwinder;
	u32 end = u->end;
	u64 count = u->count;
	KT_PIN(count);
	if (count >= run->limit || (end && end != KT_END_COOKIE))
		return 1;
	// Only the first frame is exact without saying so.
	run->frames[count] = u->pc | (u64)u->guessed << KT_GUESSED_BIT;
	if (count && (u->exact || u->rule.kind == KT_SIGNAL))
		run->frames[count] |= KT_EXACT;
	u->count = count + 1;
	if (end) {
		run->frames[count + 1] = u->cookie;
		return 1;
	}
	u->end = kt_leave_code(u);
	return u->end ? 1 : 0;
}

static __attribute__((unused)) long kt_unwind_step(u64 step, struct kt_unwind_run *run)
{
	run->unwinder->end = kt_enter_code(run->unwinder, run->limit);
	return kt_keep_frame(run);
}

typedef long kt_unwind_callback(u64 step, struct kt_unwind_run *run);

// kt_start_unwinding readies u, whose saved holds the thread's pt_regs.
KT_GLOBAL int kt_start_unwinding(struct kt_unwinder *u, u64 utask)
{
	if (!u)
		return 0;
	kt_interrupt(u, false);
	u->files = u->count = u->starved = 0;
	u->window_start = KT_NO_WINDOW;
	u->code.start = u->code.end = u->trampoline = u->hijacked = 0;
#pragma unroll
	for (int i = 0; i < KT_RECENT_CODE; i++)
		u->recent[i].start = u->recent[i].end = 0;
	if (utask) {
		u->trampoline = KT_AT(KT_AT(u->mm, mm_struct__uprobes_state__xol_area), xol_area__vaddr);
		u->hijacked = KT_AT(utask, uprobe_task__return_instances);
		// The thread is about to run the copy of a probed instruction.
		if (KT_AT(utask, uprobe_task__active_uprobe) && u->pc == KT_AT(utask, uprobe_task__xol_vaddr))
			u->pc = KT_AT(utask, uprobe_task__vaddr);
	}
	return 0;
}

// kt_unwind stores up to limit frames, and then perhaps a cookie. It returns how many words that is, and sets u->end.
KT_INLINE u64 kt_unwind(struct kt_unwinder *u, void *mm, u64 utask, u64 *frames, u64 limit, kt_unwind_callback step)
{
	enum { max_steps = 1 << 16 }; // a JIT takes several for a frame
	struct kt_unwind_run run = {u, frames, limit};
	struct kt_unwind_shared *shared = kt_only(&kt_unwind_shared);
	u->end = KT_END_OUTERMOST;
	u->at_entry = KT_AT_ENTRY;
	u->mm = (u64)mm;
	kt_start_unwinding(u, utask);
	// io_uring's workers have memory, and no user code.
	if (!shared || !u->pc)
		return 0;
	u->layout = kt_layout(u, shared, mm);
	frames[0] = u->pc; // even if it is no code, as after a call through a bad pointer
	bpf_loop(max_steps, step, &run, 0);
	if (u->end == KT_END_UNTOLD || (u->end == KT_END_NO_RULE && u->count == limit))
		u->end = KT_END_LIMIT;
	else if (u->end == KT_END_NO_RULE && u->starved)
		u->end = KT_END_NO_TABLE;
	return (u->count ?: 1) + (u->end == KT_END_COOKIE);
}
