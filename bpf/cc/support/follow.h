#include "task.h"

#define KT_PID_LIMIT (1 << 22)

KT_CONSTANT kt_follow;

struct kt_pid_set {
	u64 words[KT_PID_LIMIT / 64];
};
KT_MAP(kt_followed, KT_ARRAY, u32, struct kt_pid_set, 1, KT_MMAPABLE);

KT_INLINE u64 *kt_followed_word(u32 pid)
{
	u32 zero = 0;
	struct kt_pid_set *set = bpf_map_lookup_elem(&kt_followed, &zero);
	return set ? &set->words[pid % KT_PID_LIMIT / 64] : 0;
}

KT_INLINE bool kt_is_followed(u32 pid)
{
	u64 *word = kt_followed_word(pid);
	return word && *word >> pid % 64 & 1;
}

// kt_wanted says whether a probe that the kernel fired should run.
KT_INLINE bool kt_wanted(void)
{
	return kt_state == KT_LIVE && (!kt_follow || kt_is_followed(kt_pid()));
}

// A new process takes its parent's bit, so a pid that is used again needs no clearing at exit.
SEC("raw_tp/sched_process_fork")
int kt_on_fork(u64 *args)
{
	u32 parent = kt_pid(), child = kt_task_pid(kt_peek((u64)&args[1]));
	u64 *word = kt_followed_word(child);
	if (!word || !child || child == parent)
		return 0;
	if (kt_is_followed(parent))
		__sync_fetch_and_or(word, 1ULL << child % 64);
	else
		__sync_fetch_and_and(word, ~(1ULL << child % 64));
	return 0;
}
