#include "base.h"

// One counter for each way and place in which a result can fall short.
u64 kt_counters[KT_COUNTERS];

KT_INLINE void kt_count(u32 counter)
{
	KT_PIN(counter);
	if (counter < KT_COUNTERS)
		__sync_fetch_and_add(&kt_counters[counter], 1);
}
