#include "task.h"

#define KT_PID_LIMIT (1 << 22)

KT_CONSTANT kt_follow, kt_cgroup_filter;

KT_HELPER(123, u64, kt_ancestor_cgroup, int level);

// The cgroups that a run is about, each with all that lies inside it. Ids only rise, so one above decided is
// new, and user space has yet to read its name. What fires in it meanwhile is counted, in case it is chosen.
enum { KT_CGROUP_BUCKET_BITS = 10, KT_CGROUP_WAYS = 4, KT_NEW_CGROUPS = 1024, KT_CGROUP_LEVELS = 32 };
struct kt_cgroup_set {
	u64 chosen[1 << KT_CGROUP_BUCKET_BITS][KT_CGROUP_WAYS];
	u64 decided;
	u64 early[KT_NEW_CGROUPS];
};

struct kt_pid_set {
	u64 words[KT_PID_LIMIT / 64];
	struct kt_cgroup_set cgroups;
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

KT_INLINE bool kt_is_chosen(volatile struct kt_cgroup_set *cgroups, u64 id)
{
	volatile u64 *bucket = cgroups->chosen[id * 0x9e3779b97f4a7c15ULL >> (64 - KT_CGROUP_BUCKET_BITS)];
	return bucket[0] == id || bucket[1] == id || bucket[2] == id || bucket[3] == id;
}

// kt_in_chosen_cgroup is global so that the verifier checks what follows it once, and not for each way out.
KT_GLOBAL int kt_in_chosen_cgroup(void)
{
	u32 zero = 0;
	struct kt_pid_set *set = bpf_map_lookup_elem(&kt_followed, &zero);
	if (!kt_cgroup_filter || !set)
		return 0;
	volatile struct kt_cgroup_set *cgroups = &set->cgroups;
	u64 own = 0, decided = cgroups->decided;
#pragma nounroll
	for (int level = 0; level < KT_CGROUP_LEVELS; level++) {
		u64 id = kt_ancestor_cgroup(level);
		if (!id)
			break;
		if (kt_is_chosen(cgroups, id))
			return 1;
		own = id;
	}
	if (own > decided)
		__sync_fetch_and_add(&cgroups->early[own % KT_NEW_CGROUPS], 1);
	return 0;
}

// kt_wanted says whether a probe that the kernel fired should run.
KT_INLINE bool kt_wanted(void)
{
	return kt_state == KT_LIVE && (!kt_follow || kt_is_followed(kt_pid())) && (!kt_cgroup_filter || kt_in_chosen_cgroup());
}

// A new process takes its parent's bit, so a pid that is used again needs no clearing at exit.
SEC("raw_tp/sched_process_fork")
int kt_on_fork(u64 *args)
{
	u32 parent = kt_pid(), child = kt_task_pid(kt_kread((u64)&args[1]));
	u64 *word = kt_followed_word(child);
	if (!word || !child || child == parent)
		return 0;
	if (kt_is_followed(parent))
		__sync_fetch_and_or(word, 1ULL << child % 64);
	else
		__sync_fetch_and_and(word, ~(1ULL << child % 64));
	return 0;
}

enum { KT_RELOC_PERF_CONTEXT = 63 };

struct {
	int (*type)[KT_RINGBUF];
	int (*max_entries)[1 << 16];
} kt_stripped SEC(".maps");

// The kernel takes a process's perf events, and so its inherited uprobes, when it runs a set-user-ID program.
SEC("raw_tp/sched_process_exec")
int kt_on_exec(u64 *args)
{
	u32 pid = kt_pid();
	if (kt_state == KT_LIVE && kt_is_followed(pid) && !kt_kread(bpf_get_current_task() + KT_RELOC(KT_RELOC_PERF_CONTEXT)))
		kt_ringbuf_output(&kt_stripped, &pid, sizeof(pid), 0);
	return 0;
}
