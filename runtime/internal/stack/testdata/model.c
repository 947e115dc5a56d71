// A stand-in for the LBR, and for the kernel's account of it in cpu_hw_events.
struct model {
	u64 address, users, filter, count, depth;
	u64 xsave, xsave_header; // the first leads to the second
	u64 entries[32 * 3];
	u64 per_cpu_offsets[1024];
};
KT_MAP(model, KT_ARRAY, u32, struct model, 1, 0);

KT_INLINE struct model *get_model(void)
{
	u32 first = 0;
	return bpf_map_lookup_elem(&model, &first);
}

// Like the real helper, it gives the whole depth however few entries are valid.
KT_INLINE long model_snapshot(void *dst, u32 size, u64 flags)
{
	struct model *m = get_model();
	if (!m)
		return -2;
	bpf_probe_read_kernel(dst, size, (u64)m->entries);
	return m->depth * 24;
}
