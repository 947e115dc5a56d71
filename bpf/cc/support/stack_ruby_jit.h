#include "stack_ruby_names.h"

// The way out of the code that Ruby's JITs make, which only keeps the native walk whole: the VM's own frames have the names.
//
// The VM enters such code by a call through a register. However many Ruby calls follow, YJIT has one native frame. On x86-64 that holds
// only pushed registers, and has no frame pointer without --yjit-perf. On arm64 it has one, and so has each of ZJIT's frames.

enum { KT_RUBY_USUALLY_PUSHED = 3, KT_RUBY_MAX_PUSHED = 12 };
// How far below its frame pointer an entry's frame reaches, and how large ZJIT's frames and all its code are taken to be.
enum { KT_RUBY_ENTRY_FRAME = 32, KT_RUBY_MAX_JIT_FRAME = 4096, KT_RUBY_MAX_JIT_CODE = 128 << 20 };

// What a word on the stack is: no return address, one of the VM's after a call through a register, or one elsewhere.
// In a child, the VM's code is not in memory until it has run there.
enum { KT_RUBY_NO_RETURN, KT_RUBY_RETURN_TO_VM, KT_RUBY_RETURN_ELSEWHERE, KT_RUBY_ABSENT_VM_CODE };

// kt_ruby_judge says what an address is, and leaves it in w->pc.
KT_GLOBAL int kt_ruby_judge(struct kt_ruby_walk *w, u64 address)
{
	const u32 blr = 0xd63f0000, blr_mask = 0xfffffc1f, bl = 0x25, call_register = 0xd0ff, call_register_mask = 0xf8ff, call = 0xe8;
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	if (!w || !shared)
		return KT_RUBY_NO_RETURN;
	struct kt_interp_walk *walk = &w->walk;
	w->pc = address;
	if (KT_ARM64) // without its signature
		w->pc &= KT_AT(walk->unwinder.mm, mm_struct__task_size) - 1;
	u64 before = kt_interp_peek(walk, w->pc - 8);
	bool by_register = KT_ARM64 ? (before >> 32 & blr_mask) == blr : (before >> 48 & call_register_mask) == call_register;
	const struct kt_interp_build *build = &shared->builds[walk->found >> KT_BUILD_BIT];
	if (w->pc - kt_interp_base(walk) - build->code_start < build->code_end - build->code_start)
		return by_register ? KT_RUBY_RETURN_TO_VM : before ? KT_RUBY_NO_RETURN : KT_RUBY_ABSENT_VM_CODE;
	bool is_direct = KT_ARM64 ? before >> 58 == bl : (u8)(before >> 24) == call;
	return by_register || is_direct ? KT_RUBY_RETURN_ELSEWHERE : KT_RUBY_NO_RETURN;
}

KT_INLINE int kt_ruby_return_at(struct kt_ruby_walk *w, u64 slot)
{
	return kt_ruby_judge(w, kt_interp_peek(&w->walk, slot));
}

// kt_ruby_is_jitted reports whether the native walk is in a JIT's code. While YJIT compiles, the code that has called it may not be executable.
KT_INLINE bool kt_ruby_is_jitted(struct kt_ruby_walk *w)
{
	struct kt_unwinder *u = &w->walk.unwinder;
	if (u->end)
		return !u->exact && kt_ruby_judge(w, u->pc) == KT_RUBY_RETURN_ELSEWHERE;
	return !kt_find_code(u, u->pc) && !u->code.file;
}

// kt_ruby_is_nested reports whether a frame is ZJIT's, inside another of those. Its slots may still hold what earlier calls left.
KT_INLINE bool kt_ruby_is_nested(struct kt_ruby_walk *w, u64 sp, u64 fp)
{
	return fp - sp < KT_RUBY_MAX_JIT_FRAME && kt_interp_peek(&w->walk, fp) - fp < KT_RUBY_MAX_JIT_FRAME &&
	       kt_ruby_return_at(w, fp + 8) == KT_RUBY_RETURN_ELSEWHERE && w->pc - w->walk.unwinder.pc + KT_RUBY_MAX_JIT_CODE < 2 * KT_RUBY_MAX_JIT_CODE;
}

// kt_ruby_find_return gives the slot of the address at which the VM has entered a JIT's code, or 0. It leaves that address in w->pc.
KT_INLINE u64 kt_ruby_find_return(struct kt_ruby_walk *w, u64 sp, u64 fp)
{
	if (KT_ARM64 || fp - sp == KT_RUBY_ENTRY_FRAME) {
		int found = kt_ruby_return_at(w, fp + 8);
		if (found == KT_RUBY_RETURN_TO_VM || (KT_ARM64 && found == KT_RUBY_ABSENT_VM_CODE))
			return fp + 8;
	}
	if (KT_ARM64 || kt_ruby_is_nested(w, sp, fp))
		return 0;
#pragma nounroll
	for (int pushed = 0; pushed <= KT_RUBY_MAX_PUSHED; pushed++, sp += 8) {
		int found = kt_ruby_return_at(w, sp);
		if (found == KT_RUBY_RETURN_TO_VM || (found == KT_RUBY_ABSENT_VM_CODE && pushed == KT_RUBY_USUALLY_PUSHED))
			return sp;
	}
	return 0;
}

KT_GLOBAL int kt_ruby_leave(struct kt_ruby_walk *w)
{
	if (!w || !kt_ruby_is_jitted(w))
		return KT_INTERP_DONE;
	struct kt_interp_walk *walk = &w->walk;
	u64 fp = kt_jit_register(walk, KT_FP), slot = kt_ruby_find_return(w, kt_jit_register(walk, KT_SP), fp);
	if (!slot)
		return KT_INTERP_DONE;
	kt_jit_return(walk, w->pc, slot + 8, slot == fp + 8 ? kt_interp_peek(walk, fp) : fp);
	walk->word = kt_jit_word(0, KT_NO_POSITION);
	return KT_INTERP_FRAME;
}
