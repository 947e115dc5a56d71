#include "stack_function.h"

// How the probes find the names of CRuby's methods and blocks. Every object says what it is, and is
// believed only if that is what was expected: so a layout that has changed gives no name, and not a wrong one.

enum { KT_RUBY_LABEL, KT_RUBY_PATH, KT_RUBY_LINES, KT_RUBY_INDEX };
// The kinds of function. The address of the first is an instruction sequence's body, and that of the second the ID of its name.
enum { KT_RUBY_SEQUENCE, KT_RUBY_C_METHOD };

// One build of CRuby: ruby.Layout. The offsets that no version has moved are constants.
struct kt_ruby_layout {
	u64 names; // from the place at which the code's offset 0 would be
	u16 frame_size;
	u16 thread_context, thread_native, thread_id;
	u16 lines, parent;
	u8 has_short_strings;
};

struct kt_ruby_walk {
	struct kt_interp_walk walk;
	struct kt_ruby_layout layout;
	u64 thread_pointer, distance; // of the next thread-local word to try, or 0
	u64 frame, bottom;
	u64 pc, flags, object, path;
};

// What an object's first word says that it is. The VM's internal objects have their own type above.
enum {
	KT_RUBY_STRING = 0x05, KT_RUBY_ARRAY = 0x07, KT_RUBY_MOVED = 0x1e, KT_RUBY_TYPE = 0x1f,
	KT_RUBY_METHOD_ENTRY = 0x601a, KT_RUBY_ISEQ = 0x701a, KT_RUBY_INTERNAL = 0x1a, KT_RUBY_INTERNAL_TYPE = 0xf01f,
};

// kt_ruby_load loads the object that w->object is, or that compaction has made of it, and gives its type.
KT_GLOBAL int kt_ruby_load(struct kt_ruby_walk *w)
{
	enum { smallest_slot = 40, destination = 2 };
	if (!w || !kt_interp_load(&w->walk, w->object, smallest_slot))
		return 0;
	const u64 *object = w->walk.object;
	if ((object[0] & KT_RUBY_TYPE) == KT_RUBY_MOVED) {
		w->object = object[destination];
		kt_interp_load(&w->walk, w->object, smallest_slot);
	}
	return object[0] & ((object[0] & KT_RUBY_TYPE) == KT_RUBY_INTERNAL ? KT_RUBY_INTERNAL_TYPE : KT_RUBY_TYPE);
}

// kt_ruby_element replaces w->object, if that is an array, by an element. It reports whether there was one.
KT_GLOBAL int kt_ruby_element(struct kt_ruby_walk *w, u64 index)
{
	enum { embedded = 0x2000, length_bit = 15, length_mask = 0x7f, length = 2, elements = 4 };
	if (!w || kt_ruby_load(w) != KT_RUBY_ARRAY)
		return 0;
	const u64 *array = w->walk.object;
	if (index >= (array[0] & embedded ? array[0] >> length_bit & length_mask : array[length]))
		return 0;
	w->object = kt_interp_peek(&w->walk, (array[0] & embedded ? w->object + 8 * length : array[elements]) + 8 * index);
	return 1;
}

// kt_ruby_text sets a part to w->object, and reports whether that is a string.
KT_GLOBAL int kt_ruby_text(struct kt_ruby_walk *w, u64 part)
{
	enum { not_embedded = 0x2000, length_bit = 14, length_mask = 0x1f, length = 2, bytes = 3 };
	if (!w || kt_ruby_load(w) != KT_RUBY_STRING)
		return 0;
	const u64 *string = w->walk.object;
	u64 start = w->object + 8 * bytes, size = string[length];
	if (string[0] & not_embedded) {
		start = string[bytes];
	} else if (w->layout.has_short_strings) {
		start = w->object + 8 * length;
		size = string[0] >> length_bit & length_mask;
	}
	kt_function_text(&w->walk, part, start, size, 1);
	return 1;
}

// The index has words for the first instructions, and then blocks. Its largest leaves room for the other parts.
enum { KT_RUBY_FIRST_POSITIONS = 54, KT_RUBY_WORD_POSITIONS = 9, KT_RUBY_BLOCK_POSITIONS = 512, KT_RUBY_BLOCK_SIZE = 80 };
enum { KT_RUBY_LINE_SIZE = 12, KT_RUBY_MAX_INDEX = 30 * KT_PIECE };

KT_INLINE u64 kt_ruby_index_size(u64 positions)
{
	u64 first = kt_at_most(positions, KT_RUBY_FIRST_POSITIONS);
	u64 words = (first + KT_RUBY_WORD_POSITIONS - 1) / KT_RUBY_WORD_POSITIONS;
	u64 blocks = (positions - first + KT_RUBY_BLOCK_POSITIONS - 1) / KT_RUBY_BLOCK_POSITIONS;
	return kt_at_most(8 * words + KT_RUBY_BLOCK_SIZE * blocks, KT_RUBY_MAX_INDEX);
}

// Offsets in an instruction sequence and its body. The last two are from the layout's lines on.
enum { KT_RUBY_BODY = 16, KT_RUBY_BODY_TYPE = 0, KT_RUBY_BODY_SIZE = 4, KT_RUBY_BODY_CODE = 8, KT_RUBY_BODY_PATH = 64, KT_RUBY_BODY_LABEL = 80 };
enum { KT_RUBY_BODY_LINE_COUNT = 16, KT_RUBY_BODY_INDEX = 24 };

// kt_ruby_label gives the label of the body that is loaded. The code of an eval goes by that of the code around it.
KT_INLINE u64 kt_ruby_label(struct kt_ruby_walk *w)
{
	enum { eval = 6, max_nested = 4 };
	struct kt_interp_walk *walk = &w->walk;
#pragma nounroll
	for (int i = 0; i < max_nested && KT_LOADED(u32, walk, KT_RUBY_BODY_TYPE) == eval; i++) {
		w->object = KT_LOADED(u64, walk, w->layout.parent);
		if (kt_ruby_load(w) != KT_RUBY_ISEQ)
			return 0;
		kt_interp_load(walk, KT_LOADED(u64, walk, KT_RUBY_BODY), w->layout.parent + 8);
	}
	return KT_LOADED(u64, walk, KT_RUBY_BODY_LABEL);
}

// kt_ruby_describe_sequence describes the instruction sequence in w->object, and makes w->pc one more
// than its position there, or 0. It reports whether there is such a sequence.
KT_GLOBAL int kt_ruby_describe_sequence(struct kt_ruby_walk *w)
{
	if (!w || kt_ruby_load(w) != KT_RUBY_ISEQ)
		return 0;
	struct kt_interp_walk *walk = &w->walk;
	kt_function_begin(walk, KT_RUBY_SEQUENCE, KT_LOADED(u64, walk, KT_RUBY_BODY));
	if (!kt_interp_load(walk, walk->function.address, w->layout.parent + 8))
		return 0;
	walk->function.number = KT_LOADED(u32, walk, KT_RUBY_BODY_SIZE);
	// A JIT does not always store the pc, and then the frame has one that an earlier call left.
	w->pc = (w->pc - KT_LOADED(u64, walk, KT_RUBY_BODY_CODE)) / 8;
	w->pc = w->pc <= walk->function.number ? w->pc + 1 : 0;

	u64 lines = KT_LOADED(u32, walk, w->layout.lines + KT_RUBY_BODY_LINE_COUNT);
	kt_function_table(walk, KT_RUBY_LINES, KT_LOADED(u64, walk, w->layout.lines), lines * KT_RUBY_LINE_SIZE);
	u64 index = KT_LOADED(u64, walk, w->layout.lines + KT_RUBY_BODY_INDEX);
	if (lines > 1)
		kt_function_table(walk, KT_RUBY_INDEX, index, kt_ruby_index_size(walk->function.number));
	w->path = KT_LOADED(u64, walk, KT_RUBY_BODY_PATH);
	w->object = kt_ruby_label(w);
	kt_ruby_text(w, KT_RUBY_LABEL);
	// The path may come in an array, before the real one.
	w->object = w->path;
	kt_ruby_element(w, 0);
	kt_ruby_text(w, KT_RUBY_PATH);
	return 1;
}

// kt_ruby_method_id replaces the method entry in w->object by the ID under which it was defined, and reports whether it could.
KT_INLINE bool kt_ruby_method_id(struct kt_ruby_walk *w)
{
	enum { definition = 2, original_id = 32 };
	if (kt_ruby_load(w) != KT_RUBY_METHOD_ENTRY)
		return false;
	w->object = kt_interp_peek(&w->walk, w->walk.object[definition] + original_id);
	return w->object;
}

// kt_ruby_describe_c_method finds the name of the ID in w->object. The table has a string and a symbol for each serial number, in rows.
KT_GLOBAL int kt_ruby_describe_c_method(struct kt_ruby_walk *w)
{
	enum { max_operator = 1024, scope_bits = 4, row = 512 }; // an operator's ID is its serial number, and far below any other
	if (!w)
		return 0;
	u64 serial = w->object < max_operator ? w->object : w->object >> scope_bits;
	kt_function_begin(&w->walk, KT_RUBY_C_METHOD, w->object);
	w->object = kt_interp_peek(&w->walk, kt_interp_base(&w->walk) + w->layout.names);
	return kt_ruby_element(w, serial / row) && kt_ruby_element(w, serial % row * 2) && kt_ruby_text(w, KT_RUBY_LABEL);
}
