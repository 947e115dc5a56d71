#include "stack_ruby_names.h"

// The way out of the code that Ruby's JITs make, which only keeps the native walk whole: the VM's own frames have the names.
//
// The VM enters such code by a call through a register. However many Ruby calls follow, YJIT has one native frame. On x86-64 that holds
// only pushed registers, and has no frame pointer without --yjit-perf. On arm64 it has one, and so has each of ZJIT's frames.

enum { KT_RUBY_USUALLY_PUSHED = 3, KT_RUBY_MAX_PUSHED = 12, KT_RUBY_MAX_JIT_FRAME = 4096 };

// What a word on the stack is: no return address, one of the VM's after a call through a register, or one elsewhere.
// In a child, the VM's code is not in memory until it has run there.
enum { KT_RUBY_NO_RETURN, KT_RUBY_RETURN_TO_VM, KT_RUBY_RETURN_ELSEWHERE, KT_RUBY_ABSENT_VM_CODE };

// kt_ruby_return_at puts the word in a slot into w->pc, and says what it is.
KT_GLOBAL int kt_ruby_return_at(struct kt_ruby_walk *w, u64 slot)
{
	const u32 blr = 0xd63f0000, blr_mask = 0xfffffc1f, call_register = 0xd0ff, call_register_mask = 0xf8ff, call_direct = 0xe8;
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	if (!w || !shared)
		return KT_RUBY_NO_RETURN;
	struct kt_interp_walk *walk = &w->walk;
	w->pc = kt_interp_peek(walk, slot);
	if (KT_ARM64) // without its signature
		w->pc &= KT_AT(walk->unwinder.mm, mm_struct__task_size) - 1;
	u64 before = kt_interp_peek(walk, w->pc - 8);
	bool by_register = KT_ARM64 ? (before >> 32 & blr_mask) == blr : (before >> 48 & call_register_mask) == call_register;
	const struct kt_interp_build *build = &shared->builds[walk->found >> KT_BUILD_BIT];
	if (w->pc - kt_interp_base(walk) - build->code_start < build->code_end - build->code_start)
		return by_register ? KT_RUBY_RETURN_TO_VM : before ? KT_RUBY_NO_RETURN : KT_RUBY_ABSENT_VM_CODE;
	return by_register || (u8)(before >> 24) == call_direct ? KT_RUBY_RETURN_ELSEWHERE : KT_RUBY_NO_RETURN;
}

KT_GLOBAL int kt_ruby_leave(struct kt_ruby_walk *w)
{
	if (!w)
		return KT_INTERP_DONE;
	struct kt_interp_walk *walk = &w->walk;
	if (kt_find_code(&walk->unwinder, walk->unwinder.pc) || walk->unwinder.code.file)
		return KT_INTERP_DONE;
	u64 slot = kt_jit_register(walk, KT_SP), fp = kt_jit_register(walk, KT_FP);
	// A frame pointer comes first, since ZJIT's frames have slots that still hold what earlier calls left.
	int found = KT_ARM64 || fp - slot < KT_RUBY_MAX_JIT_FRAME ? kt_ruby_return_at(w, fp + 8) : KT_RUBY_NO_RETURN;
	if (found == KT_RUBY_RETURN_TO_VM || (KT_ARM64 && found == KT_RUBY_ABSENT_VM_CODE)) {
		slot = fp + 8;
		fp = kt_interp_peek(walk, fp);
	} else if (KT_ARM64 || found == KT_RUBY_RETURN_ELSEWHERE) {
		return KT_INTERP_DONE;
	} else {
#pragma nounroll
		for (int pushed = 0;; pushed++, slot += 8) {
			found = kt_ruby_return_at(w, slot);
			if (found == KT_RUBY_RETURN_TO_VM || (found == KT_RUBY_ABSENT_VM_CODE && pushed == KT_RUBY_USUALLY_PUSHED))
				break;
			if (pushed == KT_RUBY_MAX_PUSHED)
				return KT_INTERP_DONE;
		}
	}
	kt_jit_return(walk, w->pc, slot + 8, fp);
	walk->word = kt_jit_word(0, KT_NO_POSITION);
	return KT_INTERP_FRAME;
}
