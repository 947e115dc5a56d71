#include "counters.h"
#include "digest.h"

// The kernel reuses a map's element as soon as it is deleted, replaced or evicted, though another CPU may still hold a pointer
// to it. So where a script can meet that race, a key is locked from its lookup to the pointer's last use.
// A lock holds the number of its CPU, from 1. Keys share locks by their hash.
enum { KT_LOCKS = 1024, KT_MAX_SPINS = 1 << 22 };
u64 kt_locks[KT_LOCKS];

// What kt_lock gives. Any larger number is that of a lock, from KT_FIRST_LOCK.
enum { KT_LOCK_FAILED, KT_LOCK_BORROWED, KT_FIRST_LOCK };

KT_INLINE bool kt_try_lock(u64 index)
{
	KT_PIN(index);
	return !__sync_val_compare_and_swap(&kt_locks[index % KT_LOCKS], 0, bpf_get_smp_processor_id() + 1ULL);
}

static long kt_spin(u32 turn, u64 *index)
{
	u64 own = *index;
	KT_PIN(own);
	if (*(volatile u64 *)&kt_locks[own % KT_LOCKS] || !kt_try_lock(own))
		return 0;
	return 1;
}

// kt_lock counts its failures. frees is set if the caller may free an element.
KT_GLOBAL u64 kt_lock(u64 hash, u32 frees, u32 failures)
{
	u64 index = hash % KT_LOCKS, waiting = index;
	if (kt_try_lock(index))
		return KT_FIRST_LOCK + index;
	u64 cpu = bpf_get_smp_processor_id() + 1ULL;
	volatile u64 *lock = &kt_locks[index];
	if (*lock != cpu) {
		// The last turn can take the lock too, so the count does not tell.
		if (bpf_loop(KT_MAX_SPINS, kt_spin, &waiting, 0) < KT_MAX_SPINS || *lock == cpu)
			return KT_FIRST_LOCK + index;
	} else if (!frees) {
		// This firing has interrupted the holder, which keeps the other CPUs out.
		return KT_LOCK_BORROWED;
	}
	kt_count(failures);
	return KT_LOCK_FAILED;
}

KT_GLOBAL int kt_unlock(u64 held)
{
	if (held >= KT_FIRST_LOCK)
		__sync_lock_test_and_set(&kt_locks[(held - KT_FIRST_LOCK) % KT_LOCKS], 0);
	return 0;
}
