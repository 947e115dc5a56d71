#include "strings.h"

// kt_concat joins two strings in work, which has room for both, and keeps room characters of that.
KT_INLINE void kt_concat(struct kt_blob *dst, u32 words, u32 room, const struct kt_blob *a, u32 a_size, const struct kt_blob *b, u32 b_size, void *work)
{
	const struct kt_blob *marked = a->mark == KT_WHOLE || b->mark == KT_FAULT ? b : a;
	u32 mark = marked->mark;
	u64 address = marked->words[1];
	bpf_probe_read_kernel_str(work, a_size, (u64)a->words);
	// Nothing can follow a string whose end is not known.
	if (a->mark == KT_WHOLE)
		bpf_probe_read_kernel_str(work + kt_at_most(a->length, a_size - 1), b_size, (u64)b->words);
	kt_read_string(dst, words, room, kt_address_of(work), -1ULL, 0);
	if (mark == KT_FAULT) {
		kt_begin_blob(dst, words);
		dst->length = 0;
		dst->words[1] = address;
	}
	if (mark != KT_WHOLE)
		dst->mark = mark;
}
