#include "stack_v8_names.h"

// The frames of V8, which lie among a thread's native frames. runtime/internal/stack/interp/v8 says where each build keeps
// what, and names the words.
//
// All of V8's frames have a frame pointer, and a JavaScript function's has that function. But the function may have other code
// by now, so the code is found from the pc, by a search back for its header. It counts only if it belongs to that function.
// Any other frame is stored as its pc, which names a builtin as it does a native function.

enum { KT_V8_BEGIN, KT_V8_PLACE, KT_V8_SEARCH, KT_V8_IDENTIFY, KT_V8_SEND_FUNCTION, KT_V8_SEND_NAME, KT_V8_SEND_LINK };

// With less than this between the two pointers, a frame is still being made. A caller's has a marker and a return address.
enum { KT_V8_LEAST_FRAME = 16 };

KT_INLINE int kt_v8_go(struct kt_v8_walk *w, u8 stage)
{
	w->walk.stage = stage;
	return KT_INTERP_AGAIN;
}

// kt_v8_read_frame sets w->shared if the frame is that of a function with a script. Slots below the stack pointer are stale.
KT_GLOBAL int kt_v8_read_frame(struct kt_v8_walk *w)
{
	const u64 below = 40, largest_frame = 16 << 20;
	if (!w)
		return 0;
	w->fp = kt_jit_register(&w->walk, KT_FP);
	w->sp = kt_jit_register(&w->walk, KT_SP) ?: w->fp - below;
	w->shared = w->frameless = 0;
	if (w->fp & 7 || w->fp - w->sp > largest_frame || bpf_probe_read_user(&w->frame, sizeof(w->frame), w->fp - below))
		return 0;
	if (w->fp - w->sp < below)
		w->frame.bytecode = 0;
	if (w->fp - w->sp < KT_V8_LEAST_FRAME || !(w->frame.marker & 1) || !kt_v8_function(w, w->frame.function))
		w->frame.function = 0;
	return 1;
}

// kt_v8_popped_return reports whether x86-64 code has its return address in a register, to drop extra arguments, and takes it from there.
KT_INLINE bool kt_v8_popped_return(struct kt_v8_walk *w)
{
	const u64 lea_rsp = 0x248d48, lea_rsp_more = 0x648d48, push_and_return = 0xc35041; // of r8 to r15
	u64 code = kt_interp_peek(&w->walk, w->walk.unwinder.pc);
	if ((code & 0xfffffd) == lea_rsp)
		code >>= 32;
	else if ((code & 0xfffffd) == lea_rsp_more)
		code >>= 40;
	if ((code & 0xfff8ff) != push_and_return)
		return false;
	w->frame.pc = kt_jit_register(&w->walk, 8 + (code >> 8 & 7));
	return true;
}

// kt_v8_return moves to the caller.
KT_GLOBAL int kt_v8_return(struct kt_v8_walk *w)
{
	// On arm64 the frames that C++ calls have its registers above the return address.
	enum { entry = 2, construct_entry = 4, max_marker = 128, entry_saves = 144, regexp_saves = 80 };
	if (!w)
		return KT_INTERP_DONE;
	struct kt_unwinder *u = &w->walk.unwinder;
	bool is_begun = w->fp - w->sp < KT_V8_LEAST_FRAME, guessed = false;
	if (w->frameless && !is_begun) {
		w->frame.fp = w->fp;
		if (KT_ARM64) {
			w->frame.pc = kt_jit_register(&w->walk, KT_LINK_REGISTER);
		} else if (!kt_v8_popped_return(w)) {
			if (kt_interp_peek(&w->walk, w->sp) == w->fp) // it has been pushed, and not yet set
				w->sp += 8;
			w->frame.pc = kt_interp_peek(&w->walk, w->sp);
			w->sp += 8;
		}
	} else {
		// On the way from C++ or back, the frame pointer may be anything.
		guessed = u->exact && !is_begun && !w->frame.function && w->frame.marker - entry >= max_marker;
		w->sp = w->fp + 16;
		if (KT_ARM64 && !is_begun && (w->frame.marker == entry || w->frame.marker == construct_entry))
			w->sp += entry_saves;
		if (KT_ARM64 && !is_begun && w->frame.marker == w->layout.regexp_marker)
			w->sp += regexp_saves;
	}
	kt_jit_return(&w->walk, w->frame.pc, w->sp, w->frame.fp);
	u->guessed = guessed;
	return KT_INTERP_FRAME;
}

KT_INLINE void kt_v8_keep_pc(struct kt_v8_walk *w)
{
	const struct kt_unwinder *u = &w->walk.unwinder;
	w->walk.word = u->pc | (u->count && u->exact ? KT_EXACT : 0);
}

// kt_v8_name_function is for a frame that tells no more than its function.
KT_INLINE int kt_v8_name_function(struct kt_v8_walk *w)
{
	w->kind = KT_V8_FUNCTION;
	w->position = KT_NO_POSITION;
	return kt_v8_go(w, KT_V8_IDENTIFY);
}

// kt_v8_interpreted takes the frame's bytecode, if that is its function's. A function that has baseline code keeps it there.
KT_GLOBAL int kt_v8_interpreted(struct kt_v8_walk *w)
{
	if (!w)
		return KT_INTERP_DONE;
	w->data = w->frame.bytecode;
	if (w->frame.offset & 1 || kt_v8_type(w, w->data) != w->layout.bytecode_type)
		return kt_v8_name_function(w);
	u64 data = kt_v8_field(w, w->shared, KT_V8_SHARED_DATA);
	if (data != w->data && kt_v8_field(w, data, w->layout.code_data) != w->data && kt_v8_field(w, data, 8) != w->data)
		return kt_v8_name_function(w);
	w->kind = KT_V8_BYTECODE;
	w->size = 0;
	// It counts from the array's tagged address. The check of the stack at entry is at -1.
	w->position = (w->frame.offset >> 32) + 2 - w->layout.bytecodes;
	w->position -= w->position != 0;
	return kt_v8_go(w, KT_V8_IDENTIFY);
}

// kt_v8_next_try sets w->address to what may be the return address of a builtin that has no frame, and reports whether there is one.
KT_GLOBAL int kt_v8_next_try(struct kt_v8_walk *w)
{
	enum { max_tries = 4 };
	if (!w || w->tries >= max_tries)
		return 0;
	u64 slot = w->tries++;
	if (KT_ARM64 && !slot)
		w->address = kt_jit_register(&w->walk, KT_LINK_REGISTER) - 1;
	else
		w->address = kt_interp_peek(&w->walk, w->sp + 8 * (slot - KT_ARM64)) - 1;
	return 1;
}

// kt_v8_no_code goes on from an address that is not in the code of the frame's function.
KT_GLOBAL int kt_v8_no_code(struct kt_v8_walk *w)
{
	if (!w)
		return KT_INTERP_DONE;
	if (w->tries)
		return kt_v8_next_try(w) ? kt_v8_go(w, KT_V8_PLACE) : kt_v8_interpreted(w);
	kt_v8_keep_pc(w);
	if (!w->shared)
		return kt_v8_return(w);
	if (!w->walk.unwinder.exact)
		return kt_v8_interpreted(w);
	// A builtin that was interrupted in a function's frame has been called from there, or is the interpreter.
	kt_v8_next_try(w);
	w->walk.stage = KT_V8_PLACE;
	return KT_INTERP_FRAME;
}

// kt_v8_is_header reports whether an InstructionStream starts at w->cursor, and then loads its Code, which points back to it.
KT_GLOBAL int kt_v8_is_header(struct kt_v8_walk *w)
{
	if (!w)
		return 0;
	w->code = kt_interp_peek(&w->walk, w->cursor + 8);
	if (!kt_interp_load(&w->walk, w->code - 1, 64) || KT_LOADED(u64, &w->walk, KT_V8_CODE_START) != w->cursor + w->layout.instructions)
		return 0;
	w->position = w->address - w->cursor - w->layout.instructions;
	w->size = KT_LOADED(u32, &w->walk, w->layout.code_size);
	w->kind = KT_LOADED(u32, &w->walk, w->layout.code_flags) & 15;
	w->data = KT_LOADED(u64, &w->walk, w->layout.code_data);
	w->table = KT_LOADED(u64, &w->walk, w->layout.code_table);
	return 1;
}

enum { KT_V8_CODE_ALIGNMENT = 32 };

KT_INLINE u64 kt_v8_code_key(const struct kt_v8_walk *w)
{
	return kt_interp_key(&w->walk, w->address | (KT_V8_CODE_ALIGNMENT - 1));
}

// kt_v8_start_search reports whether the code at w->address is still where it was last found.
KT_GLOBAL int kt_v8_start_search(struct kt_v8_walk *w)
{
	// Without a function's frame this is seldom a function's code, but it may be WebAssembly, which has no headers.
	const u64 short_search = 16 << 10;
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	if (!w || !shared)
		return 0;
	w->cursor = kt_interp_recall(shared, kt_v8_code_key(w));
	if (w->cursor && kt_v8_is_header(w) && w->position < w->size)
		return 1;
	w->cursor = w->address;
	w->floor = w->address - kt_at_most(w->address - w->walk.unwinder.code.start, w->shared ? KT_NO_POSITION : short_search);
	return 0;
}

// kt_v8_search looks for a header in one block of code, from w->cursor down. It reports whether the search has ended,
// and then w->code is 0 if it has failed.
KT_GLOBAL int kt_v8_search(struct kt_v8_walk *w)
{
	const u64 no_pointer = 0xffff000000000006;
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	if (!w || !shared)
		return 1;
	u64 at = (w->cursor - w->layout.instructions % KT_V8_CODE_ALIGNMENT) & -KT_V8_CODE_ALIGNMENT;
	at += w->layout.instructions % KT_V8_CODE_ALIGNMENT;
	w->cursor = at;
	w->code = 0;
	if (at < w->floor || !kt_interp_load(&w->walk, at & -sizeof(w->walk.object), sizeof(w->walk.object)))
		return 1;
#pragma nounroll
	for (int i = 0; i < sizeof(w->walk.object) / KT_V8_CODE_ALIGNMENT; i++) {
		at = *(volatile u64 *)&w->cursor;
		u64 map = KT_LOADED(u64, &w->walk, at), code = KT_LOADED(u64, &w->walk, at + 8);
		if (!((map | code) & no_pointer) && map & code & 1)
			break;
		w->cursor = at - KT_V8_CODE_ALIGNMENT;
		if (at % sizeof(w->walk.object) < KT_V8_CODE_ALIGNMENT)
			return 0;
	}
	if (!kt_v8_is_header(w)) {
		w->cursor--;
		return 0;
	}
	if (w->position < w->size)
		kt_interp_remember(shared, kt_v8_code_key(w), w->cursor);
	else
		w->code = 0;
	return 1;
}

// kt_v8_undo_deoptimization finds the call that a return address has stood for, before V8 pointed it at an exit of the code.
KT_GLOBAL int kt_v8_undo_deoptimization(struct kt_v8_walk *w)
{
	enum { exit_size = 4, exits_start = 8, eager_count = 16, first_pc = KT_V8_EXITS + 16, entry_size = 24 }; // from the inlinings on
	if (!w)
		return 0;
	u64 start = kt_v8_smi(w, w->data, w->layout.inlinings + exits_start);
	if (w->position + 1 < start)
		return 0;
	u64 exit = (w->position + 1 - start) / exit_size;
	if (exit >= kt_v8_smi(w, w->data, w->layout.inlinings + eager_count))
		w->position = kt_v8_smi(w, w->data, w->layout.inlinings + first_pc + entry_size * exit) - 1;
	if (w->position + 1 - start <= w->size - start)
		w->position = KT_NO_POSITION;
	return 0;
}

// kt_v8_found goes on from the end of a search.
KT_GLOBAL int kt_v8_found(struct kt_v8_walk *w)
{
	if (!w)
		return KT_INTERP_DONE;
	const struct kt_v8_layout *layout = &w->layout;
	bool is_call = !w->walk.unwinder.exact;
	if (!w->code && is_call)
		return kt_v8_name_function(w);
	if (!w->code || w->kind < layout->baseline_kind)
		return kt_v8_go(w, KT_V8_BEGIN);

	w->owner = 0;
	if (w->kind == layout->baseline_kind) {
		w->kind = KT_V8_BASELINE;
		if (w->shared && kt_v8_field(w, w->shared, KT_V8_SHARED_DATA) == w->code)
			w->owner = w->shared;
	} else {
		w->kind = w->kind == layout->baseline_kind + 1 ? KT_V8_MAGLEV : KT_V8_TURBOFAN;
		if (!kt_v8_smi(w, w->data, KT_V8_LENGTH)) // such code calls nothing
			return kt_v8_go(w, KT_V8_BEGIN);
		w->owner = kt_v8_field(w, w->data, layout->optimized_shared);
		if (kt_v8_type(w, w->owner) == layout->wrapper_type)
			w->owner = kt_v8_field(w, w->owner, 8);
		if (w->kind == KT_V8_TURBOFAN)
			kt_v8_undo_deoptimization(w);
	}
	if (w->owner && w->owner == w->shared)
		return kt_v8_go(w, KT_V8_IDENTIFY);
	if (is_call)
		return kt_v8_name_function(w);
	if (w->tries)
		return kt_v8_go(w, KT_V8_BEGIN);

	// The code is before or after its own frame. At its start the function is in a register.
	w->frameless = 1;
	w->shared = w->owner;
	if (w->kind == KT_V8_BASELINE) {
		kt_v8_function(w, kt_jit_register(&w->walk, KT_ARM64 ? 1 : 5));
		if (w->shared && kt_v8_field(w, w->shared, KT_V8_SHARED_DATA) != w->code)
			w->shared = 0;
	}
	return kt_v8_go(w, w->shared ? KT_V8_IDENTIFY : KT_V8_BEGIN);
}

enum { KT_V8_FOREIGN, KT_V8_BUILTIN, KT_V8_GENERATED };

// kt_v8_place says what the mapping that has just been found holds at w->address.
// V8 maps its builtins again near its other code, and copies them there if it cannot.
KT_GLOBAL int kt_v8_place(struct kt_v8_walk *w)
{
	const u64 padding = 64 << 10;
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	if (!w || !shared)
		return KT_V8_FOREIGN;
	const struct kt_code *code = &w->walk.unwinder.code;
	if (!code->file)
		return code->end - code->start - w->layout.builtins_size + padding < 2 * padding ? KT_V8_BUILTIN : KT_V8_GENERATED;
	if (code->size != shared->builds[w->walk.found >> KT_BUILD_BIT].file_size)
		return KT_V8_FOREIGN;
	return w->address - code->bias - w->layout.builtins < w->layout.builtins_size ? KT_V8_BUILTIN : KT_V8_FOREIGN;
}

KT_INLINE int kt_v8_finish(struct kt_v8_walk *w)
{
	w->walk.word = kt_jit_word(w->code_digest ? kt_function_id(w->code_digest) : 0, w->position);
	return kt_v8_return(w);
}

// kt_v8_locate is the stages that find a frame's code.
KT_INLINE int kt_v8_locate(struct kt_v8_walk *w)
{
	struct kt_unwinder *u = &w->walk.unwinder;
	if (w->walk.stage == KT_V8_BEGIN) {
		w->address = u->pc - !u->exact;
		w->tries = 0;
	}
	if (w->walk.stage != KT_V8_SEARCH) {
		u32 place = kt_find_code(u, w->address) ? KT_V8_FOREIGN : kt_v8_place(w);
		if (!w->tries && (place == KT_V8_FOREIGN || !kt_v8_read_frame(w)))
			return KT_INTERP_DONE;
		if (place != KT_V8_GENERATED || (!w->shared && !u->exact))
			return kt_v8_no_code(w);
		if (!kt_v8_start_search(w))
			return kt_v8_go(w, KT_V8_SEARCH);
	} else if (!kt_v8_search(w)) {
		return KT_INTERP_AGAIN;
	}
	kt_v8_found(w);
	return w->walk.stage == KT_V8_BEGIN ? kt_v8_no_code(w) : KT_INTERP_AGAIN;
}

KT_GLOBAL int kt_v8_leave(struct kt_v8_walk *w)
{
	if (!w)
		return KT_INTERP_DONE;
	switch (w->walk.stage) {
	case KT_V8_IDENTIFY:
		if (!kt_v8_identify_code(w))
			w->code_digest = 0;
		if (!w->code_digest || kt_v8_is_sent(w->code_digest))
			return kt_v8_finish(w);
		w->inlined = w->lost = 0;
		return kt_v8_go(w, KT_V8_SEND_FUNCTION);
	case KT_V8_SEND_FUNCTION:
		if (!kt_v8_identify(w))
			w->function_digest = 0;
		if (!w->function_digest || kt_v8_is_sent(w->function_digest))
			return kt_v8_go(w, KT_V8_SEND_LINK);
		kt_v8_send_script(w);
		if (kt_v8_send_function(w))
			return kt_v8_go(w, KT_V8_SEND_NAME);
		w->lost = 1;
		return kt_v8_go(w, KT_V8_SEND_LINK);
	case KT_V8_SEND_NAME:
		if (kt_v8_send_piece(w))
			return KT_INTERP_AGAIN;
		kt_v8_note_sent(w, w->function_digest);
		return kt_v8_go(w, KT_V8_SEND_LINK);
	case KT_V8_SEND_LINK:
		if (kt_v8_next_inlined(w))
			return kt_v8_go(w, KT_V8_SEND_FUNCTION);
		kt_v8_send_code(w);
		return kt_v8_finish(w);
	}
	return kt_v8_locate(w);
}

KT_GLOBAL int kt_v8_start(struct kt_v8_walk *w)
{
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	if (!w || !shared)
		return 0;
	KT_COPY_LAYOUT(w, shared);
	// Each isolate numbers its scripts from the start, and Node gives each a thread.
	w->isolate = kt_mix(kt_interp_key(&w->walk, bpf_get_current_task()), bpf_get_current_pid_tgid());
	return 0;
}
