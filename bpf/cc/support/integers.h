#include "counters.h"

// These take each operand's sign as 0 or all ones, since BPF before 6.6 divides only without signs.
KT_INLINE u64 kt_sign(u64 value)
{
	return (s64)value >> 63;
}

KT_INLINE u64 kt_negate_if(u64 sign, u64 value)
{
	return (value ^ sign) - sign;
}

KT_INLINE u64 kt_quotient(u64 x, u64 x_sign, u64 y, u64 y_sign)
{
	return kt_negate_if(x_sign ^ y_sign, kt_negate_if(x_sign, x) / kt_negate_if(y_sign, y));
}

KT_INLINE u64 kt_remainder(u64 x, u64 x_sign, u64 y, u64 y_sign)
{
	return kt_negate_if(x_sign, kt_negate_if(x_sign, x) % kt_negate_if(y_sign, y));
}

// kt_by_zero gives what bpftrace gives for a division by zero.
KT_INLINE u64 kt_by_zero(u32 counter)
{
	kt_count(counter);
	return 1;
}

// kt_below orders a signed and an unsigned number by their values.
KT_INLINE u64 kt_below(u64 x, u64 x_sign, u64 y, u64 y_sign)
{
	return x_sign != y_sign ? x_sign & 1 : x < y;
}
