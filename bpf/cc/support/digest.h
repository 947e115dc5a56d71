#include "values.h"

KT_CONSTANT kt_seed;

KT_INLINE u64 kt_mix(u64 digest, u64 word)
{
	digest = (digest ^ word) * 0x9e3779b97f4a7c15ULL;
	digest = (digest ^ digest >> 32) * 0xd6e8feb86659fd93ULL;
	return digest ^ digest >> 32;
}

// A walk over the words of one or two values. room is a constant, which bounds every index for the verifier.
struct kt_word_walk {
	const u64 *a, *b;
	u64 room, count, result;
};

// Where the kernel guards against speculation, a callback costs more than several words do.
enum { KT_STEP_WORDS = 4 };

// The first step takes no callback, and no branch that the verifier would follow: words past the count are masked.
#define KT_FIRST_WORDS(i, mask, count, room, statement)                   \
	_Pragma("unroll") for (u64 i = 0; i < KT_STEP_WORDS && i < room; i++) { \
		s64 mask = i - (count);                                   \
		KT_PIN(mask);                                             \
		mask >>= 63;                                              \
		KT_PIN(mask);                                             \
		statement;                                                \
	}

KT_INLINE u32 kt_later_steps(u32 words)
{
	return (words - 1 + ((words - 1) >> 31)) / KT_STEP_WORDS;
}

#define KT_EACH_WORD(i, step, walk, statement)                        \
	_Pragma("unroll") for (u64 n = 0; n < KT_STEP_WORDS; n++) {   \
		u64 i = ((u64)(step) + 1) * KT_STEP_WORDS + n;        \
		if (i >= (walk)->count)                               \
			return 1;                                     \
		KT_PIN(i);                                            \
		if (i >= (walk)->room)                                \
			return 1;                                     \
		statement;                                            \
	}

static __attribute__((unused)) long kt_digest_step(u32 step, struct kt_word_walk *walk)
{
	KT_EACH_WORD(i, step, walk, walk->result = kt_mix(walk->result, walk->a[i]));
	return 0;
}

static __attribute__((unused)) long kt_differ_step(u32 step, struct kt_word_walk *walk)
{
	KT_EACH_WORD(i, step, walk, walk->result |= walk->a[i] ^ walk->b[i]);
	return 0;
}

KT_INLINE u64 kt_digest_words(u64 digest, const void *words, u32 count, u32 room)
{
	KT_FIRST_WORDS(i, mask, count, room, digest = kt_mix(digest, ((const u64 *)words)[i] & mask));
	if (room <= KT_STEP_WORDS)
		return digest;
	struct kt_word_walk walk = {words, 0, room, count + kt_unknown_zero, digest + kt_unknown_zero};
	bpf_loop(kt_later_steps(count), kt_digest_step, &walk, 0);
	return walk.result;
}

KT_INLINE bool kt_same_words(const void *a, const void *b, u32 count, u32 room)
{
	if (room <= 8) {
#pragma unroll
		for (u32 i = 0; i < room; i++)
			if (i < count && ((const u64 *)a)[i] != ((const u64 *)b)[i])
				return 0;
		return 1;
	}
	struct kt_word_walk walk = {a, b, room, count + kt_unknown_zero, kt_unknown_zero};
	KT_FIRST_WORDS(i, mask, count, room, walk.result |= (((const u64 *)a)[i] ^ ((const u64 *)b)[i]) & mask);
	bpf_loop(kt_later_steps(count), kt_differ_step, &walk, 0);
	return !walk.result;
}

// The second word counts even in an empty blob: it is the address of a fault.
KT_INLINE u32 kt_key_words(const struct kt_blob *blob)
{
	return blob->length <= 16 ? 2 : (blob->length + 7) / 8;
}

// skip is 1 for a stack, whose first word is a time and no part of its value.
KT_INLINE u64 kt_digest_blob(u64 digest, const struct kt_blob *blob, u32 room, u32 skip)
{
	return kt_digest_words(kt_mix(digest, KT_WORD(*blob)), blob->words + skip, kt_key_words(blob) - skip, room - skip);
}

KT_INLINE bool kt_same_blob(const struct kt_blob *a, const struct kt_blob *b, u32 room, u32 skip)
{
	return KT_WORD(*a) == KT_WORD(*b) && kt_same_words(a->words + skip, b->words + skip, kt_key_words(a) - skip, room - skip);
}

// For ==, a string that could not be read is empty.
KT_INLINE bool kt_same_text(const struct kt_blob *a, const struct kt_blob *b, u32 room)
{
	return a->length == b->length && a->mark >> 1 == b->mark >> 1 && kt_same_words(a->words, b->words, (b->length + 7) / 8, room);
}
