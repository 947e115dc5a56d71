#include "strings.h"

#define KT_ARGV_ITEM 1024
#define KT_ARGV_ITEMS 256

struct kt_argv {
	struct kt_blob *dst;
	u64 room, array, faults;
};

static long kt_argv_step(u32 i, struct kt_argv *argv)
{
	struct kt_blob *dst = argv->dst;
	u64 address = argv->array + 8ULL * i, item = 0, used = dst->length;
	long size = kt_read(&item, sizeof(item), address);
	if (!size && !item) {
		dst->mark = KT_WHOLE;
		return 1;
	}
	KT_PIN(used);
	if (used > argv->room)
		return 1;
	if (!size)
		size = kt_read_text((char *)dst->words + used, KT_ARGV_ITEM + 1, address = item);
	if (size < 0) {
		if (i)
			kt_count(argv->faults);
		else
			kt_fault(dst, address, argv->faults);
		return 1;
	}
	dst->length = used + size;
	return size > KT_ARGV_ITEM;
}

// kt_read_argv reads an array of strings that a NULL ends. It stays marked as cut unless it gets there.
KT_INLINE void kt_read_argv(struct kt_blob *dst, u32 words, u64 array, u32 faults)
{
	struct kt_argv argv = {dst, 8 * words - KT_ARGV_ITEM - 8, array, faults};
	kt_begin_blob(dst, words);
	dst->length = 0;
	dst->mark = array ? KT_CUT : KT_WHOLE;
	bpf_loop(array ? KT_ARGV_ITEMS : 0, kt_argv_step, &argv, 0);
	kt_end_blob(dst, words, dst->length, dst->mark);
}
