#include "values.h"

#define KT_MAX_DIGITS 19

struct kt_digits {
	struct kt_blob *dst;
	u64 room, rest, power;
};

KT_INLINE void kt_put(struct kt_blob *dst, u64 room, char c)
{
	u64 at = dst->length;
	KT_PIN(at);
	if (at < room) {
		((char *)dst->words)[at] = c;
		dst->length = at + 1;
	}
}

static long kt_digit_step(u32 step, struct kt_digits *d)
{
	if (d->rest >= d->power || d->power == 1)
		kt_put(d->dst, d->room, '0' + d->rest / d->power % 10);
	d->power = d->power / 10 + kt_unknown_zero;
	return 0;
}

// All three strings are short, and have the same room.
KT_INLINE void kt_name_or_number(struct kt_blob *dst, u32 words, const struct kt_blob *name, const struct kt_blob *prefix, s64 number)
{
	if (name->length) {
		kt_copy(dst, name, 8 + 8 * words);
		return;
	}
	kt_copy(dst, prefix, 8 + 8 * words);
	struct kt_digits digits = {dst, 8 * words - 1, number < 0 ? -(u64)number : number, 1000000000000000000ULL + kt_unknown_zero};
	if (number < 0)
		kt_put(dst, digits.room, '-');
	bpf_loop(KT_MAX_DIGITS, kt_digit_step, &digits, 0);
}
