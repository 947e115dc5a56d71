#include "counters.h"
#include "values.h"

KT_INLINE u8 kt_byte(const struct kt_blob *text, u64 words, u64 i)
{
	KT_PIN(i);
	return i < 8 * words ? ((const u8 *)text->words)[i] : 0;
}

// kt_character gives 0 from a string's end on.
KT_INLINE u8 kt_character(const struct kt_blob *text, u64 words, u64 i)
{
	return i < text->length ? kt_byte(text, words, i) : 0;
}

// The words are constants, which bound every index for the verifier.
struct kt_search {
	const struct kt_blob *a, *b;
	u64 a_words, b_words;
	u64 start, matched;
};

static __attribute__((unused)) long kt_compare_step(u32 i, struct kt_search *s)
{
	u8 a = kt_byte(s->a, s->a_words, i);
	s->matched = a - kt_byte(s->b, s->b_words, i);
	return s->matched || !a;
}

KT_INLINE bool kt_prefixes_differ(const struct kt_blob *a, u32 a_words, const struct kt_blob *b, u32 b_words, u64 length)
{
	struct kt_search s = {a, b, a_words, b_words, 0, kt_unknown_zero};
	bpf_loop(length < 8 * a_words ? length : 8 * a_words, kt_compare_step, &s, 0);
	return s.matched;
}

// One loop does the work of two, since the verifier's cost multiplies with each level.
static __attribute__((unused)) long kt_search_step(u32 step, struct kt_search *s)
{
	u64 start = s->start, matched = s->matched;
	if (matched >= s->b->length || start + s->b->length > s->a->length)
		return 1;
	if (kt_byte(s->a, s->a_words, start + matched) == kt_byte(s->b, s->b_words, matched)) {
		matched++;
	} else {
		start++;
		matched = 0;
	}
	// Else the verifier follows the counts step by step.
	s->start = start + kt_unknown_zero;
	s->matched = matched + kt_unknown_zero;
	return 0;
}

KT_INLINE s64 kt_find(const struct kt_blob *haystack, u32 haystack_words, const struct kt_blob *needle, u32 needle_words, u32 cut)
{
	struct kt_search s = {haystack, needle, haystack_words, needle_words, kt_unknown_zero, kt_unknown_zero};
	if (bpf_loop(KT_MAX_ITERATIONS, kt_search_step, &s, 0) == KT_MAX_ITERATIONS)
		kt_count(cut);
	return s.matched == needle->length ? s.start : -1;
}
