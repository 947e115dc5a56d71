#include "counters.h"
#include "digest.h"

// Strings and buffers of up to this many words are zero to their end; see lang/internal/ir.
#define KT_SHORT_WORDS 8

KT_INLINE void kt_begin_blob(struct kt_blob *dst, u32 words)
{
	kt_zero(dst->words, words <= KT_SHORT_WORDS ? 8 * words : 16);
}

// kt_end_blob sets the length, and clears the rest of its word.
KT_INLINE void kt_end_blob(struct kt_blob *dst, u32 words, u64 length, u32 mark)
{
	dst->length = length;
	dst->mark = mark;
	u64 last = length / 8;
	KT_PIN(last);
	if (last < words)
		dst->words[last] &= (1ULL << length % 8 * 8) - 1;
}

KT_INLINE void kt_fault(struct kt_blob *dst, u64 address, u32 faults)
{
	dst->length = 0;
	dst->mark = KT_FAULT;
	dst->words[0] = 0;
	dst->words[1] = address;
	kt_count(faults);
}

// Two cut strings are told apart by a digest of what was cut off, up to this many bytes of it.
#define KT_REST_BYTES (128 << 10)

struct kt_rest {
	u64 address, digest;
};

static __attribute__((unused)) long kt_rest_step(u32 step, struct kt_rest *rest)
{
	u64 text[3] = {};
	long size = kt_read_text(text, 17, rest->address + 16ULL * step);
	rest->digest = kt_mix(kt_mix(rest->digest, text[0]), text[1]);
	return size < 17;
}

// kt_read_string reads up to limit characters. It keeps room of them, and marks the cut if there were more.
KT_INLINE void kt_read_string(struct kt_blob *dst, u32 words, u32 room, u64 address, u64 limit, u32 faults)
{
	u64 size = (limit > room ? room + 1 : limit) + 1;
	if (!__builtin_constant_p(size))
		size = kt_at_most(size, 8 * words);
	kt_begin_blob(dst, words);
	long length = kt_read_text(dst->words, size, address) - 1;
	u32 mark = KT_WHOLE;
	if (length < 0) {
		kt_fault(dst, address, faults);
		return;
	}
	if (limit > room && length > room) {
		struct kt_rest rest = {address + room, kt_unknown_zero};
		bpf_loop(limit - room > KT_REST_BYTES ? KT_REST_BYTES / 16 : (limit - room) / 16, kt_rest_step, &rest, 0);
		length = room;
		mark = (u32)rest.digest | KT_CUT;
	}
	kt_end_blob(dst, words, length, mark);
}

KT_INLINE void kt_read_buffer(struct kt_blob *dst, u32 words, u32 room, u64 address, u64 wanted, u32 faults)
{
	u64 length = (s64)wanted < 0 ? 0 : wanted;
	u32 mark = length > room ? KT_CUT : KT_WHOLE;
	length = kt_at_most(length, room);
	kt_begin_blob(dst, words);
	if (kt_read(dst->words, length, address))
		kt_fault(dst, address, faults);
	else
		kt_end_blob(dst, words, length, mark);
}

// kt_cut_string copies up to limit characters, which are fewer than 2^63, of a string that the program holds.
KT_INLINE void kt_cut_string(struct kt_blob *dst, u32 words, const struct kt_blob *src, u64 limit)
{
	u64 size = kt_at_most(limit + 1, 8 * words);
	kt_begin_blob(dst, words);
	long length = bpf_probe_read_kernel_str(dst->words, size, (u64)src->words) - 1;
	kt_end_blob(dst, words, length, length == src->length ? src->mark : KT_WHOLE);
	if (src->mark == KT_FAULT)
		dst->words[1] = src->words[1];
}
