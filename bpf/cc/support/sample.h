#include "base.h"

// Room for a struct bpf_perf_event_data: the registers, the period and the address.
struct kt_sample {
	u64 words[36];
};

KT_CONSTANT kt_offsetof__bpf_perf_event_data__sample_period;

// A perf event's context is no such struct in memory: the verifier turns each load from it into one from elsewhere.
KT_INLINE u64 kt_copy_sample(void *ctx, struct kt_sample *copy)
{
	const volatile u64 *words = ctx;
	u64 registers = kt_at_most(kt_offsetof__bpf_perf_event_data__sample_period / 8, 34);
	bpf_probe_read_kernel(copy, 8 * registers, kt_kread(kt_address_of(ctx)));
	if (registers == 34) {
		asm volatile("r0 = *(u64 *)(%0 + 272)\n*(u64 *)(%1 + 272) = r0\nr0 = *(u64 *)(%0 + 280)\n*(u64 *)(%1 + 280) = r0" : : "r"(words), "r"(copy) : "r0", "memory");
	} else {
		asm volatile("r0 = *(u64 *)(%0 + 168)\n*(u64 *)(%1 + 168) = r0\nr0 = *(u64 *)(%0 + 176)\n*(u64 *)(%1 + 176) = r0" : : "r"(words), "r"(copy) : "r0", "memory");
	}
	return kt_address_of(copy);
}
