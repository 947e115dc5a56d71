#include "args.h"
// The argument area: all of a function's arguments in one layout, whatever the
// CPU and the mechanism. See bpf/probe/signature.go.

struct kt_area {
	u64 registers[8];
	u64 stack[24];
};

// A raw tracepoint's context is a row of words, as is a trampoline's.
KT_INLINE bool kt_context_is_row(void)
{
	return KT_RELOC(KT_RELOC_AREA_REGISTERS) >> 8;
}

#define KT_GATHER(i)   \
	if (i < count) \
	dst->registers[i] = KT_FIELD(ctx, KT_RELOC_REGISTER_0 + i)

// kt_gather_args fills dst, and returns its address.
KT_INLINE u64 kt_gather_args(void *ctx, const struct kt_area *entry, struct kt_area *dst)
{
	u64 count = (u8)KT_RELOC(KT_RELOC_AREA_REGISTERS), stack, stack_size;

	if (entry) {
		bpf_probe_read_kernel(dst, sizeof(*dst), kt_address_of(entry));
		return kt_address_of(dst);
	}
	if (kt_context_is_row()) {
		bpf_probe_read_kernel(dst->registers, count * 8, kt_address_of(ctx));
		stack = kt_address_of(ctx) + count * 8;
	} else {
		KT_GATHER(0);
		KT_GATHER(1);
		KT_GATHER(2);
		KT_GATHER(3);
		KT_GATHER(4);
		KT_GATHER(5);
		KT_GATHER(6);
		KT_GATHER(7);
		stack = KT_FIELD(ctx, KT_RELOC_SP) + KT_RELOC(KT_RELOC_RETURN_ADDRESS_SIZE);
	}
	stack_size = (u8)(kt_site_facts(ctx) >> 32) * 8;
	if (!stack_size)
		return kt_address_of(dst);
	KT_PIN(stack_size);
	if (stack_size <= sizeof(dst->stack))
		kt_read(dst->stack, stack_size, stack);
	return kt_address_of(dst);
}

enum { KT_RESULT_SIGNED = 1, KT_RESULT_VOID = 2 };

// kt_site_retval gives the result as the site's own return type has it.
KT_INLINE s64 kt_site_retval(void *ctx)
{
	u64 facts = kt_site_facts(ctx);
	if (facts >> 48 & KT_RESULT_VOID)
		return 0;
	return kt_extend(KT_ARG(ctx, 0, KT_RELOC_RESULT), facts >> 40, facts >> 48 & KT_RESULT_SIGNED);
}
