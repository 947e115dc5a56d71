#include "args.h"
#include "digest.h"

// A call is known by how deep in its stack it is. A goroutine can change threads, and its stack can move.
struct kt_call_key {
	u64 owner, depth;
	u32 site, process;
};

// kt_identify_call fills key, and for a goroutine stack.
KT_INLINE void kt_identify_call(void *ctx, bool returned, struct kt_call_key *key, u64 stack[2])
{
	u64 ids = bpf_get_current_pid_tgid();
	*key = (struct kt_call_key){ids, KT_FIELD(ctx, KT_RELOC_SP), kt_site(ctx), ids >> 32};
	if (returned && !(KT_CONTEXT & KT_AT_EXIT))
		key->depth -= KT_RELOC(KT_RELOC_RETURN_ADDRESS_SIZE);
	if (KT_USER_FLAGS & KT_HAS_GOROUTINE) {
		key->owner = KT_FIELD(ctx, KT_RELOC_GOROUTINE);
		bpf_probe_read_user(stack, 16, key->owner);
		key->depth = stack[1] - key->depth;
	}
}

KT_INLINE u64 kt_call_id(void *ctx)
{
	struct kt_call_key key;
	u64 stack[2] = {};
	kt_identify_call(ctx, KT_CONTEXT & KT_IN_RETURN, &key, stack);
	return kt_mix(kt_mix(key.process, key.owner), key.depth);
}

// kt_place_call gives a record the goroutine of its call, or 0, and the call's place in its stack; see event.Record.Call.
KT_INLINE void kt_place_call(void *ctx, u64 call[2])
{
	struct kt_call_key key;
	u64 stack[2] = {};
	if (KT_CONTEXT & KT_IN_TRAMPOLINE) {
		call[0] = 0;
		call[1] = kt_address_of(ctx) | 1;
		return;
	}
	kt_identify_call(ctx, KT_CONTEXT & KT_IN_RETURN, &key, stack);
	bool in_go = KT_USER_FLAGS & KT_HAS_GOROUTINE;
	call[0] = in_go ? key.owner : 0;
	call[1] = in_go ? -key.depth : key.depth;
}

KT_INLINE u64 kt_task_id(void *ctx)
{
	u64 ids = bpf_get_current_pid_tgid();
	return KT_USER_FLAGS & KT_HAS_GOROUTINE ? kt_mix(ids >> 32, KT_FIELD(ctx, KT_RELOC_GOROUTINE)) : bpf_get_current_task();
}
