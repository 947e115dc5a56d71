#include "counters.h"
#include "values.h"

KT_HELPER(164, long, bpf_for_each_map_elem, void *map, void *callback, void *state, u64 flags);

// Linux 6.1 refuses a walk whose map depends on the path to it, so the asm keeps clang from merging those of two branches.
KT_INLINE void kt_for_each(void *map, void *callback, void *state)
{
	bpf_for_each_map_elem(map, callback, state, 0);
	asm volatile("");
}

KT_INLINE u64 kt_len(void *map, void *callback)
{
	u64 count = kt_unknown_zero;
	kt_for_each(map, callback, &count);
	return count;
}

enum { KT_ANY, KT_NOEXIST };
enum { KT_ENOENT = 2, KT_E2BIG = 7 };

// A map has two counters: updates that found it full, then those that failed otherwise.
// The error is an int: some kernels leave junk above it.
KT_INLINE void kt_dropped(u32 counters, int error)
{
	kt_count(counters + (error != -KT_E2BIG));
}

// kt_insert adds an entry that was not there a moment ago. Another CPU may add it first.
KT_INLINE void *kt_insert(void *map, const void *key, const void *fresh, u32 counters)
{
	long error = bpf_map_update_elem(map, key, fresh, KT_NOEXIST);
	void *entry = bpf_map_lookup_elem(map, key);
	if (!entry)
		kt_dropped(counters, error);
	return entry;
}

KT_INLINE bool kt_delete(void *map, const void *key, u32 counters)
{
	int error = bpf_map_delete_elem(map, key);
	if (error && error != -KT_ENOENT)
		kt_dropped(counters, error);
	return !error;
}
