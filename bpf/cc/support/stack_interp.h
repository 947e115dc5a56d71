#include "stack_user.h"

// What the walks of all interpreters share. runtime/internal/stack/interp fills the tables, and stack_mixed.h runs the walks.

// One interpreter's file: interp.Description.
struct kt_interp_build {
	u64 code_start, code_end; // from the place at which this code's offset 0 would be
	u64 file_size, runtime;
	u64 layout[8];
};

enum { KT_INTERP_BUILDS = 256, KT_INTERP_HINTS = 4096, KT_INTERP_MEMOS = 16384, KT_BUILD_BIT = 56 };
struct kt_interp_shared {
	struct kt_interp_build builds[KT_INTERP_BUILDS];
	u64 hints[KT_INTERP_HINTS]; // by pid, where user space has seen a build mapped, with its number in the top byte
	// A memo's check is its key XOR its value, so one that is half written matches nothing.
	struct {
		u64 check, value;
	} memos[KT_INTERP_MEMOS];
};
KT_MAP(kt_interp_shared, KT_ARRAY, u32, struct kt_interp_shared, 1, KT_MMAPABLE);

// Each runtime's own state starts with this.
struct kt_interp_walk {
	struct kt_unwinder unwinder; // as the native walk has left it
	u64 found; // where the build's offset 0 would be, with its number in the top byte
	u64 word;
	u32 runtime, count, end, unused;
};

// What a runtime's step gives. KT_INTERP_FRAME adds word to the stack, and KT_INTERP_AMEND adds its bits to the last one.
enum { KT_INTERP_DONE, KT_INTERP_AGAIN, KT_INTERP_FRAME, KT_INTERP_AMEND, KT_INTERP_UNREADABLE };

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
