#include "args_entry.h"
// A function that is given a packet or a request for I/O may free it. Where a return probe prints such an argument, the
// runtime puts kt_save_consumed on the function's entry, and the capture plan then reads that copy in place of the object.

// A relocation is 16 bits each: the argument's word in the area, the object's size, and for a packet the offsets of head and network_header.
enum { KT_RELOC_CONSUMED_0 = 61, KT_MAX_CONSUMED = 2, KT_CONSUMED_ROOM = 512, KT_HEADERS_ROOM = 160 };

#define KT_KEEPS_CONSUMED

struct kt_consumed {
	struct kt_copied {
		u64 address, size, copy;
	} copied[2 * KT_MAX_CONSUMED];
	u8 objects[KT_MAX_CONSUMED][KT_CONSUMED_ROOM], headers[KT_MAX_CONSUMED][KT_HEADERS_ROOM];
};

KT_MAP(kt_consumed, KT_LRU_HASH, struct kt_call, struct kt_consumed, 2048, 0);
static const struct kt_consumed kt_nothing_consumed;

// A trampoline has one context for the entry and the return.
KT_INLINE struct kt_call kt_consuming_call(void *ctx, bool returned)
{
	if (kt_context_is_row())
		return (struct kt_call){bpf_get_current_pid_tgid(), kt_address_of(ctx), kt_site(ctx)};
	return kt_this_call(ctx, returned ? KT_RELOC(KT_RELOC_RETURN_ADDRESS_SIZE) : 0);
}

KT_INLINE void kt_copy_aside(struct kt_copied *copied, void *dst, u64 size, u64 address)
{
	if (address && !bpf_probe_read_kernel(dst, size, address))
		*copied = (struct kt_copied){address, size, kt_address_of(dst)};
}

KT_INLINE void kt_copy_object(struct kt_consumed *kept, int i, const struct kt_area *area, u64 relocation)
{
	if (!relocation)
		return;
	u64 address = ((const u64 *)area)[relocation & 31];
	kt_copy_aside(&kept->copied[2 * i], kept->objects[i], kt_at_most((u16)(relocation >> 16), KT_CONSUMED_ROOM), address);
	if (relocation >> 32 && address)
		kt_copy_aside(&kept->copied[2 * i + 1], kept->headers[i], KT_HEADERS_ROOM, kt_kread(address + (u16)(relocation >> 32)) + (u16)kt_kread(address + (relocation >> 48)));
}

SEC("kprobe/kt_save_consumed") int kt_save_consumed(void *ctx)
{
	struct kt_call call = kt_consuming_call(ctx, false);
	struct kt_area area = {};
	kt_gather_args(ctx, 0, &area);
	bpf_map_update_elem(&kt_consumed, &call, &kt_nothing_consumed, 0);
	struct kt_consumed *kept = bpf_map_lookup_elem(&kt_consumed, &call);
	if (!kept)
		return 0;
	kt_copy_object(kept, 0, &area, KT_RELOC(KT_RELOC_CONSUMED_0));
	kt_copy_object(kept, 1, &area, KT_RELOC(KT_RELOC_CONSUMED_0 + 1));
	return 0;
}

SEC("kprobe/kt_drop_consumed") int kt_drop_consumed(void *ctx)
{
	struct kt_call call = kt_consuming_call(ctx, true);
	bpf_map_delete_elem(&kt_consumed, &call);
	return 0;
}

// kt_find_consumed tells a capture of the copies, and reports whether those that the site needs are there.
KT_INLINE bool kt_find_consumed(void *ctx, struct kt_copied copied[2 * KT_MAX_CONSUMED])
{
	const struct kt_consumed *kept = &kt_nothing_consumed;
	struct kt_call call = kt_consuming_call(ctx, true);
	if (KT_RELOC(KT_RELOC_CONSUMED_0) && !(kept = bpf_map_lookup_elem(&kt_consumed, &call)))
		return 0;
	bpf_probe_read_kernel(copied, sizeof(kept->copied), kt_address_of(kept));
	// A function that returns the object has not freed it.
	u64 result = KT_RELOC(KT_RELOC_CONSUMED_0) ? KT_ARG(ctx, 0, KT_RELOC_RESULT) : 0;
	for (int i = 0; i < KT_MAX_CONSUMED; i++)
		if (KT_RELOC(KT_RELOC_CONSUMED_0) && copied[2 * i].address == result && !(kt_site_facts(ctx) >> 48 & KT_RESULT_VOID))
			copied[2 * i].size = copied[2 * i + 1].size = 0;
	return 1;
}

// kt_in_copy moves an address that lies in a copied object to the copy. There is no branch, for the verifier's sake.
KT_INLINE u64 kt_in_copy(const struct kt_copied *copied, u64 address)
{
	u64 shift = 0;
#pragma unroll
	for (int i = 0; i < 2 * KT_MAX_CONSUMED; i++) {
		u64 offset = address - copied[i].address;
		s64 outside = offset | (copied[i].size - 1 - offset);
		KT_PIN(outside);
		outside >>= 63;
		KT_PIN(outside);
		shift = (shift & outside) | ((copied[i].copy - copied[i].address) & ~outside);
	}
	return address + shift;
}
