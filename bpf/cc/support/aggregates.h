#include "maps.h"

// The layouts are in bpf/object/maps.go. CPUs share an entry, so every update is atomic.
KT_INLINE void kt_add(u64 *word, u64 amount)
{
	__sync_fetch_and_add(word, amount);
}

KT_INLINE void kt_sum(u64 *value, u64 amount, bool is_signed, u32 overflows)
{
	u64 before = __sync_fetch_and_add(&value[1], amount), after = before + amount;
	kt_add(&value[0], 1);
	if (is_signed ? (s64)((before ^ after) & (amount ^ after)) < 0 : after < amount)
		kt_count(overflows);
}

#define KT_SIGN_BIT (1ULL << 63)

// kt_raise is tried again only when another CPU has just raised the rank, and not far enough.
KT_INLINE void kt_raise(u64 *value, u64 rank, u32 counters)
{
	u64 seen = *(volatile u64 *)&value[1];
#pragma nounroll
	for (u32 tries = 0; seen < rank; tries++) {
		if (tries == 32) {
			kt_dropped(counters, 0);
			return;
		}
		u64 before = __sync_val_compare_and_swap(&value[1], seen, rank);
		if (before == seen)
			break;
		seen = before;
	}
	kt_add(&value[0], 1);
}

// kt_log2 has no branches, each of which would double the verifier's work.
KT_INLINE u64 kt_log2(u64 v)
{
#pragma unroll
	for (u32 shift = 1; shift < 64; shift *= 2)
		v |= v >> shift;
	v >>= 1;
	v -= v >> 1 & 0x5555555555555555ULL;
	v = (v & 0x3333333333333333ULL) + (v >> 2 & 0x3333333333333333ULL);
	return ((v + (v >> 4)) & 0x0f0f0f0f0f0f0f0fULL) * 0x0101010101010101ULL >> 56;
}

KT_INLINE void kt_bucket(u64 *buckets, u64 count, u64 index)
{
	KT_PIN(index);
	if (index < count)
		kt_add(&buckets[index], 1);
}

KT_INLINE void kt_hist(u64 *buckets, u64 count, u64 v, u32 bits)
{
	u64 shift = kt_log2(v | 1 << bits) - bits;
	kt_bucket(buckets, count, (s64)v < 0 ? 0 : 1 + (shift << bits) + (v >> shift));
}

KT_INLINE void kt_lhist(u64 *buckets, u64 count, s64 v, s64 least, s64 most, u64 step)
{
	kt_bucket(buckets, count, v < least ? 0 : v >= most ? count - 1 : 1 + ((u64)v - least) / step);
}

// kt_interval gives the {count, value} of the interval that is now, emptied if it held an older one.
KT_INLINE u64 *kt_interval(u64 *series, u64 intervals, u64 length)
{
	u64 epoch = bpf_ktime_get_boot_ns() / length, index = epoch % intervals;
	KT_PIN(index);
	if (index >= intervals)
		index = 0;
	u64 *slot = &series[3 * index];
	u64 held = *(volatile u64 *)slot, count = slot[1], value = slot[2];
	if (held < epoch && __sync_val_compare_and_swap(slot, held, epoch) == held) {
		// Taken away and not overwritten, to keep what another CPU adds meanwhile.
		kt_add(&slot[1], -count);
		kt_add(&slot[2], -value);
	}
	return &slot[1];
}
