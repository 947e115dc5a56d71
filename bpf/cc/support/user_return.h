#include "follow.h"
#include "locate.h"
#include "user_call.h"

// A return probe in a program, and what it needs to know of the entry. Where
// it needs anything, the runtime puts kt_save_call on the function's entry, and
// runs kt_drop_call after the last block of its return.

struct kt_user_call {
	struct kt_area area;
	u64 ip, return_address;
	u64 stack[2]; // a goroutine's bounds
	// counted is set if it is among its site's open calls, and departed once it has jumped to code that is not known.
	u32 counted, departed;
};

// Calls that never return are pushed out by later ones.
KT_MAP(kt_calls, KT_LRU_HASH, struct kt_call_key, struct kt_user_call, 16384, 0);
static const struct kt_user_call kt_blank_call;

// Where a return fires only if its entry was kept, each site counts the calls whose return has not fired:
// those that are open, and those whose place in the stack a later call has taken.
struct kt_unreturned {
	u64 open, abandoned;
};
KT_MAP(kt_unreturned, KT_ARRAY, u32, struct kt_unreturned, 1, KT_MMAPABLE);

KT_INLINE void kt_tally(u32 site, s64 open, u64 abandoned)
{
	struct kt_unreturned *calls = bpf_map_lookup_elem(&kt_unreturned, &site);
	if (calls && open)
		__sync_fetch_and_add(&calls->open, open);
	if (calls && abandoned)
		__sync_fetch_and_add(&calls->abandoned, abandoned);
}

KT_INLINE struct kt_user_call *kt_find_call(void *ctx, u64 stack[2])
{
	struct kt_call_key key;
	kt_identify_call(ctx, true, &key, stack);
	return bpf_map_lookup_elem(&kt_calls, &key);
}

SEC("kprobe/kt_save_call") int kt_save_call(void *ctx)
{
	struct kt_call_key key;
	u64 stack[2] = {};
	if (kt_state == KT_EXITED || (kt_follow && !kt_is_followed(kt_pid())))
		return 0;
	kt_identify_call(ctx, false, &key, stack);
	struct kt_user_call *call;
	bool counted = KT_USER_FLAGS & KT_COUNTS_CALLS && kt_wanted();
	if (counted) {
		call = bpf_map_lookup_elem(&kt_calls, &key);
		bool replaces = call && call->counted;
		kt_tally(key.site, !replaces, replaces);
	}
	bpf_map_update_elem(&kt_calls, &key, &kt_blank_call, 0);
	call = bpf_map_lookup_elem(&kt_calls, &key);
	if (!call)
		return 0;
	call->counted = counted;
	call->ip = KT_FIELD(ctx, KT_RELOC_IP);
	call->return_address = KT_ARG(ctx, 0, KT_RELOC_RETURN_ADDRESS);
	call->stack[0] = stack[0];
	call->stack[1] = stack[1];
	kt_gather_args(ctx, 0, &call->area);
	if (KT_USER_FLAGS & KT_HAS_ARGUMENT_LOCATIONS)
		kt_locate(ctx, KT_ARGUMENT_LOCATIONS, &call->area, sizeof(call->area), -1);
	return 0;
}

// kt_is_own_return comes before the blocks where other functions' calls end at the same instructions.
SEC("kprobe/kt_is_own_return") int kt_is_own_return(void *ctx)
{
	u64 stack[2];
	const struct kt_user_call *call = kt_find_call(ctx, stack);
	if (!call || !(KT_CONTEXT & KT_AT_EXIT))
		return !!call;
	return !call->departed && call->return_address == KT_ARG(ctx, 0, KT_RELOC_RETURN_ADDRESS);
}

// kt_depart keeps a later call of another function, from the same place, from being taken for the rest of this one.
SEC("kprobe/kt_depart") int kt_depart(void *ctx)
{
	u64 stack[2];
	struct kt_user_call *call = kt_find_call(ctx, stack);
	if (call)
		call->departed = 1;
	return 0;
}

SEC("kprobe/kt_drop_call") int kt_drop_call(void *ctx)
{
	struct kt_call_key key;
	u64 stack[2];
	if (kt_state == KT_EXITED)
		return 0;
	kt_identify_call(ctx, true, &key, stack);
	if (KT_USER_FLAGS & KT_COUNTS_CALLS) {
		const struct kt_user_call *call = bpf_map_lookup_elem(&kt_calls, &key);
		if (call && call->counted)
			kt_tally(key.site, -1, 0);
	}
	bpf_map_delete_elem(&kt_calls, &key);
	return 0;
}

KT_CONSTANT kt_offsetof__task_struct__utask, kt_offsetof__uprobe_task__depth;

// kt_check_depth runs at the entry of a function that has the kernel's uretprobe, which is about to be left out if too many are under way.
SEC("kprobe/kt_check_depth") int kt_check_depth(void *ctx)
{
	const u32 deepest = 64;
	u64 state = kt_kread(bpf_get_current_task() + kt_offsetof__task_struct__utask);
	if (state && (u32)kt_kread(state + kt_offsetof__uprobe_task__depth) >= deepest && kt_wanted())
		kt_count(KT_RELOC(KT_RELOC_TOO_DEEP));
	return 0;
}

// kt_call_args fills dst with the arguments as they were at entry, if they were kept.
KT_INLINE bool kt_call_args(void *ctx, struct kt_area *dst)
{
	u64 stack[2] = {}, *words = (u64 *)dst;
	const struct kt_user_call *call = kt_find_call(ctx, stack);
	if (!call)
		return 0;
	kt_gather_args(ctx, &call->area, dst);
	if (!(KT_USER_FLAGS & KT_HAS_GOROUTINE) || stack[1] == call->stack[1])
		return 1;
	// Go has moved the stack since, and with it all that pointed into it. There is no branch, for the verifier's sake.
#pragma nounroll
	for (int i = 0; i < sizeof(*dst) / 8; i++) {
		s64 outside = (words[i] - call->stack[0]) | (call->stack[1] - 1 - words[i]);
		KT_PIN(outside);
		outside >>= 63;
		KT_PIN(outside);
		words[i] += (stack[1] - call->stack[1]) & ~outside;
	}
	return 1;
}

// kt_symbol_at_return is kt_user_symbol, from the function's entry.
KT_INLINE u64 kt_symbol_at_return(void *ctx, u64 distance)
{
	u64 stack[2];
	if (KT_RELOC(KT_RELOC_USER_BASE) == KT_BASE_NONE)
		return distance;
	const struct kt_user_call *call = kt_find_call(ctx, stack);
	return call ? call->ip + distance : 0;
}
