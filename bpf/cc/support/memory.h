#include "counters.h"
#include "values.h"

// kt_load reads 1 to 8 bytes. It is global so that the verifier checks it once.
__attribute__((noinline)) u64 kt_load(u64 address, u64 size, u32 faults)
{
	u64 value = 0;
	KT_PIN(size);
	if (size > 8 || kt_read(&value, size, address))
		kt_count(faults);
	return value;
}

KT_INLINE void kt_load_bytes(void *dst, u32 size, u64 address, u32 faults)
{
	if (size % 8)
		((u64 *)dst)[size / 8] = 0;
	if (kt_read(dst, size, address))
		kt_count(faults);
}

KT_INLINE u64 kt_bits(u64 word, u32 left, u32 right, bool is_signed)
{
	return is_signed ? (u64)((s64)(word << left) >> right) : word << left >> right;
}

// kt_load_wide_bits reads a bitfield that starts in a byte's upper bits, and ends in the ninth byte.
KT_INLINE u64 kt_load_wide_bits(u64 address, u32 shift, u32 bits, bool is_signed, u32 faults)
{
	u64 word = kt_load(address, 8, faults) >> shift | kt_load(address + 8, 1, faults) << (64 - shift);
	return kt_bits(word, 64 - bits, 64 - bits, is_signed);
}

KT_INLINE u64 kt_virtual_base(u64 object, u64 distance, u32 faults)
{
	return object + kt_load(kt_load(object, 8, faults) - distance, 8, faults);
}

// What CO-RE can say of a member.
enum { KT_BYTE_OFFSET, KT_BYTE_SIZE, KT_LEFT_SHIFT = 4, KT_RIGHT_SHIFT };
#define KT_MEMBER(type, member, fact) ((u64)__builtin_preserve_field_info(((type *)0)->member, fact))

#define KT_LOAD_BITFIELD(base, type, member, is_signed, faults)                                                        \
	kt_bits(kt_load((base) + KT_MEMBER(type, member, KT_BYTE_OFFSET), KT_MEMBER(type, member, KT_BYTE_SIZE), faults), \
		KT_MEMBER(type, member, KT_LEFT_SHIFT), KT_MEMBER(type, member, KT_RIGHT_SHIFT), is_signed)

// kt_index counts an index that is out of range, and gives 0 for it.
KT_INLINE u64 kt_index(u64 index, u64 length, u32 counter)
{
	if (index < length)
		return index;
	kt_count(counter);
	return 0;
}
