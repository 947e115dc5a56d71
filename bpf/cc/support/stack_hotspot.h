#include "stack_hotspot_code.h"

// The frames of HotSpot. An interpreted frame has a frame pointer, and a compiled one has its size in its
// code blob, so a frame that has made a call is left exactly. A sample may come while a frame is half built, or in
// a stub that has none. Then the places where its caller can be are tried in turn, and each must prove itself by the frame after it.

enum { KT_HOTSPOT_BETWEEN, KT_HOTSPOT_IN_SCOPES, KT_HOTSPOT_SEARCHING };

// The words of an interpreted frame, from 9 below its frame pointer on.
enum { KT_HOTSPOT_METHOD = 6, KT_HOTSPOT_LAST_SP, KT_HOTSPOT_SENDER_SP, KT_HOTSPOT_LINK, KT_HOTSPOT_RETURN, KT_HOTSPOT_FRAME_WORDS };
enum { KT_HOTSPOT_LARGEST_FRAME = 1 << 20, KT_HOTSPOT_NEAR = 4096 };

KT_INLINE bool kt_hotspot_interprets(const struct kt_hotspot_walk *w, u64 pc)
{
	return pc - w->interpreter < w->interpreter_size;
}

// kt_hotspot_load_frame reports whether there is a whole interpreted frame at a frame pointer, and loads its method.
// It leaves the frame's caller in w->caller, its bytecode pointer in w->low, and its stack pointer at its last call, or 0, in w->high.
KT_GLOBAL int kt_hotspot_load_frame(struct kt_hotspot_walk *w, u64 fp)
{
	if (!w)
		return 0;
	const u64 *frame = w->walk.object, start = fp - 8 * KT_HOTSPOT_LINK;
	if (start - w->sp > KT_HOTSPOT_LARGEST_FRAME || !kt_interp_load(&w->walk, start, 8 * KT_HOTSPOT_FRAME_WORDS))
		return 0;
	w->caller.pc = frame[KT_HOTSPOT_RETURN];
	w->caller.sp = frame[KT_HOTSPOT_SENDER_SP];
	w->caller.fp = frame[KT_HOTSPOT_LINK];
	w->low = frame[KT_ARM64 ? 0 : 1];
	w->high = frame[KT_HOTSPOT_LAST_SP];
	if (w->high && w->layout.relative_last_sp)
		w->high = fp + 8 * w->high;
	w->method = frame[KT_HOTSPOT_METHOD];
	// On arm64 a frame may lie in what its caller has not used of its own. A native method has no bytecodes, and at first no pointer to them.
	return w->caller.sp - fp + KT_HOTSPOT_LARGEST_FRAME < 2 * KT_HOTSPOT_LARGEST_FRAME && kt_hotspot_load_method(w) && (w->low - w->bytecodes <= w->bytecodes_size || !(w->low | w->bytecodes_size));
}

KT_INLINE bool kt_hotspot_follows_call(struct kt_hotspot_walk *w, u64 pc)
{
	const u32 call = 0x25, call_register = 0xd63f0000; // arm64's bl and blr
	u64 before = kt_interp_peek(&w->walk, pc - 8);
	return KT_ARM64 ? before >> 58 == call || (before >> 32 & ~(31 << 5)) == call_register : kt_ends_in_call(before);
}

// kt_hotspot_can_return reports whether w->caller is a frame of Java's that has made a call.
KT_GLOBAL int kt_hotspot_can_return(struct kt_hotspot_walk *w)
{
	if (!w || w->caller.sp - w->sp > KT_HOTSPOT_NEAR)
		return 0;
	u64 pc = w->caller.pc;
	if (pc == w->call_stub_return)
		return w->caller.fp - w->caller.sp < KT_HOTSPOT_NEAR;
	if (!kt_hotspot_find_blob(w, pc) || !w->frame_size || !kt_hotspot_follows_call(w, pc))
		return 0;
	return kt_hotspot_heap_of(w, kt_interp_peek(&w->walk, w->caller.sp + w->frame_size - 8)) != KT_HOTSPOT_HEAPS;
}

// The places of an interrupted frame's caller. The interpreter's callees are given the caller's stack pointer in a register.
enum { KT_AT_METHOD_ENTRY, KT_NO_FRAME, KT_IN_ADAPTER, KT_RETURN_POPPED, KT_AT_METHOD_EXIT, KT_FP_PUSHED, KT_FROM_INTERPRETER, KT_OWN_FRAME, KT_SOMEWHERE };

// kt_hotspot_propose fills w->caller for w->trial. Its pc is 0 if that cannot be the place.
KT_GLOBAL int kt_hotspot_propose(struct kt_hotspot_walk *w)
{
	enum { rax = 0 };
	if (!w)
		return 0;
	struct kt_interp_walk *walk = &w->walk;
	w->caller.pc = KT_ARM64 ? kt_jit_register(walk, KT_LINK_REGISTER) : kt_interp_peek(walk, w->sp);
	w->caller.sp = kt_jit_register(walk, w->layout.sender_register);
	w->caller.fp = w->fp;
	switch (w->trial) {
	case KT_AT_METHOD_ENTRY:
	case KT_IN_ADAPTER:
		return 0;
	case KT_NO_FRAME:
		w->caller.sp = w->sp + KT_RETURN_ADDRESS_SIZE;
		return 0;
	case KT_RETURN_POPPED:
		w->caller.pc = KT_ARM64 ? 0 : kt_jit_register(walk, rax);
		return 0;
	case KT_AT_METHOD_EXIT:
		w->caller.sp = kt_jit_register(walk, KT_ARM64 ? 9 : KT_BX);
		return 0;
	case KT_FROM_INTERPRETER:
		w->caller.pc = kt_hotspot_load_frame(w, w->fp) && w->high - w->sp < KT_HOTSPOT_NEAR / 16 ? w->interpreter : 0;
		w->caller.fp = w->fp;
		return 0;
	}
	// The rest have a saved frame pointer, and then the return address.
	u64 record = w->trial == KT_OWN_FRAME ? w->fp : w->trial == KT_FP_PUSHED ? w->sp : w->sp + 8 * (w->trial - KT_SOMEWHERE - 1);
	kt_interp_load(walk, record, 16);
	w->caller.pc = record + 8 - w->sp < KT_HOTSPOT_NEAR && (w->trial != KT_FP_PUSHED || walk->object[0] == w->fp) ? walk->object[1] : 0;
	w->caller.sp = record + 16;
	w->caller.fp = walk->object[0];
	return 0;
}

// kt_hotspot_search tries the next place. One that is only somewhere on the stack may be left from an earlier call, so it is a guess.
KT_INLINE int kt_hotspot_search(struct kt_hotspot_walk *w)
{
	enum { max_words = 128 };
	if (w->trial > KT_SOMEWHERE + max_words)
		return KT_INTERP_DONE;
	kt_hotspot_propose(w);
	if (KT_ARM64)
		w->caller.pc &= KT_AT(w->walk.unwinder.mm, mm_struct__task_size) - 1;
	bool is_guess = w->trial++ >= KT_SOMEWHERE;
	if (kt_hotspot_interprets(w, w->caller.pc)) {
		w->key = w->caller.fp;
		if (kt_hotspot_load_frame(w, w->key))
			kt_jit_return(&w->walk, w->interpreter + 1, w->sp, w->key);
		else if (is_guess && kt_hotspot_load_frame(w, w->fp))
			kt_jit_return(&w->walk, w->interpreter + 1, w->sp, w->fp);
	} else if (kt_hotspot_can_return(w)) {
		kt_jit_return(&w->walk, w->caller.pc, w->caller.sp, w->caller.fp);
	}
	if (w->walk.stage == KT_HOTSPOT_BETWEEN)
		w->walk.unwinder.guessed = is_guess;
	return KT_INTERP_AGAIN;
}

// kt_hotspot_built_x86 gives how much of its frame compiled code has, return address included, when it is interrupted at an offset.
KT_GLOBAL int kt_hotspot_built_x86(struct kt_hotspot_walk *w, u64 offset)
{
	enum { window = 32, push_fp = 0x55, pop_fp = 0x5d, ret = 0xc3, ja = 0x870f, compare_sp = 0x273b49, move_fp = 0xec8b4855, subtract_sp = 0xec8148 };
	if (!w)
		return 0;
	u8 *code = (u8 *)w->walk.piece;
	bpf_probe_read_user(code, window + 8, w->pc - window);
	u64 next = w->walk.piece[window / 8];
	if ((s64)offset >= KT_HOTSPOT(s16, w, frame_complete)) {
		if ((u8)next == ret || (next & 0x3fffff) == compare_sp || ((u16)next == ja && (u8)(next >> 48) == ret))
			return 8;
		return (u8)next == pop_fp ? 16 : w->frame_size;
	}
#pragma nounroll
	for (u64 back = 4; back <= window && back <= offset; back++) {
		const u8 *at = &code[window - back];
		if (((at[0] | at[1] << 8 | at[2] << 16) & ~0x200) == subtract_sp)
			return w->frame_size;
	}
	return code[window - 1] == push_fp || ((u32 *)code)[window / 4 - 1] == move_fp ? 16 : 8;
}

// kt_hotspot_built_arm64 is its counterpart. It gives -1 where the frame is whole; elsewhere the link register has the caller.
KT_GLOBAL int kt_hotspot_built_arm64(struct kt_hotspot_walk *w, u64 offset)
{
	enum { window = 16, epilogue = 4 };
	const u32 with_immediate = 0xffc003ff, subtract_sp = 0xd10003ff, add_sp = 0x910003ff, push_record = 0xa9bf7bfd, pop_record = 0xa8c17bfd, ret = 0xd65f03c0;
	if (!KT_ARM64 || !w)
		return 0;
	u32 *code = (u32 *)w->walk.piece;
	bpf_probe_read_user(code, 4 * (window + epilogue), w->pc - 4 * window);
	if ((s64)offset >= KT_HOTSPOT(s16, w, frame_complete)) {
#pragma unroll
		for (int i = 0; i < epilogue; i++)
			if (code[window + i] == ret && (code[window] & with_immediate) != add_sp && code[window] != pop_record)
				return 0;
		return -1;
	}
	w->cursor = 0;
#pragma nounroll
	for (u64 back = 1; back <= window && 4 * back <= offset; back++) {
		u32 instruction = code[window - back];
		w->cursor += (instruction & with_immediate) == subtract_sp ? instruction >> 10 & 0xfff : instruction == push_record ? 16 : 0;
	}
	return w->cursor;
}

// kt_hotspot_find_caller fills w->caller for the blob that is loaded, and reports whether that can be right.
KT_GLOBAL int kt_hotspot_find_caller(struct kt_hotspot_walk *w, u64 offset)
{
	enum { save_fp = 0x242c8948, save_fp_mask = 0xff3fffff };
	if (!w || !w->frame_size)
		return 0;
	struct kt_interp_walk *walk = &w->walk;
	s64 built = w->frame_size;
	bool saved_fp = true;
	if (walk->unwinder.exact && KT_ARM64) {
		built = kt_hotspot_built_arm64(w, offset);
		saved_fp = built < 0;
		built = saved_fp ? w->frame_size : built;
	} else if (walk->unwinder.exact) {
		built = kt_hotspot_built_x86(w, offset);
		saved_fp = built > 8 && (kt_interp_peek(walk, w->pc) & save_fp_mask) != save_fp;
	}
	w->caller.sp = w->sp + built;
	bpf_probe_read_user(walk->piece, 16, w->caller.sp - 16);
	w->caller.fp = saved_fp ? walk->piece[0] : w->fp;
	w->caller.pc = walk->piece[1];
	if (KT_ARM64)
		w->caller.pc = (saved_fp ? w->caller.pc : kt_jit_register(walk, KT_LINK_REGISTER)) & (KT_AT(walk->unwinder.mm, mm_struct__task_size) - 1);
	return !walk->unwinder.exact || kt_hotspot_heap_of(w, w->caller.pc) != KT_HOTSPOT_HEAPS;
}

// kt_hotspot_enter_nmethod readies the walk through the scopes of the compiled method that is loaded.
KT_GLOBAL int kt_hotspot_enter_nmethod(struct kt_hotspot_walk *w)
{
	if (!w)
		return 0;
	struct kt_interp_walk *walk = &w->walk;
	// A frame that is to be deoptimised returns to a handler, and keeps where it was.
	u64 pc = w->pc;
	if (pc == kt_hotspot_address(w, &w->layout.deopt[0]) || pc == kt_hotspot_address(w, &w->layout.deopt[1]))
		pc = kt_interp_peek(walk, w->sp + KT_HOTSPOT(s32, w, original_pc));
	w->method = KT_HOTSPOT(u64, w, method);
	w->key = kt_interp_key(walk, kt_mix(w->blob + w->method, KT_HOTSPOT(u32, w, compile_id)));
	w->scopes = kt_hotspot_address(w, &w->layout.scopes);
	w->metadata = kt_hotspot_address(w, &w->layout.metadata);
	w->scope = 0;
	pc -= kt_hotspot_address(w, &w->layout.code);
	if ((s64)pc >= KT_HOTSPOT(s16, w, frame_complete))
		kt_hotspot_find_scope(w, pc + walk->unwinder.exact);
	return 0;
}

// kt_hotspot_enter looks at a new frame, and sets the stage for it. It gives KT_INTERP_FRAME if that is
// interpreted, and its method loaded, and KT_INTERP_UNREADABLE where frames are missing.
KT_INLINE int kt_hotspot_enter(struct kt_hotspot_walk *w)
{
	struct kt_interp_walk *walk = &w->walk;
	w->pc = walk->unwinder.pc;
	w->sp = kt_jit_register(walk, KT_SP);
	w->fp = kt_jit_register(walk, KT_FP);
	w->trial = walk->unwinder.exact ? KT_NO_FRAME : KT_OWN_FRAME;
	if (!w->sp) // on arm64, after a frame pointer
		return KT_INTERP_DONE;
	if (w->pc == w->call_stub_return) {
		if (w->fp - w->sp > KT_HOTSPOT_LARGEST_FRAME || !kt_interp_load(walk, w->fp, 16))
			return KT_INTERP_DONE;
		kt_jit_return(walk, walk->object[1], w->fp + 16, walk->object[0]);
		return KT_INTERP_AGAIN;
	}
	walk->stage = KT_HOTSPOT_SEARCHING;
	if (kt_hotspot_interprets(w, w->pc)) {
		if (kt_hotspot_load_frame(w, w->fp) && !(walk->unwinder.exact && w->high))
			return KT_INTERP_FRAME;
		// A frame that is being built has its frame pointer first.
		w->trial = w->fp - w->sp < 8 * KT_HOTSPOT_LINK ? KT_FP_PUSHED : KT_AT_METHOD_ENTRY;
		if (w->trial == KT_FP_PUSHED && kt_interp_load(walk, w->fp - 8, 24))
			kt_jit_return(walk, walk->object[2], w->fp == w->sp ? kt_jit_register(walk, w->layout.sender_register) : walk->object[0], walk->object[1]);
		return KT_INTERP_AGAIN;
	}
	if (!kt_hotspot_find_blob(w, w->pc - !walk->unwinder.exact))
		return KT_INTERP_DONE;
	if (KT_HOTSPOT(u16, w, header_size) == w->layout.nmethod_size) {
		walk->stage = KT_HOTSPOT_IN_SCOPES;
		kt_hotspot_enter_nmethod(w);
	}
	// A stub's frame is not always what its blob says.
	if (walk->unwinder.exact && walk->stage != KT_HOTSPOT_IN_SCOPES) {
		// The link register has the caller whether or not there is a frame.
		if (KT_ARM64 && w->fp - w->sp < KT_HOTSPOT_NEAR && kt_interp_peek(walk, w->fp + 8) == kt_jit_register(walk, KT_LINK_REGISTER))
			w->trial = KT_OWN_FRAME;
		return KT_INTERP_AGAIN;
	}
	// A virtual thread that has been parked returns to a stub, which fetches its older frames from the heap.
	if (!w->frame_size && walk->stage != KT_HOTSPOT_IN_SCOPES && !kt_hotspot_follows_call(w, w->pc))
		return KT_INTERP_UNREADABLE;
	w->has_caller = kt_hotspot_find_caller(w, w->pc - kt_hotspot_address(w, &w->layout.code));
	if (w->has_caller && walk->stage != KT_HOTSPOT_IN_SCOPES)
		kt_jit_return(walk, w->caller.pc, w->caller.sp, w->caller.fp);
	return KT_INTERP_AGAIN;
}

// kt_hotspot_next_scope sets w->method and w->low, its bytecode's index, from w->scope, and moves that to what it is inlined into.
KT_GLOBAL int kt_hotspot_next_scope(struct kt_hotspot_walk *w)
{
	if (!w)
		return 0;
	w->low = KT_NO_POSITION;
	w->cursor = 0;
	if (!w->scope)
		return 0;
	if (bpf_probe_read_user(w->walk.piece, 16, w->scopes + w->scope)) {
		w->method = w->scope = 0;
		return 0;
	}
	w->scope = kt_hotspot_number(w);
	w->high = (u32)kt_hotspot_number(w);
	// At -1 a synchronized method takes its lock.
	w->low = (u32)kt_hotspot_number(w);
	w->low -= w->low != 0;
	w->method = kt_interp_peek(&w->walk, w->metadata + 8 * (w->high - 1));
	return 0;
}

KT_GLOBAL int kt_hotspot_leave(struct kt_hotspot_walk *w)
{
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	if (!w || !shared)
		return KT_INTERP_DONE;
	struct kt_interp_walk *walk = &w->walk;
	if (walk->stage == KT_HOTSPOT_SEARCHING)
		return kt_hotspot_search(w);
	if (walk->stage == KT_HOTSPOT_BETWEEN) {
		int result = kt_hotspot_enter(w);
		walk->word = KT_JIT_GAP;
		if (result != KT_INTERP_FRAME)
			return result == KT_INTERP_UNREADABLE ? KT_INTERP_FRAME : result;
		// The interpreter saves its place only for a call.
		w->high = kt_jit_register(walk, KT_ARM64 ? 22 : 13) - w->bytecodes;
		w->low = w->high < w->bytecodes_size ? w->high : w->low - w->bytecodes;
		kt_hotspot_describe(w);
		kt_function_identify(walk);
		walk->word = kt_jit_word(walk->function.id, w->low);
		kt_jit_return(walk, w->caller.pc, w->caller.sp, w->caller.fp);
		return KT_INTERP_FRAME;
	}

	// A compiled method keeps the methods in it alive, and its number is never used again.
	kt_hotspot_next_scope(w);
	walk->function.id = kt_interp_recall(shared, kt_mix(~w->key, w->method));
	if (!walk->function.id) {
		kt_hotspot_load_method(w);
		kt_hotspot_describe(w);
		if (kt_function_identify(walk) && !walk->function.unread)
			kt_interp_remember(shared, kt_mix(~w->key, w->method), walk->function.id);
	}
	walk->word = kt_jit_word(walk->function.id, w->low);
	if (!w->scope && w->has_caller)
		kt_jit_return(walk, w->caller.pc, w->caller.sp, w->caller.fp);
	else if (!w->scope)
		walk->stage = KT_HOTSPOT_SEARCHING;
	return KT_INTERP_FRAME;
}
