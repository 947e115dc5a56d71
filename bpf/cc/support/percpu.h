#include "helpers.h"
#include "memory.h"

// kt_per_cpu gives 0 for a CPU that the machine cannot have, so that the read fails and is counted.
KT_INLINE u64 kt_per_cpu(u64 address, u64 cpu, u64 offsets, u32 faults)
{
	return cpu < kt_cpus ? address + kt_load(offsets + 8 * cpu, 8, faults) : 0;
}
