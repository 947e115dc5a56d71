#include "base.h"
// Reading a probe's context. Where a value is depends on the CPU, the site and
// the attach mechanism, so it comes from a relocation: see runtime/internal/kernel/attach/relocate.go.

KT_HELPER(174, u64, kt_get_attach_cookie, void *ctx);
KT_HELPER(183, long, kt_get_func_arg, void *ctx, u32 index, u64 *value);
KT_HELPER(184, long, kt_get_func_ret, void *ctx, u64 *value);

enum {
	KT_RELOC_SITE = 2,
	KT_RELOC_SP,
	KT_RELOC_IP,
	KT_RELOC_RESULT,
	KT_RELOC_USER_BASE,
	KT_RELOC_RETURN_ADDRESS_SIZE,
	KT_RELOC_AREA_REGISTERS,
	KT_RELOC_NO_RECORD,
	KT_RELOC_USER_FLAGS,
	KT_RELOC_GOROUTINE,
	KT_RELOC_RETURN_ADDRESS,
	KT_RELOC_TOO_DEEP,
	KT_RELOC_SYSCALL_EXIT,
	KT_RELOC_REGISTER_0 = 16,
};

enum { KT_HAS_ARGUMENT_LOCATIONS = 1, KT_HAS_VALUE_LOCATIONS = 2, KT_HAS_GOROUTINE = 4, KT_COUNTS_CALLS = 8 };
#define KT_USER_FLAGS KT_RELOC(KT_RELOC_USER_FLAGS)

// KT_FIELD is a load from the context, whose offset and width the runtime sets.
// The verifier allows no computed offset there.
#define KT_FIELD_MAGIC (KT_RELOC_MAGIC | 1U << 31)
#define KT_FIELD(ctx, number)                                           \
	({                                                              \
		u64 kt_field;                                           \
		asm volatile("%0 = %2 ll\n%0 = *(u64 *)(%1 + 0)"        \
			     : "=&r"(kt_field)                          \
			     : "r"(ctx), "i"(KT_FIELD_MAGIC | (number))); \
		kt_field;                                               \
	})

// kt_extend widens a value whose top bits are unused.
KT_INLINE u64 kt_extend(u64 value, u8 unused, bool is_signed)
{
	value <<= unused & 63;
	return is_signed ? (u64)((s64)value >> (unused & 63)) : value >> (unused & 63);
}

// The site's number, then a byte each: the words of arguments that it has on
// the stack, the unused bits of its result, and KT_RESULT_ flags.
KT_INLINE u64 kt_site_facts(void *ctx)
{
	u64 facts = KT_RELOC(KT_RELOC_SITE);
	return (s64)facts < 0 ? kt_get_attach_cookie(ctx) : facts;
}

KT_INLINE u32 kt_site(void *ctx)
{
	return kt_site_facts(ctx);
}

// A location is a 16-bit offset, a byte for its source, and a byte of unused bits.
enum {
	KT_FROM_CONTEXT, // KT_FIELD can read this and the next
	KT_FROM_SAMPLE,
	KT_FROM_MEMORY, // the context, where a plain load would be unaligned or give a typed pointer
	KT_FROM_STACK,
	KT_FROM_ENTRY,
	KT_FROM_TRAMPOLINE,
	KT_FROM_TRAMPOLINE_RESULT,
	KT_FROM_SP, // the stack pointer itself, plus the offset
};

KT_INLINE u64 kt_arg(void *ctx, const void *entry, u64 location)
{
	u64 offset = (u16)location, value = 0;
	u8 source = location >> 16;

	if (source == KT_FROM_TRAMPOLINE) {
		kt_get_func_arg(ctx, offset / 8, &value);
	} else if (source == KT_FROM_TRAMPOLINE_RESULT) {
		kt_get_func_ret(ctx, &value);
	} else if (source == KT_FROM_SP) {
		value = KT_FIELD(ctx, KT_RELOC_SP) + offset;
	} else if (source == KT_FROM_ENTRY) {
		if (entry)
			value = *(const u64 *)(entry + (offset & 0xf8));
	} else {
		u64 base = kt_address_of(ctx);
		if (source == KT_FROM_STACK)
			base = KT_FIELD(ctx, KT_RELOC_SP);
		else if (source == KT_FROM_SAMPLE)
			base = kt_kread(base);
		kt_read(&value, sizeof(value), base + offset);
	}
	return kt_extend(value, location >> 24, 0);
}

// KT_ARG is kt_arg for the relocation with this number, by one load where that will do.
#define KT_ARG(ctx, entry, number)                                                                            \
	({                                                                                                    \
		u64 kt_location = KT_RELOC(number);                                                            \
		(u8)(kt_location >> 16) <= KT_FROM_SAMPLE ? KT_FIELD(ctx, number) : kt_arg(ctx, entry, kt_location); \
	})

// The relocation of a tracepoint field's bytes is a 16-bit offset, a 16-bit size and these flags.
enum { KT_FIELD_DYNAMIC = 1, KT_FIELD_RELATIVE = 2 };

// kt_field_extent gives the offset of a field's bytes, and their size 16 bits up.
KT_INLINE u32 kt_field_extent(void *ctx, u64 relocation)
{
	u32 extent = relocation;
	if (relocation >> 32 & KT_FIELD_DYNAMIC)
		bpf_probe_read_kernel(&extent, sizeof(extent), kt_address_of(ctx) + (u16)relocation);
	return relocation >> 32 & KT_FIELD_RELATIVE ? extent + (u16)relocation + sizeof(extent) : extent;
}

KT_INLINE u64 kt_field_data(void *ctx, u64 relocation)
{
	return kt_address_of(ctx) + (u16)kt_field_extent(ctx, relocation);
}

KT_INLINE u32 kt_field_size(void *ctx, u64 relocation)
{
	return kt_field_extent(ctx, relocation) >> 16;
}

// A USDT operand's form is a byte each: these flags, the base and the index
// register as words of the context, the index's shift, and the size.
enum { KT_USDT_BASE = 1, KT_USDT_INDEX = 2, KT_USDT_MEMORY = 4, KT_USDT_SIGNED = 8, KT_USDT_HIGH_BYTE = 16 };

KT_INLINE s64 kt_usdt_arg(void *ctx, u64 form, u64 value)
{
	u64 registers = kt_address_of(ctx), size = (u8)(form >> 32);

	if (form & KT_USDT_BASE)
		value += kt_kread(registers + (u8)(form >> 8) * 8);
	if (form & KT_USDT_INDEX)
		value += kt_kread(registers + (u8)(form >> 16) * 8) << (form >> 24 & 3);
	if (form & KT_USDT_MEMORY) {
		u64 word = 0;
		bpf_probe_read_user(&word, size, value);
		value = word;
	}
	if (form & KT_USDT_HIGH_BYTE)
		value >>= 8;
	return kt_extend(value, 64 - size * 8, form & KT_USDT_SIGNED);
}

enum { KT_BASE_NONE, KT_BASE_IP };

// kt_user_symbol gives the address of a symbol of the probed program, wherever that is loaded.
KT_INLINE u64 kt_user_symbol(void *ctx, u64 distance)
{
	return KT_RELOC(KT_RELOC_USER_BASE) == KT_BASE_NONE ? distance : distance + KT_FIELD(ctx, KT_RELOC_IP);
}
