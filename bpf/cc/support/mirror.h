#include "globals.h"
#include "task_lookup.h"

// ktrace runs begin, end, interval and self blocks in its own thread, from which a probe can read only
// ktrace's memory. So ktrace first copies there the pages of the traced process that the block will read.
// It learns which from rehearsals of the block; see runtime/internal/kernel/attach/mirror.go.

// A key is the address of a page, plus how many follow it. Its value is where ktrace has them.
// The key of all ones has the id of a thread of the process.
KT_MAP(kt_mirror, KT_HASH, u64, u64, 4097, 0);

// The keys that were not there, each with its top bit set.
u64 kt_mirror_wanted[256];

KT_GLOBAL u64 kt_mirrored(u64 address, u64 size)
{
	u64 into = address & (kt_page_size - 1), key = address - into + (into + (u32)size - 1) / kt_page_size;
	if (!(u32)size)
		return 0;
	const u64 *copy = bpf_map_lookup_elem(&kt_mirror, &key);
	if (copy)
		return *copy + into;
	u64 place = (key / kt_page_size + 97 * key) % 256;
	KT_PIN(place);
	kt_mirror_wanted[place % 256] = key | 1ULL << 63;
	return KT_NOWHERE;
}

KT_INLINE u64 kt_mirrored_task(void)
{
	u64 key = -1;
	const u64 *thread = bpf_map_lookup_elem(&kt_mirror, &key);
	return thread ? kt_task_of(*thread) : 0;
}
