#include "counters.h"
#include "values.h"

// Helpers and constants that a builtin passes on as they are.
KT_HELPER(5, u64, kt_monotonic_ns, void);
KT_HELPER(7, u32, kt_random, void);
KT_HELPER(15, u64, kt_uid_gid, void);
KT_HELPER(36, long, kt_write_user, u64 address, const void *src, u32 size);
KT_HELPER(42, long, kt_numa_node, void);
KT_HELPER(58, long, kt_override_return, void *ctx, u64 value);
KT_HELPER(80, u64, kt_cgroup_id, void);
KT_HELPER(109, long, kt_send_signal, u32 signal);
KT_HELPER(117, long, kt_send_signal_thread, u32 signal);
KT_HELPER(118, u64, kt_jiffies, void);
KT_HELPER(208, u64, kt_tai_ns, void);

KT_CONSTANT kt_child;
KT_CONSTANT kt_cpus;
KT_CONSTANT kt_started;
KT_CONSTANT kt_tai_offset;

KT_INLINE u64 kt_child_pid(u32 counter)
{
	if (!kt_child)
		kt_count(counter);
	return kt_child;
}

// kt_for_int counts a number that %d would cut: one that is neither an int nor an unsigned int.
KT_INLINE u64 kt_for_int(u64 number, u32 counter)
{
	if (number + (1ULL << 31) >= 3ULL << 31)
		kt_count(counter);
	return number;
}

// kt_succeeded counts a helper's failure.
KT_INLINE bool kt_succeeded(long error, u32 counter)
{
	if (error)
		kt_count(counter);
	return !error;
}

// kt_name copies a site's name from a table that the runtime fills.
KT_INLINE void kt_name(struct kt_blob *dst, u32 words, void *table, u32 site)
{
	struct kt_blob *name = bpf_map_lookup_elem(table, &site);
	if (name)
		kt_copy_blob(dst, name, words);
	else
		kt_zero(dst, 24);
}
