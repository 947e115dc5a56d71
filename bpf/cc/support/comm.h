#include "base.h"

KT_INLINE u32 kt_nonzero_bytes(u64 word)
{
	const u64 low = 0x7f7f7f7f7f7f7f7fULL;
	return ((((word & low) + low | word) & ~low) >> 7) * 0x0101010101010101ULL >> 56;
}

// With zeros after the name, its length needs no loop. On 6.1 the helper does not write them.
KT_INLINE void kt_comm(struct kt_blob *dst)
{
	dst->words[0] = dst->words[1] = dst->words[2] = 0;
	bpf_get_current_comm(dst->words, 16);
	dst->length = kt_nonzero_bytes(dst->words[0]) + kt_nonzero_bytes(dst->words[1]);
	dst->mark = KT_WHOLE;
}
