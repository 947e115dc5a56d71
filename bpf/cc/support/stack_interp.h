#include "stack_user.h"

// What the walks of all interpreters share. runtime/internal/stack/interp fills the tables, and stack_mixed.h runs the walks.

// One interpreter's file: interp.Description.
struct kt_interp_build {
	u64 code_start, code_end; // from the place at which this code's offset 0 would be
	u64 file_size, runtime;
	u64 layout[32];
};

enum { KT_INTERP_BUILDS = 256, KT_INTERP_HINTS = 4096, KT_INTERP_MEMOS = 65536, KT_BUILD_BIT = 56 };
struct kt_interp_shared {
	struct kt_interp_build builds[KT_INTERP_BUILDS];
	u64 hints[KT_INTERP_HINTS]; // by pid, where user space has seen a build mapped, with its number in the top byte
	// A memo's check is its key XOR its value, so one that is half written matches nothing.
	struct {
		u64 check, value;
	} memos[KT_INTERP_MEMOS];
};
KT_MAP(kt_interp_shared, KT_ARRAY, u32, struct kt_interp_shared, 1, KT_MMAPABLE);

// What a probe has found of a function; see stack_function.h. In the ring the pieces of its parts follow it.
enum { KT_PARTS = 5 };
struct kt_function {
	u32 type, pid;
	u64 found, id, address, number;
	u32 kind;
	u16 unread; // something was not in memory
	u16 failed; // a bit for each part that turned out so while it was sent
	struct kt_part {
		u64 address;
		u32 size, width; // of a character; 0 if there is no such part
	} parts[KT_PARTS];
};

// Each runtime's own state starts with this.
struct kt_interp_walk {
	union {
		struct kt_unwinder unwinder;
		union kt_stack_work native;
	};
	u64 found; // where the build's offset 0 would be, with its number in the top byte
	u64 word;
	u32 runtime, count, end;
	u8 stage;    // a JIT's own, which is 0 between its frames
	u8 searched; // the native walk has looked for a runtime
	u8 guessed;  // the next frame to be stored is a guess
	u8 unprotects; // a JIT's code is no code while it writes there, so it is offered such frames too
	struct kt_function function;
	u64 digest, source, long_parts;
	u32 part, done;
	u64 object[64], piece[KT_PIECE / 8 + 1];
};

// What a runtime's step gives. KT_INTERP_FRAME adds word to the stack, and KT_INTERP_AMEND adds its bits to the last one.
// From a JIT, KT_INTERP_DONE means that the code is not its own, or that it knows no way out.
enum { KT_INTERP_DONE, KT_INTERP_AGAIN, KT_INTERP_FRAME, KT_INTERP_AMEND, KT_INTERP_UNREADABLE };

// kt_interp_peek gives 0 for what cannot be read, and notes that in the function at hand.
KT_INLINE u64 kt_interp_peek(struct kt_interp_walk *w, u64 address)
{
	w->function.unread |= (u64)bpf_probe_read_user(w->piece, 8, address) >> 63;
	return w->piece[0];
}

// kt_interp_load reads the start of a struct, for KT_LOADED.
KT_INLINE bool kt_interp_load(struct kt_interp_walk *w, u64 address, u64 size)
{
	u64 failed = (u64)bpf_probe_read_user(w->object, kt_at_most(size, sizeof(w->object)), address) >> 63;
	w->function.unread |= failed;
	return !failed;
}

#define KT_LOADED(type, w, offset) (((type *)(w)->object)[(offset) / sizeof(type) % (sizeof((w)->object) / sizeof(type))])

// kt_interp_base is where the process would have offset 0 of the runtime's file.
KT_INLINE u64 kt_interp_base(const struct kt_interp_walk *w)
{
	return w->found << 8 >> 8;
}

#define KT_COPY_LAYOUT(state, shared) \
	bpf_probe_read_kernel(&(state)->layout, sizeof((state)->layout), (u64)(shared)->builds[(state)->walk.found >> KT_BUILD_BIT].layout)

KT_INLINE u64 kt_interp_recall(struct kt_interp_shared *shared, u64 key)
{
	volatile u64 *memo = &shared->memos[key % KT_INTERP_MEMOS].check;
	u64 value = memo[1];
	return (memo[0] ^ value) == key ? value : 0;
}

KT_INLINE void kt_interp_remember(struct kt_interp_shared *shared, u64 key, u64 value)
{
	volatile u64 *memo = &shared->memos[key % KT_INTERP_MEMOS].check;
	memo[0] = key ^ value;
	memo[1] = value;
}

// kt_interp_key is that of a memo about this process.
KT_INLINE u64 kt_interp_key(const struct kt_interp_walk *w, u64 subject)
{
	return kt_mix(kt_mix(w->unwinder.process, w->unwinder.pid), subject);
}

// A JIT's frames lie among the native ones, as words that have this bit, a function's id and a position in it.
#define KT_JIT_WORD (1ULL << 60)
#define KT_JIT_GAP KT_JIT_WORD // stands for frames that cannot be read
enum { KT_POSITION_BITS = 20, KT_NO_POSITION = (1 << KT_POSITION_BITS) - 1 };

KT_INLINE u64 kt_jit_word(u64 id, u64 position)
{
	return KT_JIT_WORD | id << KT_POSITION_BITS | kt_at_most(position, KT_NO_POSITION);
}

// kt_jit_return hands the walk back, at the caller of a JIT's frame.
KT_INLINE void kt_jit_return(struct kt_interp_walk *w, u64 pc, u64 sp, u64 fp)
{
	struct kt_unwinder *u = &w->unwinder;
	u->pc = pc;
	if (KT_ARM64) // without its signature
		u->pc &= KT_AT(u->mm, mm_struct__task_size) - 1;
	u->tracked[KT_SP & 3] = sp;
	u->tracked[KT_FP & 3] = fp;
	u->known = 1 << (KT_SP & 3) | 1 << (KT_FP & 3);
	u->deferred = u->exact = u->interrupted = u->at_entry = u->guessed = w->stage = 0;
}

enum { KT_LINK_REGISTER = 30 }; // arm64's

// kt_jit_register gives 0 for a register that is not known in this frame.
KT_INLINE u64 kt_jit_register(struct kt_interp_walk *w, u32 base)
{
	return kt_register(&w->unwinder, base) ? w->unwinder.value : 0;
}
