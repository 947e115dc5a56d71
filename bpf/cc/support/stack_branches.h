#include "stack_lbr.h"

static long kt_keep_branch(u64 i, struct kt_blob **state)
{
	struct kt_blob *dst = *state;
	u64 kept = dst->length;
	KT_PIN(kept);
	if (i >= KT_MOST_BRANCHES || kept >= KT_MOST_BRANCHES)
		return 1;
	u64 *pairs = dst->words + KT_KERNEL_HEADER;
	struct kt_branch branch = ((struct kt_branch *)pairs)[i];
	if (kt_branch_is_wasted(&branch) || !kt_in_kernel(branch.from) || !kt_in_kernel(branch.to))
		return 0;
	pairs[2 * kept] = branch.from;
	pairs[2 * kept + 1] = branch.to;
	dst->length = kept + 1;
	return 0;
}

// kt_branches is inline, since each branch taken before the snapshot pushes out one that matters.
KT_INLINE void kt_branches(void *ctx, struct kt_blob *dst)
{
	u64 count = 0;
	if (kt_lbr_mode == KT_LBR_KERNEL) {
		count = kt_lbr_read(ctx, (void *)(dst->words + KT_KERNEL_HEADER));
		struct kt_blob *state = dst;
		dst->length = 0;
		bpf_loop(count, kt_keep_branch, &state, 0);
		count = dst->length;
		KT_PIN(count);
		if (count > KT_MOST_BRANCHES)
			count = 0;
	}
	kt_stack_seal(dst, KT_KERNEL_HEADER + 2 * count, 0, KT_MOST_BRANCHES, count);
}
