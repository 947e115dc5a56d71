#include "memory.h"

struct kt_memcmp {
	u64 a, b, faults;
	s64 difference;
};

static long kt_memcmp_step(u32 i, struct kt_memcmp *m)
{
	m->difference = kt_load(m->a + i, 1, m->faults) - kt_load(m->b + i, 1, m->faults);
	return m->difference != 0;
}

KT_INLINE s64 kt_memcmp(u64 a, u64 b, u32 count, u32 faults)
{
	struct kt_memcmp m = {a, b, faults, kt_unknown_zero};
	bpf_loop(count, kt_memcmp_step, &m, 0);
	return m.difference;
}
