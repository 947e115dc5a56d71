#include "stack_ruby_jit.h"

// The frames of CRuby, which follow a thread's native frames in a mixed stack. The VM keeps them in an array, also
// for code that a JIT has compiled. runtime/internal/stack/interp/ruby says where each build keeps what, and names them.

// A frame's word is its function, then one more than its position, then whether vm_exec was entered for it.
enum { KT_RUBY_FUNCTION_BIT = 24, KT_RUBY_ENTRY = 1 };

// A frame's flags.
enum {
	KT_RUBY_FINISH = 0x20, KT_RUBY_MAGIC = 0x7fff0001,
	KT_RUBY_TOP = 0x44440001, KT_RUBY_CFUNC = 0x55550001, KT_RUBY_IFUNC = 0x66660001, KT_RUBY_DUMMY = 0x79990001,
};

// kt_ruby_local reads a word at some distance from the thread pointer, on the side of the thread-local variables.
KT_INLINE u64 kt_ruby_local(struct kt_ruby_walk *w, u64 distance)
{
	return kt_interp_peek(&w->walk, KT_ARM64 ? w->thread_pointer + distance : w->thread_pointer - distance);
}

// kt_ruby_enter sets w->frame if an address is the execution context that this thread is running, and reports that.
// A native thread that waits to be used again still points at its last one.
KT_GLOBAL int kt_ruby_enter(struct kt_ruby_walk *w, u64 context)
{
	enum { stack, stack_words, frame, thread = 6 };
	const u64 thread_descriptor = 4096; // on arm64 pthread_self() lies a little below the thread pointer
	if (!w || !context || !kt_interp_load(&w->walk, context, 8 * (thread + 1)))
		return 0;
	struct kt_interp_walk *walk = &w->walk;
	const u64 *members = walk->object;
	if (kt_interp_peek(walk, members[thread] + w->layout.thread_context) != context)
		return 0;
	u64 native = w->layout.thread_native ? kt_interp_peek(walk, members[thread] + w->layout.thread_native) : members[thread];
	if (w->thread_pointer - kt_interp_peek(walk, native + w->layout.thread_id) >= thread_descriptor)
		return 0;
	// The outermost frame stands for no call.
	u64 bottom = members[stack] + 8 * members[stack_words] - w->layout.frame_size;
	if (members[frame] < members[stack] || members[frame] >= bottom || (bottom - members[frame]) % w->layout.frame_size)
		return 0;
	w->frame = members[frame];
	w->bottom = bottom;
	return 1;
}

// The subject of a memo. Any other is an ID, and none of those is so small.
enum { KT_RUBY_ABOUT_DISTANCE = 1 };

// A preloaded allocator's thread-local variables come before Ruby's, and take some kilobytes.
enum { KT_RUBY_MAX_DISTANCE = 8192 };

// kt_ruby_search tries the next word for ruby_current_ec, which a stripped file does not name. Its distance is the same in every thread.
KT_INLINE int kt_ruby_search(struct kt_ruby_walk *w, struct kt_interp_shared *shared)
{
	if (kt_ruby_enter(w, kt_ruby_local(w, w->distance))) {
		kt_interp_remember(shared, kt_interp_key(&w->walk, KT_RUBY_ABOUT_DISTANCE), w->distance);
		w->distance = 0;
	} else {
		w->distance = (w->distance + 8) % KT_RUBY_MAX_DISTANCE;
	}
	return KT_INTERP_AGAIN;
}

// kt_ruby_pop moves on from w->frame. It leaves that frame's pc and flags in w, and its method entry or instruction sequence.
KT_INLINE bool kt_ruby_pop(struct kt_ruby_walk *w)
{
	enum { pc, sequence = 2, environment = 4 };
	enum { method_entry, flags = 2 }; // an environment's pointer is to the last
	const u64 *members = w->walk.object;
	if (!kt_interp_load(&w->walk, w->frame, 8 * (environment + 1)))
		return false;
	w->frame += w->layout.frame_size;
	w->pc = members[pc];
	w->object = members[sequence];
	if (!kt_interp_load(&w->walk, members[environment] - 8 * flags, 8 * (flags + 1)))
		return false;
	w->flags = members[flags];
	if ((w->flags & KT_RUBY_MAGIC) == KT_RUBY_CFUNC)
		w->object = members[method_entry];
	return true;
}

// kt_ruby_name_c_method sets the word. A method's ID is never freed, so its name is looked up once.
KT_INLINE void kt_ruby_name_c_method(struct kt_ruby_walk *w, struct kt_interp_shared *shared)
{
	struct kt_interp_walk *walk = &w->walk;
	if (!kt_ruby_method_id(w))
		return;
	walk->word = kt_interp_recall(shared, kt_interp_key(walk, w->object));
	if (walk->word)
		return;
	kt_ruby_describe_c_method(w);
	bool is_sent = kt_function_identify(walk);
	walk->word = walk->function.id << KT_RUBY_FUNCTION_BIT;
	if (is_sent && walk->function.parts[KT_RUBY_LABEL].width)
		kt_interp_remember(shared, kt_interp_key(walk, walk->function.address), walk->word);
}

KT_GLOBAL int kt_ruby_step(struct kt_ruby_walk *w)
{
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	if (!w || !shared)
		return KT_INTERP_DONE;
	if (w->distance)
		return kt_ruby_search(w, shared);
	if (w->frame >= w->bottom)
		return KT_INTERP_DONE;
	if (!kt_ruby_pop(w))
		return KT_INTERP_UNREADABLE;
	// A block in C and an extension's initialisation have only their native frames.
	u32 magic = w->flags & KT_RUBY_MAGIC;
	if (magic == KT_RUBY_IFUNC || magic == KT_RUBY_DUMMY || (magic == KT_RUBY_TOP && !w->pc))
		return KT_INTERP_AGAIN;
	struct kt_interp_walk *walk = &w->walk;
	walk->word = 0;
	if (magic == KT_RUBY_CFUNC) {
		kt_ruby_name_c_method(w, shared);
		return KT_INTERP_FRAME;
	}
	if (kt_ruby_describe_sequence(w)) {
		kt_function_identify(walk);
		walk->word = walk->function.id << KT_RUBY_FUNCTION_BIT | kt_at_most(w->pc, (1 << (KT_RUBY_FUNCTION_BIT - 1)) - 1) << 1;
	}
	walk->word |= w->flags / KT_RUBY_FINISH & KT_RUBY_ENTRY;
	return KT_INTERP_FRAME;
}

// kt_ruby_start sets w->frame if it is known where this process's threads keep their contexts, and otherwise leaves that to be searched for.
KT_GLOBAL int kt_ruby_start(struct kt_ruby_walk *w)
{
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	if (!w || !shared)
		return 0;
	KT_COPY_LAYOUT(w, shared);
	w->thread_pointer = kt_thread_pointer(bpf_get_current_task());
	w->walk.unprotects = 1;
	w->frame = w->bottom = 0;
	u64 distance = kt_interp_recall(shared, kt_interp_key(&w->walk, KT_RUBY_ABOUT_DISTANCE));
	w->distance = distance ? 0 : 8;
	if (distance)
		kt_ruby_enter(w, kt_ruby_local(w, distance));
	return 0;
}
