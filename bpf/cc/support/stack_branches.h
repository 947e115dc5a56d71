#include "stack_lbr.h"

// Each branch that a program takes before its snapshot pushes out one that matters, and
// a CPU may keep only 16. So the snapshot comes before all else, into a buffer of the CPU's.
struct kt_snapshot {
	void *owner; // the context of the program that took it, since another can interrupt that one
	long size;
	struct kt_branch entries[KT_MAX_BRANCHES];
};
KT_MAP(kt_snapshots, KT_PERCPU_ARRAY, u32, struct kt_snapshot, 1, 0);

KT_INLINE void kt_snapshot_branches(void *ctx)
{
	if (kt_lbr_mode != KT_LBR_KERNEL)
		return;
	struct kt_snapshot *snapshot = kt_only(&kt_snapshots);
	if (__builtin_expect(!snapshot, 0))
		return;
	*(void *volatile *)&snapshot->owner = ctx;
	snapshot->size = kt_lbr_read(ctx, snapshot->entries);
}

struct kt_branch_copy {
	struct kt_blob *dst;
	const struct kt_snapshot *snapshot;
};

static long kt_keep_branch(u64 i, struct kt_branch_copy *copy)
{
	struct kt_blob *dst = copy->dst;
	u64 kept = dst->length;
	KT_PIN(kept);
	if (i >= KT_MAX_BRANCHES || kept >= KT_MAX_BRANCHES)
		return 1;
	u64 *pairs = dst->words + KT_KERNEL_HEADER;
	const struct kt_branch *branch = &copy->snapshot->entries[i];
	if (kt_branch_is_wasted(branch) || !kt_in_kernel(branch->from) || !kt_in_kernel(branch->to))
		return 0;
	pairs[2 * kept] = branch->from;
	pairs[2 * kept + 1] = branch->to;
	dst->length = kept + 1;
	return 0;
}

KT_INLINE void kt_branches(void *ctx, struct kt_blob *dst)
{
	struct kt_branch_copy copy = {dst, kt_lbr_mode == KT_LBR_KERNEL ? kt_only(&kt_snapshots) : 0};
	u64 count = 0;
	if (copy.snapshot) {
		dst->length = 0;
		bpf_loop(kt_lbr_real(copy.snapshot->entries, copy.snapshot->size), kt_keep_branch, &copy, 0);
		if (*(void *volatile *)&copy.snapshot->owner == ctx)
			count = kt_at_most(dst->length, KT_MAX_BRANCHES);
	}
	kt_stack_seal(dst, KT_KERNEL_HEADER + 2 * count, 0, KT_MAX_BRANCHES, count);
}
