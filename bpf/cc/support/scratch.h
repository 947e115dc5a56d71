#include "base.h"

// Values too large for the 512-byte stack live in a frame of the array kt_scratch. Each CPU
// has several, since a probe can interrupt or preempt another. A frame starts with its busy flag.
KT_CONSTANT kt_slots;
#define KT_MAX_SLOTS 16

KT_INLINE void *kt_claim(void *scratch)
{
	u32 first = bpf_get_smp_processor_id() * kt_slots;
#pragma nounroll
	for (u32 slot = 0; slot < KT_MAX_SLOTS && slot < kt_slots; slot++) {
		u32 index = first + slot;
		u64 *busy = bpf_map_lookup_elem(scratch, &index);
		if (busy && !__sync_lock_test_and_set(busy, 1))
			return busy;
	}
	return 0;
}

KT_INLINE void kt_release(void *frame)
{
	asm volatile("" ::: "memory");
	*(volatile u64 *)frame = 0;
}

// What a loop's body, which is a callback, is given.
struct kt_loop {
	void *ctx, *frame;
};

// The verifier lets a callback return only what it can prove to be 0 or 1. A part of its body may also end with no jump.
enum { KT_CONTINUE, KT_BREAK, KT_NO_JUMP };
