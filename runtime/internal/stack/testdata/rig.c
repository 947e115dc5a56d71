// The tests' programs, which follow the shipped support headers.

KT_CONSTANT target_pid;
enum { FRAMES = 127 };

struct result {
	u64 captures;
	struct kt_replay replay;
	struct kt_blob blob;
	u64 room[ROOM];
	union kt_stack_work work;
};
KT_MAP(result, KT_ARRAY, u32, struct result, 1, 0);

KT_INLINE struct result *get_result(void)
{
	u32 first = 0;
	struct result *r = bpf_map_lookup_elem(&result, &first);
	if (r)
		r->captures++;
	return r;
}

SEC("raw_tp") int user_stack(void *ctx)
{
	struct result *r = kt_pid() == target_pid ? get_result() : 0;
	if (r)
		kt_ustack(ctx, &r->blob, FRAMES, &r->work);
	return 0;
}

SEC("raw_tp") int open_calls(void *ctx)
{
	struct result *r = get_result();
	if (r) {
		u64 calls = kt_open_calls(ctx, r->blob.words + KT_USER_HEADER, &r->replay);
		if (calls <= KT_MAX_BRANCHES)
			kt_stack_seal(&r->blob, KT_USER_HEADER + 2 * calls, 0, FRAMES, calls);
	}
	return 0;
}

SEC("raw_tp") int branches(void *ctx)
{
	kt_snapshot_branches(ctx);
	struct result *r = get_result();
	if (r)
		kt_branches(ctx, &r->blob);
	return 0;
}

SEC("raw_tp") int locate_model(void *ctx)
{
	struct model *m = get_model();
	if (m)
		m->address = (u64)m;
	return 0;
}

char rig_license[] SEC("license") = "Dual BSD/GPL";
