#include "stack_function.h"

// The frames of CPython, which follow a thread's native frames in a mixed stack.
// runtime/internal/stack/interp/python says where each build keeps what, and names the functions.

enum { KT_PYTHON_NAME, KT_PYTHON_FILE, KT_PYTHON_LINES, KT_PYTHON_PARTS };

// One build of CPython: python.Layout. The members from first_interpreter on are offsets in its structs.
struct kt_python_layout {
	u64 runtime; // from the place at which the code's offset 0 would be
	u16 first_interpreter, next_interpreter, first_thread;
	u16 thread_id, thread_frame, cframe_frame;
	u16 previous, code, instruction, entry;
	u16 first_line, parts[KT_PYTHON_PARTS], instructions;
	u16 length, ascii_data, unicode_data;
	u16 copies, copy_index; // in a code object and a frame, where threads have their own copies of instructions
	u8 state_shift, has_cframe, least_entry, has_shims;
	u8 has_base; // a thread's list ends in a shim that stands for no call
};

// A frame's word is its function, then one more than its instruction, then whether C called it.
// A word without a function stands for an activation of the evaluation loop that has no frame.
enum { KT_PYTHON_FUNCTION_BIT = 24, KT_PYTHON_ENTRY = 1 };

struct kt_python_walk {
	struct kt_interp_walk walk;
	struct kt_python_layout layout;
	u64 thread_pointer, interpreter, thread, frame;
	u32 at_entry;
};

// kt_python_is_mine sets w->frame if a thread state is the current thread's, and is running code.
// That need not be the holder of the GIL, which a thread in a system call has let go.
KT_GLOBAL int kt_python_is_mine(struct kt_python_walk *w, u64 thread)
{
	// On arm64 pthread_self() lies a little below the thread pointer, which the kernel
	// only learns at the first context switch. Until then this is the first thread, and so the last in the list.
	const u64 thread_descriptor = 4096;
	if (!w || !kt_interp_load(&w->walk, thread, w->layout.thread_id + 8))
		return 0;
	u64 next = w->walk.object[1], below = w->thread_pointer - KT_LOADED(u64, &w->walk, w->layout.thread_id);
	w->thread = next;
	if (w->thread_pointer ? below >= thread_descriptor : next != 0)
		return 1;
	w->frame = KT_LOADED(u64, &w->walk, w->layout.thread_frame);
	if (w->frame && w->layout.has_cframe)
		w->frame = kt_interp_peek(&w->walk, w->frame + w->layout.cframe_frame);
	if (w->frame && w->layout.has_base && !kt_interp_peek(&w->walk, w->frame + w->layout.previous))
		w->frame = 0;
	if (w->frame)
		w->thread = thread;
	return 1;
}

// kt_python_measure finds the content of one part of the code object that is loaded.
KT_GLOBAL int kt_python_measure(struct kt_python_walk *w, u32 index)
{
	enum { state = 2, bytes_data = 16, compact = 0x20, ascii = 0x40 }; // from the length on
	if (!w || index >= KT_PYTHON_PARTS)
		return 0;
	u64 object = KT_LOADED(u64, &w->walk, w->layout.parts[index]), *header = w->walk.piece;
	if (bpf_probe_read_user(header, 8 * state + (index == KT_PYTHON_LINES ? 0 : 4), object + w->layout.length)) {
		w->walk.function.unread = 1;
	} else if (index == KT_PYTHON_LINES) {
		kt_function_table(&w->walk, KT_PYTHON_LINES, object + w->layout.length + bytes_data, header[0]);
	} else {
		u32 bits = header[state] >> w->layout.state_shift;
		object += bits & ascii ? w->layout.ascii_data : w->layout.unicode_data;
		kt_function_text(&w->walk, index, object, header[0], bits & compact ? bits >> 2 & 7 : 0);
	}
	return 0;
}

// kt_python_leave moves to the caller of w->frame, and puts the word of the frame that it has left into w->walk.
KT_INLINE bool kt_python_leave(struct kt_python_walk *w)
{
	enum { first_copy = 8 };
	const struct kt_python_layout *layout = &w->layout;
	struct kt_interp_walk *walk = &w->walk;
	u64 last = layout->instruction > layout->entry ? layout->instruction : layout->entry;
	if (!kt_interp_load(walk, w->frame, (last | 7) + 1))
		return false;
	u64 code = KT_LOADED(u64, walk, layout->code) & ~3ULL; // 3.14 keeps flags there
	u64 instruction = KT_LOADED(u64, walk, layout->instruction), start = code + layout->instructions;
	walk->word = KT_LOADED(u8, walk, layout->entry) >= layout->least_entry;
	w->frame = KT_LOADED(u64, walk, layout->previous);
	if (walk->word && layout->has_shims)
		return true;
	if (layout->copies)
		start = kt_interp_peek(walk, kt_interp_peek(walk, code + layout->copies) + first_copy + 8ULL * KT_LOADED(u32, walk, layout->copy_index));
	// Before 3.11 it is a number, and from then on a pointer to an instruction of two bytes.
	instruction = layout->instructions ? (instruction + 2 - start) / 2 : (u32)(instruction + 1);
	walk->word |= kt_at_most(instruction, (1 << (KT_PYTHON_FUNCTION_BIT - 1)) - 1) << 1;

	kt_function_begin(walk, 0, code);
	kt_interp_load(walk, code, layout->parts[KT_PYTHON_LINES] + 8);
	walk->function.number = KT_LOADED(u32, walk, layout->first_line);
	kt_python_measure(w, KT_PYTHON_NAME);
	kt_python_measure(w, KT_PYTHON_FILE);
	kt_python_measure(w, KT_PYTHON_LINES);
	kt_function_identify(walk);
	walk->word |= walk->function.id << KT_PYTHON_FUNCTION_BIT;
	return true;
}

// kt_python_search tries the next thread state, or goes on to the next interpreter.
KT_INLINE int kt_python_search(struct kt_python_walk *w)
{
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	if (!w->thread) {
		w->thread = kt_interp_peek(&w->walk, w->interpreter + w->layout.first_thread);
		w->interpreter = kt_interp_peek(&w->walk, w->interpreter + w->layout.next_interpreter);
	} else if (!shared || !kt_python_is_mine(w, w->thread)) {
		return KT_INTERP_DONE;
	} else if (w->frame) {
		kt_interp_remember(shared, kt_interp_key(&w->walk, bpf_get_current_task()), w->thread);
		w->thread = w->interpreter = 0;
	}
	return KT_INTERP_AGAIN;
}

KT_GLOBAL int kt_python_step(struct kt_python_walk *w)
{
	if (!w)
		return KT_INTERP_DONE;
	if (!w->frame)
		return w->thread || w->interpreter ? kt_python_search(w) : KT_INTERP_DONE;
	if (!kt_python_leave(w))
		return KT_INTERP_UNREADABLE;
	if (w->layout.has_base && !w->frame)
		return KT_INTERP_DONE;
	// A shim only says that C called the frame before.
	bool amends = w->walk.word == KT_PYTHON_ENTRY && !w->at_entry;
	w->at_entry = w->walk.word & KT_PYTHON_ENTRY;
	return amends ? KT_INTERP_AMEND : KT_INTERP_FRAME;
}

// kt_python_start sets w->frame if it remembers the current thread's state, and otherwise leaves that to be searched for.
KT_GLOBAL int kt_python_start(struct kt_python_walk *w)
{
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	if (!w || !shared)
		return 0;
	u64 task = bpf_get_current_task();
	KT_COPY_LAYOUT(w, shared);
	w->thread_pointer = kt_thread_pointer(task);
	w->interpreter = kt_interp_peek(&w->walk, kt_interp_base(&w->walk) + w->layout.runtime + w->layout.first_interpreter);
	w->frame = 0;
	w->at_entry = 1;

	// A thread has a state in each interpreter that it runs, and the newest is taken to be the innermost.
	if (!kt_interp_peek(&w->walk, w->interpreter + w->layout.next_interpreter))
		kt_python_is_mine(w, kt_interp_recall(shared, kt_interp_key(&w->walk, task)));
	w->thread = 0;
	if (w->frame)
		w->interpreter = 0;
	return 0;
}
