#include "base.h"

KT_HELPER(126, long, kt_seq_printf, void *file, const char *format, u32 size, const u64 *values, u32 values_size);
KT_HELPER(177, long, kt_trace_printf, const char *format, u32 size, const u64 *values, u32 values_size);

// The last of the values is a spare, so that there is always one.
#define KT_WITH_FORMAT(call, format, ...)               \
	({                                              \
		static const char kt_format[] = format; \
		u64 kt_values[] = {__VA_ARGS__};        \
		call;                                   \
	})
#define KT_FORMAT kt_format, sizeof(kt_format), kt_values, sizeof(kt_values) - 8

// An iterator's context starts with its bpf_iter_meta, and that with the file.
#define KT_SEQ_PRINTF(...) KT_WITH_FORMAT(kt_seq_printf(**(void ***)ctx, KT_FORMAT), __VA_ARGS__)
#define KT_TRACE_PRINTF(...) KT_WITH_FORMAT(kt_trace_printf(KT_FORMAT), __VA_ARGS__)
