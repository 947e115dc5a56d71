#include "stack_interp.h"

// The frames of CPython, which follow a thread's native frames in a mixed stack.
// runtime/internal/stack/interp/python says where each build keeps what, and names the functions.
//
// A function is known by a digest of its name, its file and its line table, never by its
// address, which the interpreter reuses. Those are sent to user space the first time, so
// that a stack keeps its names when the process has gone.

// A function's parts, in the order in which they are sent.
enum { KT_PYTHON_NAME, KT_PYTHON_FILE, KT_PYTHON_LINES, KT_PYTHON_PARTS };

// One build of CPython: python.Layout. The members from first_interpreter on are offsets in its structs.
struct kt_python_layout {
	u64 runtime; // from the place at which the code's offset 0 would be
	u16 first_interpreter, next_interpreter, first_thread;
	u16 thread_id, thread_frame, cframe_frame;
	u16 previous, code, instruction, entry;
	u16 first_line, parts[KT_PYTHON_PARTS], instructions;
	u16 ascii_data, unicode_data;
	u8 has_cframe, least_entry, has_shims, unused[3];
};

// A frame's word is its function, then one more than its instruction, then whether C called it.
// A word without a function stands for an activation of the evaluation loop that has no frame.
enum { KT_PYTHON_FUNCTION_BIT = 24, KT_PYTHON_ENTRY = 1 };

// The pieces of the parts follow this in the ring. A name or a file has one, and is cut to fit.
struct kt_python_function {
	u32 type, build;
	u64 id, first_line;
	struct kt_python_part {
		u64 address;
		u32 size, width; // a width of 0 means that the part could not be read
	} parts[KT_PYTHON_PARTS];
};
enum { KT_MAX_LINE_PIECES = 128 };

struct kt_python_walk {
	struct kt_interp_walk walk;
	struct kt_python_layout layout;
	struct kt_python_function function;
	u64 thread_pointer, interpreter, thread, frame, digest;
	u32 at_entry, unread;
	u64 object[32], piece[KT_PIECE / 8 + 1];
};

// kt_python_word gives 0 for what cannot be read.
KT_INLINE u64 kt_python_word(struct kt_python_walk *w, u64 address)
{
	bpf_probe_read_user(w->piece, 8, address);
	return w->piece[0];
}

// KT_PYTHON_MEMBER reads from the struct that is in w->object.
#define KT_PYTHON_MEMBER(type, w, offset) (((type *)(w)->object)[(offset) / sizeof(type) % (sizeof((w)->object) / sizeof(type))])

KT_INLINE bool kt_python_load(struct kt_python_walk *w, u64 address, u64 size)
{
	return !bpf_probe_read_user(w->object, kt_at_most(size, sizeof(w->object)), address);
}

// kt_python_is_mine sets w->frame if a thread state is the current thread's, and is running code.
// That need not be the holder of the GIL, which a thread in a system call has let go.
KT_GLOBAL int kt_python_is_mine(struct kt_python_walk *w, u64 thread)
{
	// On arm64 pthread_self() lies a little below the thread pointer, which the kernel
	// only learns at the first context switch. Until then this is the first thread, and so the last in the list.
	const u64 thread_descriptor = 4096;
	if (!w || !kt_python_load(w, thread, w->layout.thread_id + 8))
		return 0;
	u64 next = w->object[1], below = w->thread_pointer - KT_PYTHON_MEMBER(u64, w, w->layout.thread_id);
	w->thread = next;
	if (w->thread_pointer ? below >= thread_descriptor : next != 0)
		return 1;
	w->frame = KT_PYTHON_MEMBER(u64, w, w->layout.thread_frame);
	if (w->frame && w->layout.has_cframe)
		w->frame = kt_python_word(w, w->frame + w->layout.cframe_frame);
	if (w->frame)
		w->thread = thread;
	return 1;
}

// kt_python_absorb folds up to a piece of the process's memory into w->digest.
KT_GLOBAL int kt_python_absorb(struct kt_python_walk *w, u64 address, u64 size)
{
	if (!w)
		return 0;
	size = kt_at_most(size, KT_PIECE);
	w->piece[size / 8] = 0;
	if (bpf_probe_read_user(w->piece, size, address))
		w->unread = 1;
	u64 digest = kt_mix(w->digest, size), words = (size + 7) / 8;
#pragma nounroll
	for (u64 i = 0; i < KT_PIECE / 8; i++) {
		KT_PIN(i);
		if (i >= words)
			break;
		digest = kt_mix(digest, w->piece[i]);
	}
	w->digest = digest;
	return 0;
}

// kt_python_measure finds the content of one part of the code object in w->object, and absorbs its start.
KT_GLOBAL int kt_python_measure(struct kt_python_walk *w, u32 index)
{
	enum { length = 2, state = 4, bytes_data = 32, compact = 0x20, ascii = 0x40, short_lines = 256 };
	if (!w || index >= KT_PYTHON_PARTS)
		return 0;
	struct kt_python_part *part = &w->function.parts[index];
	u64 object = KT_PYTHON_MEMBER(u64, w, w->layout.parts[index]), *header = w->piece, absorbed;
	bool read = !bpf_probe_read_user(header, 8 * state + (index == KT_PYTHON_LINES ? 0 : 4), object);
	if (index == KT_PYTHON_LINES) {
		*part = (struct kt_python_part){object + bytes_data, kt_at_most(header[length], KT_MAX_LINE_PIECES * KT_PIECE), read};
		absorbed = kt_at_most(part->size, short_lines);
	} else {
		part->width = header[state] & compact ? header[state] >> 2 & 7 : 0;
		part->size = absorbed = kt_at_most(header[length] * part->width, KT_PIECE);
		part->address = object + (header[state] & ascii ? w->layout.ascii_data : w->layout.unicode_data);
	}
	w->unread = 0;
	kt_python_absorb(w, part->address, absorbed);
	if (w->unread)
		part->width = part->size = 0;
	w->digest = kt_mix(w->digest, (u64)part->size << 8 | part->width);
	return absorbed < part->size;
}

// kt_python_send reports whether w->function is on its way.
KT_GLOBAL int kt_python_send(struct kt_python_walk *w)
{
	if (!w)
		return 0;
	const struct kt_python_part *parts = w->function.parts;
	u64 pieces = KT_PYTHON_LINES + kt_at_most((parts[KT_PYTHON_LINES].size + KT_PIECE - 1) / KT_PIECE, KT_MAX_LINE_PIECES);
	struct kt_dynptr record;
	kt_ringbuf_reserve(&kt_unwind_ring, sizeof(w->function) + pieces * KT_PIECE, 0, &record);
	struct kt_python_function *function = kt_dynptr_data(&record, 0, sizeof(*function));
	if (!function) {
		kt_ringbuf_discard(&record, 0);
		return 0;
	}
	*function = w->function;
#pragma nounroll
	for (u64 i = 0; i < KT_PYTHON_LINES + KT_MAX_LINE_PIECES; i++) {
		void *piece = kt_dynptr_data(&record, sizeof(*function) + i * KT_PIECE, KT_PIECE);
		if (!piece)
			break;
		u64 index = kt_at_most(i, KT_PYTHON_LINES), done = (i - index) * KT_PIECE;
		bpf_probe_read_user(piece, kt_at_most(parts[index].size - done, KT_PIECE), parts[index].address + done);
	}
	kt_ringbuf_submit(&record, 0);
	return 1;
}

// kt_python_absorb_lines absorbs all of a line table. If a part of it is not in memory, the function goes without.
KT_GLOBAL int kt_python_absorb_lines(struct kt_python_walk *w)
{
	if (!w)
		return 0;
	struct kt_python_part *lines = &w->function.parts[KT_PYTHON_LINES];
	w->unread = 0;
#pragma nounroll
	for (u64 done = 0; done < KT_MAX_LINE_PIECES * KT_PIECE; done += KT_PIECE) {
		KT_PIN(done);
		if (done >= lines->size)
			break;
		kt_python_absorb(w, lines->address + done, lines->size - done);
	}
	if (w->unread)
		lines->width = lines->size = 0;
	return !w->unread;
}

// kt_python_identify sets w->function.id for a code object.
KT_GLOBAL int kt_python_identify(struct kt_python_walk *w, u64 code)
{
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	if (!w || !shared)
		return 0;
	kt_python_load(w, code, w->layout.parts[KT_PYTHON_LINES] + 8);
	w->function.first_line = KT_PYTHON_MEMBER(u32, w, w->layout.first_line);
	w->digest = kt_mix(kt_table_seed + w->function.build, w->function.first_line);
	kt_python_measure(w, KT_PYTHON_NAME);
	kt_python_measure(w, KT_PYTHON_FILE);
	// The rest of a long table is read once for each place that it has in a process.
	if (kt_python_measure(w, KT_PYTHON_LINES)) {
		u64 key = kt_interp_key(&w->walk, w->digest + w->function.parts[KT_PYTHON_LINES].address);
		u64 whole = kt_interp_recall(shared, key);
		if (whole)
			w->digest = whole;
		else if (kt_python_absorb_lines(w))
			kt_interp_remember(shared, key, w->digest);
	}
	u64 digest = w->digest;
	w->function.id = digest >> KT_PYTHON_FUNCTION_BIT | 1;
	if (!kt_interp_recall(shared, digest) && kt_python_send(w))
		kt_interp_remember(shared, digest, 1);
	return 0;
}

// kt_python_leave moves to the caller of w->frame, and puts the word of the frame that it has left into w->walk.
KT_INLINE bool kt_python_leave(struct kt_python_walk *w)
{
	const struct kt_python_layout *layout = &w->layout;
	u64 last = layout->instruction > layout->entry ? layout->instruction : layout->entry;
	if (!kt_python_load(w, w->frame, (last | 7) + 1))
		return false;
	u64 code = KT_PYTHON_MEMBER(u64, w, layout->code) & ~3ULL; // 3.14 keeps flags there
	u64 instruction = KT_PYTHON_MEMBER(u64, w, layout->instruction);
	u64 entry = KT_PYTHON_MEMBER(u8, w, layout->entry) >= layout->least_entry;
	w->frame = KT_PYTHON_MEMBER(u64, w, layout->previous);
	w->walk.word = entry;
	if (entry && layout->has_shims)
		return true;
	// Before 3.11 it is a number, and from then on a pointer to an instruction of two bytes.
	instruction = layout->instructions ? (instruction + 2 - code - layout->instructions) / 2 : (u32)(instruction + 1);
	kt_python_identify(w, code);
	w->walk.word |= w->function.id << KT_PYTHON_FUNCTION_BIT | kt_at_most(instruction, (1 << (KT_PYTHON_FUNCTION_BIT - 1)) - 1) << 1;
	return true;
}

// kt_python_search tries the next thread state, or goes on to the next interpreter.
KT_INLINE int kt_python_search(struct kt_python_walk *w)
{
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	if (!w->thread) {
		w->thread = kt_python_word(w, w->interpreter + w->layout.first_thread);
		w->interpreter = kt_python_word(w, w->interpreter + w->layout.next_interpreter);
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
	u64 task = bpf_get_current_task(), build = w->walk.found >> KT_BUILD_BIT;
	w->function.type = KT_INTERP_RECORD;
	w->function.build = build;
	w->layout = *(struct kt_python_layout *)shared->builds[build].layout;
	w->thread_pointer = kt_thread_pointer(task);
	w->interpreter = kt_python_word(w, (w->walk.found << 8 >> 8) + w->layout.runtime + w->layout.first_interpreter);
	w->frame = 0;
	w->at_entry = 1;

	// A thread has a state in each interpreter that it runs, and the newest is taken to be the innermost.
	if (!kt_python_word(w, w->interpreter + w->layout.next_interpreter))
		kt_python_is_mine(w, kt_interp_recall(shared, kt_interp_key(&w->walk, task)));
	w->thread = 0;
	if (w->frame)
		w->interpreter = 0;
	return 0;
}
