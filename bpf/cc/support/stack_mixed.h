#include "stack_hotspot.h"
#include "stack_php.h"
#include "stack_python.h"
#include "stack_ruby.h"
#include "stack_v8.h"

// A mixed stack has a runtime's frames with its native ones. A JIT's are on the thread's own stack, so the native walk
// hands it each frame that has no unwind rule. An interpreter has a list of its own, which is walked afterwards.
// Each of the two is one flat loop for all runtimes, so a further one adds nothing to the depth of calls.

// Each runtime has struct kt_NAME_walk and kt_NAME_start. The order is that of runtime/internal/stack/runtimes.go.
#define KT_RUNTIMES(X) X(python) X(hotspot) X(v8) X(ruby) X(php)
// These have kt_NAME_step, and these kt_NAME_leave.
#define KT_INTERPRETERS(X) X(python) X(ruby) X(php)
#define KT_JITS(X) X(hotspot) X(v8) X(ruby)

#define KT_RUNTIME_NUMBER(name) kt_##name##_runtime,
enum { KT_RUNTIMES(KT_RUNTIME_NUMBER) };

#define KT_RUNTIME_STATE(name) struct kt_##name##_walk name;
union kt_mixed_work {
	union kt_stack_work native;
	struct kt_interp_walk walk;
	KT_RUNTIMES(KT_RUNTIME_STATE)
};

struct kt_mixed_run {
	union kt_mixed_work *work;
	u64 *frames;
	u64 room;
};

// kt_interp_try sets w->found if an address is in an interpreter's code.
// The file's table says which build it is. Until that is loaded, a hint may.
KT_GLOBAL int kt_interp_try(struct kt_interp_walk *w, u64 address, u64 hint)
{
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	struct kt_table_words *tables = kt_only(&kt_tables);
	if (!w || !shared || !tables || !address || kt_find_code(&w->unwinder, address))
		return 0;
	const struct kt_code *code = &w->unwinder.code;
	u64 number = KT_TABLE_WORD(tables, code->table + KT_TABLE_INTERPRETER) % KT_INTERP_BUILDS;
	if (hint << 8 == code->bias << 8 && code->table == KT_NOT_LOADED)
		number = hint >> KT_BUILD_BIT;
	const struct kt_interp_build *build = &shared->builds[number];
	if (code->size == build->file_size && address - code->bias - build->code_start < build->code_end - build->code_start)
		w->found = code->bias << 8 >> 8 | number << KT_BUILD_BIT;
	return 0;
}

static long kt_interp_try_frame(u64 index, struct kt_mixed_run *run)
{
	KT_PIN(index);
	if (index >= run->room)
		return 1;
	kt_interp_try(&run->work->walk, run->frames[index] << 2 >> 2, 0);
	return run->work->walk.found ? 1 : 0;
}

enum { KT_ABOUT_RUNTIME = 0 }; // the subject of a memo

// kt_interp_try_usual looks in the program, and where user space has seen a runtime mapped.
KT_INLINE void kt_interp_try_usual(struct kt_interp_walk *w, struct kt_interp_shared *shared)
{
	kt_interp_try(w, KT_AT(w->unwinder.mm, mm_struct__start_code), 0);
	u64 hint = shared->hints[w->unwinder.pid % KT_INTERP_HINTS];
	kt_interp_try(w, (hint << 8 >> 8) + shared->builds[hint >> KT_BUILD_BIT].code_start, hint);
}

#define KT_RUNTIME_START(name)                 \
	if (w->runtime == kt_##name##_runtime) \
		kt_##name##_start(&work->name);

KT_INLINE void kt_interp_start(union kt_mixed_work *work, struct kt_interp_shared *shared)
{
	struct kt_interp_walk *w = &work->walk;
	kt_interp_remember(shared, kt_interp_key(w, KT_ABOUT_RUNTIME), w->found);
	w->runtime = shared->builds[w->found >> KT_BUILD_BIT].runtime;
	w->unprotects = 0;
	KT_RUNTIMES(KT_RUNTIME_START)
}

#define KT_RUNTIME_LEAVE(name)                 \
	if (w->runtime == kt_##name##_runtime) \
		result = kt_##name##_leave(&work->name);

// kt_jit_step offers a frame without a rule to the process's runtime.
KT_INLINE int kt_jit_step(union kt_mixed_work *work, const struct kt_unwind_run *run)
{
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	struct kt_interp_walk *w = &work->walk;
	int result = KT_INTERP_DONE;
	if (shared && !w->searched) {
		w->searched = 1;
		w->found = kt_interp_recall(shared, kt_interp_key(w, KT_ABOUT_RUNTIME));
		if (!w->found)
			kt_interp_try_usual(w, shared);
		// A child has no hint, but a JIT's code mostly calls its runtime.
		u64 callee = w->unwinder.count - 1;
		KT_PIN(callee);
		if (!w->found && callee < run->limit)
			kt_interp_try(w, run->frames[callee] << 2 >> 2, 0);
		if (w->found)
			kt_interp_start(work, shared);
	}
	if (w->found && (!w->unwinder.end || w->unprotects)) {
		KT_JITS(KT_RUNTIME_LEAVE)
	}
	return result;
}

static long kt_mixed_step(u64 step, struct kt_unwind_run *run)
{
	union kt_mixed_work *work = (void *)run->unwinder;
	struct kt_interp_walk *w = &work->walk;
	struct kt_unwinder *u = run->unwinder;
	if (!w->stage)
		u->end = kt_enter_code(u, run->limit);
	w->guessed |= u->guessed;
	bool lacks_rule = u->end ? u->end == KT_END_NOT_CODE : u->rule.kind == KT_NO_RULE;
	int result = lacks_rule ? kt_jit_step(work, run) : KT_INTERP_DONE;
	if (result == KT_INTERP_AGAIN)
		return 0;
	if (result != KT_INTERP_FRAME) {
		u->guessed = w->guessed;
		w->stage = w->guessed = 0;
		return kt_keep_frame(run);
	}
	u64 count = u->count;
	KT_PIN(count);
	if (count >= run->limit) {
		u->end = KT_END_LIMIT;
		return 1;
	}
	run->frames[count] = w->word | (u64)w->guessed << KT_GUESSED_BIT;
	u->count = count + 1;
	w->guessed = 0;
	return 0;
}

KT_STATIC void kt_jit_ustack(void *ctx, struct kt_blob *dst, u32 frames, union kt_mixed_work *work)
{
	work->walk.found = work->walk.stage = work->walk.searched = work->walk.guessed = 0;
	kt_take_ustack(ctx, dst, frames, &work->native, kt_mixed_step);
}

// kt_interp_find looks in the native frames and, if those are not all, in the usual places.
KT_INLINE bool kt_interp_find(struct kt_interp_shared *shared, struct kt_mixed_run *native)
{
	struct kt_interp_walk *w = &native->work->walk;
	w->found = kt_interp_recall(shared, kt_interp_key(w, KT_ABOUT_RUNTIME));
	if (!w->found)
		bpf_loop(w->unwinder.count, kt_interp_try_frame, native, 0);
	if (!w->found && w->unwinder.end != KT_END_OUTERMOST)
		kt_interp_try_usual(w, shared);
	return w->found;
}

#define KT_RUNTIME_STEP(name)                  \
	if (w->runtime == kt_##name##_runtime) \
		result = kt_##name##_step(&run->work->name);

static long kt_interp_step(u64 step, struct kt_mixed_run *run)
{
	struct kt_interp_walk *w = &run->work->walk;
	int result = KT_INTERP_DONE;
	KT_INTERPRETERS(KT_RUNTIME_STEP)
	if (result == KT_INTERP_AGAIN)
		return 0;
	if (result == KT_INTERP_UNREADABLE)
		w->end = KT_END_UNREADABLE;
	if (result != KT_INTERP_FRAME && result != KT_INTERP_AMEND)
		return 1;
	u64 index = w->count - (result == KT_INTERP_AMEND);
	KT_PIN(index);
	if (index >= run->room) {
		w->end = KT_END_LIMIT;
		return 1;
	}
	run->frames[index] = result == KT_INTERP_AMEND ? run->frames[index] | w->word : w->word;
	w->count = index + 1;
	return 0;
}

enum { KT_LATE_BIT = 47 }; // of a mixed stack's last word

// kt_add_interpreted makes a mixed stack of one that kt_jit_ustack has just taken.
KT_STATIC void kt_add_interpreted(struct kt_blob *dst, u32 frames, union kt_mixed_work *work)
{
	enum { max_searching = 1 << 15 }; // the steps that a runtime may take to find its thread
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	struct kt_interp_walk *w = &work->walk;
	u64 words = kt_at_most(dst->length / 8, KT_USER_HEADER + 2 * KT_MAX_BRANCHES + frames + 1);
	if (!shared || words <= KT_USER_HEADER)
		return;
	// If the native walk has looked and found nothing, a JIT's frames have gone by.
	u64 is_late = w->searched && !w->found;
	w->count = 0;
	w->end = KT_END_UNTOLD; // until a runtime is found
	struct kt_mixed_run run = {work, dst->words + KT_USER_HEADER + 2 * kt_at_most((u8)(dst->words[1] >> 48), KT_MAX_BRANCHES), frames};
	if (kt_table_mask && dst->words[1] >> KT_END_BIT != KT_END_UNTOLD && !w->found && kt_interp_find(shared, &run))
		kt_interp_start(work, shared);
	if (w->found) {
		w->end = KT_END_OUTERMOST;
		run.frames = dst->words + words;
		bpf_loop(max_searching + 2 * frames + 2, kt_interp_step, &run, 0);
	}
	words += kt_at_most(w->count, frames);
	dst->words[words] = w->count | w->found >> KT_BUILD_BIT << 32 | is_late << KT_LATE_BIT | (u64)w->end << KT_END_BIT;
	dst->words[words + 1] = 0;
	dst->words[1] |= KT_MIXED;
	dst->length = (words + 1) * 8;
}

KT_INLINE void kt_mixed_ustack(void *ctx, struct kt_blob *dst, u32 frames, union kt_mixed_work *work)
{
	kt_jit_ustack(ctx, dst, frames, work);
	kt_add_interpreted(dst, frames, work);
}
