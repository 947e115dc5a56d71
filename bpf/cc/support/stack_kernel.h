#include "stack.h"

enum { KT_OWN_FRAMES = 8 };

// kt_own_frames counts the frames that belong to the probe. Where there are no
// saved registers, the kernel starts its walk inside this program.
KT_INLINE u64 kt_own_frames(void *ctx, const u64 *frames)
{
	const u64 prologue = 16, jit_area = 12 << 20;
	bool trampoline = KT_CONTEXT & KT_IN_TRAMPOLINE;
	u64 function = trampoline ? kt_get_func_ip(ctx) : 0;
#pragma unroll
	for (u64 i = 1; i < KT_OWN_FRAMES; i++)
		if (trampoline ? frames[i] - function <= prologue : frames[i] - frames[0] + jit_area > 2 * jit_area)
			return i;
	return 0;
}

KT_STATIC void kt_kstack(void *ctx, struct kt_blob *dst, u32 frames)
{
	u64 *first = dst->words + KT_KERNEL_HEADER;
	s64 size;
	if (KT_CONTEXT & (KT_IN_TRAMPOLINE | KT_IN_RAW)) {
		size = kt_get_stack(ctx, first, (frames + KT_OWN_FRAMES) * 8, 0);
		u64 own = kt_own_frames(ctx, first);
		bpf_probe_read_kernel(first, frames * 8, (u64)(first + own));
		size -= own * 8;
	} else if (KT_CONTEXT & KT_CALLER_IN_LINK && frames > 1) {
		const u64 link_register = 30 * 8;
		size = kt_get_stack(ctx, first + 1, (frames - 1) * 8, 0);
		size += size > 0 ? 8 : 0;
		first[0] = first[1];
		first[1] = kt_kread(kt_address_of(ctx) + link_register);
	} else {
		size = kt_get_stack(ctx, first, frames * 8, 0);
	}
	u64 count = kt_at_most(size < 0 ? 0 : (u64)size / 8, frames);
	kt_stack_seal(dst, KT_KERNEL_HEADER + count, 0, frames, 0);
}

KT_INLINE u32 kt_kstack_depth(const struct kt_blob *stack)
{
	return stack->length ? stack->length / 8 - KT_KERNEL_HEADER : 0;
}
