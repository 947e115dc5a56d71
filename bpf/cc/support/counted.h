#include "memory.h"
#include "strings.h"

// kt_read_counted reads a string whose struct has its address and its length at two offsets; see internal/stdtypes.
KT_INLINE void kt_read_counted(struct kt_blob *dst, u32 words, u32 room, u64 holder, u32 start, u32 count, bool small, u32 faults)
{
	u64 address = kt_load(holder + start, 8, faults), length = kt_load(holder + count, 8, faults);
	u64 first = small ? kt_load(holder, 1, faults) : 1;
	if (!(first & 1))
		address = holder + 1, length = first >> 1;
	// An empty one may have no address.
	kt_read_buffer(dst, words, room, length ? address : holder, length + kt_unknown_zero, faults);
	if (dst->mark != KT_CUT)
		return;
	struct kt_rest rest = {address + room, length};
	bpf_loop(kt_at_most(length - room, KT_REST_BYTES) / 16, kt_rest_step, &rest, 0);
	dst->mark = (u32)kt_mix(rest.digest, kt_load(address + length - 8, 8, faults) ^ kt_load(address + length - kt_at_most(16, length), 8, faults) * 3) | KT_CUT;
}
