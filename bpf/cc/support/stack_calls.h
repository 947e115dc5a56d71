#include "stack_lbr.h"

// From branch records of user code to the calls that are still open.

// The state of a pass over the records, which are rewritten in place as {from, to} pairs.
struct kt_replay {
	u32 kept, returns;
	u16 landings[KT_MAX_BRANCHES]; // the low bits of where each unmatched return went
};

struct kt_replayer {
	struct kt_replay *replay;
	u64 *pairs;
};

// kt_replay_step takes the next older record. In a ring of calls and returns, a
// call is open unless a newer return has closed it.
static long kt_replay_step(u64 i, struct kt_replayer *state)
{
	enum { call = 4, indirect_call = 5, ret = 6, longest_call = 15 };
	struct kt_replay *r = state->replay;
	if (i >= KT_MAX_BRANCHES)
		return 1;
	const struct kt_branch *branch = (struct kt_branch *)state->pairs + i;
	u64 from = branch->from, to = branch->to;
	if (!from)
		return 1;
	if (kt_branch_is_wasted(branch) || kt_in_kernel(from | to))
		return 0;
	if (kt_lbr_mode == KT_LBR_REPLAY) {
		u32 type = branch->flags >> 20 & 15;
		if (type == ret)
			r->landings[r->returns++ % KT_MAX_BRANCHES] = to;
		if (type != call && type != indirect_call)
			return 0;
		// A return lands just after its call. If not, a longjmp or the like has come between.
		if (r->returns)
			return (u16)(r->landings[--r->returns % KT_MAX_BRANCHES] - from - 2) > longest_call - 2;
	}
	u64 *pair = state->pairs + 2 * (r->kept++ % KT_MAX_BRANCHES);
	pair[0] = from;
	pair[1] = to;
	return 0;
}

// kt_open_calls fills pairs with the open calls, innermost first, and returns their number.
KT_INLINE u64 kt_open_calls(void *ctx, u64 *pairs, struct kt_replay *replay)
{
	u64 count = kt_lbr_real((void *)pairs, kt_lbr_read(ctx, (void *)pairs));
	struct kt_replayer state = {replay, pairs};
	replay->kept = replay->returns = 0;
	bpf_loop(count, kt_replay_step, &state, 0);
	return replay->kept;
}
