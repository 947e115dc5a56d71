#include "base.h"

// What all stacks share; see bpf/object/stacks.go for their layout.

KT_HELPER(67, long, kt_get_stack, void *ctx, void *dst, u32 size, u64 flags);

enum { KT_KERNEL_HEADER = 2, KT_USER_HEADER = 3, KT_END_BIT = 56, KT_GUESSED_BIT = 62 };
#define KT_EXACT (1ULL << 63)
#define KT_MIXED (1ULL << 47)
enum { KT_IN_RAW = 1 << 8, KT_IN_SWITCH = 1 << 9, KT_CALLER_IN_LINK = 1 << 11 };

// kt_only gives the element of an array that has one.
KT_INLINE void *kt_only(void *array)
{
	u32 first = 0;
	return bpf_map_lookup_elem(array, &first);
}

// kt_stack_seal ends a stack after its first words words.
KT_INLINE void kt_stack_seal(struct kt_blob *dst, u64 words, u32 pid, u64 limit, u64 branches)
{
	dst->length = words * 8;
	dst->mark = KT_WHOLE;
	dst->words[0] = bpf_ktime_get_boot_ns() & ~1ULL;
	dst->words[1] = pid | limit << 32 | branches << 48;
	dst->words[words] = 0;
}
