#include "args_area.h"
// Arguments in a kernel function's return probe. fexit has them at hand. For the other mechanisms
// the runtime puts kt_save_entry on the function's entry, and runs
// kt_drop_entry after the last block of its return.

// The stack pointer at entry tells apart recursive and interrupting calls.
struct kt_call {
	u64 thread;
	u64 stack;
	u64 site;
};

// Calls that never return are pushed out by later ones.
KT_MAP(kt_entries, KT_LRU_HASH, struct kt_call, struct kt_area, 16384, 0);

KT_INLINE struct kt_call kt_this_call(void *ctx, u64 popped)
{
	return (struct kt_call){ bpf_get_current_pid_tgid(), KT_FIELD(ctx, KT_RELOC_SP) - popped, kt_site(ctx) };
}

SEC("kprobe/kt_save_entry") int kt_save_entry(void *ctx)
{
	struct kt_call call = kt_this_call(ctx, 0);
	struct kt_area area = {};

	kt_gather_args(ctx, 0, &area);
	bpf_map_update_elem(&kt_entries, &call, &area, 0);
	return 0;
}

SEC("kprobe/kt_drop_entry") int kt_drop_entry(void *ctx)
{
	struct kt_call call = kt_this_call(ctx, KT_RELOC(KT_RELOC_RETURN_ADDRESS_SIZE));

	bpf_map_delete_elem(&kt_entries, &call);
	return 0;
}

// kt_entry_args fills dst with the arguments as they were at entry, if they were kept.
KT_INLINE bool kt_entry_args(void *ctx, struct kt_area *dst)
{
	if (kt_context_is_row()) {
		kt_gather_args(ctx, 0, dst);
		return 1;
	}
	struct kt_call call = kt_this_call(ctx, KT_RELOC(KT_RELOC_RETURN_ADDRESS_SIZE));
	const struct kt_area *kept = bpf_map_lookup_elem(&kt_entries, &call);
	if (!kept)
		return 0;
	kt_gather_args(ctx, kept, dst);
	return 1;
}
