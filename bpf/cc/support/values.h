#include "base.h"

// Every member of a tuple, key or record starts on a word, and a scalar fills its word.
#define KT_ALIGNED __attribute__((aligned(8)))
#define KT_WORD(place) (*(u64 *)&(place))
#define KT_BLOB(place) ((struct kt_blob *)&(place))

// kt_hide keeps clang from knowing what a pointer points at.
KT_INLINE void *kt_hide(const volatile void *pointer)
{
	KT_PIN(pointer);
	return (void *)pointer;
}

// BPF has no memcpy or memset to call, and the inline ones grow with the size.
KT_INLINE void kt_copy(void *dst, const void *src, u32 size)
{
	if (size > 128) {
		bpf_probe_read_kernel(dst, size, (u64)src);
		return;
	}
#pragma unroll
	for (u32 i = 0; i < size / 8; i++)
		((u64 *)dst)[i] = ((const u64 *)src)[i];
}

KT_INLINE void kt_zero(void *dst, u32 size)
{
	if (size > 256) {
		// A read that fails clears its destination.
		bpf_probe_read_kernel(dst, size, 0);
		return;
	}
#pragma unroll
	for (u32 i = 0; i < size / 8; i++)
		((u64 *)dst)[i] = 0;
}

// kt_blob_size gives the bytes of a blob that are in use, its header included.
KT_INLINE u64 kt_blob_size(const struct kt_blob *blob, u32 words)
{
	u64 size = 8 + ((blob->length | 7) + 1ULL);
	if (size < 24)
		size = 24;
	return kt_at_most(size, 8 + 8 * words);
}

KT_INLINE void kt_copy_blob(struct kt_blob *dst, const struct kt_blob *src, u32 words)
{
	bpf_probe_read_kernel(dst, kt_blob_size(src, words), (u64)src);
}
