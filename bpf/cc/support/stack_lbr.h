#include "stack.h"

// Reading the CPU's last branch records.

KT_HELPER(119, long, kt_read_branch_records, void *ctx, void *dst, u32 size, u64 flags);
KT_HELPER(176, long, kt_get_branch_snapshot, void *dst, u32 size, u64 flags);

enum { KT_LBR_OFF, KT_LBR_CALL_STACK, KT_LBR_REPLAY, KT_LBR_KERNEL };
KT_CONSTANT kt_lbr_mode;
KT_CONSTANT kt_per_cpu_offsets;
KT_CONSTANT kt_lbr_users;
KT_CONSTANT kt_lbr_filter;
KT_CONSTANT kt_lbr_count;
KT_CONSTANT kt_lbr_entries;
KT_CONSTANT kt_lbr_xsave, kt_lbr_xsave_header;

struct kt_branch {
	u64 from, to, flags;
};
enum { KT_MAX_BRANCHES = 32 };

// kt_lbr_is_ours reports whether the filter in force is the one that ktrace
// asked for. A CPU has one filter, and another user of the LBR may have set it.
KT_INLINE bool kt_lbr_is_ours(u64 filter)
{
	enum { user = 1, kernel = 2, call = 4, ret = 8, conditional = 1 << 8, call_stack = 1 << 16 };
	filter &= user | kernel | call | ret | conditional | call_stack;
	if (kt_lbr_mode == KT_LBR_CALL_STACK)
		return filter == (user | call | ret | call_stack);
	if (kt_lbr_mode == KT_LBR_REPLAY)
		return filter == (user | call | ret);
	return filter == (kernel | call | ret | conditional);
}

// kt_lbr_valid returns how many entries of a snapshot are real. The helper
// always copies the whole depth, and the rest is left from earlier reads on this
// CPU, which may have been of another process.
KT_INLINE u64 kt_lbr_valid(const struct kt_branch *entries, u64 copied)
{
	u64 cpu = kt_kread(kt_per_cpu_offsets + 8 * bpf_get_smp_processor_id());
	if ((s32)kt_kread(cpu + kt_lbr_users) <= 0 || !kt_lbr_is_ours(kt_kread(cpu + kt_lbr_filter)))
		return 0;
	// XSAVES writes nothing of an architectural LBR that is empty, and the kernel then reads its last snapshot again.
	const u64 lbr_state = 1 << 15;
	u64 buffer = kt_lbr_xsave ? kt_kread(cpu + kt_lbr_xsave) : 0;
	if (buffer && !(kt_kread(buffer + kt_lbr_xsave_header) & lbr_state))
		return 0;
	if (!kt_lbr_count) // a kernel that has no such count gives the true length
		return copied;
	u64 last = kt_kread(cpu + kt_lbr_count) - 1;
	KT_PIN(last);
	if (last >= KT_MAX_BRANCHES || last >= copied)
		return 0;
	// If another read has come between, the count is that read's.
	u64 from = entries[last].from;
	return kt_kread(cpu + kt_lbr_entries + last * sizeof(*entries)) == from ? last + 1 : 0;
}

// kt_lbr_read fills entries, newest first, and returns the bytes that it has written, or an error.
KT_INLINE long kt_lbr_read(void *ctx, struct kt_branch *entries)
{
	const u32 room = KT_MAX_BRANCHES * sizeof(*entries);
	// A snapshot would restart the counters in the middle of their own interrupt.
	return KT_CONTEXT & KT_IN_HARDWARE ? kt_read_branch_records(ctx, entries, room, 0) : kt_get_branch_snapshot(entries, room, 0);
}

// kt_lbr_real returns how many of those entries are real.
KT_INLINE u64 kt_lbr_real(const struct kt_branch *entries, long size)
{
	if (size <= 0)
		return 0;
	u64 copied = (u64)size / sizeof(*entries);
	return KT_CONTEXT & KT_IN_HARDWARE ? copied : kt_lbr_valid(entries, copied);
}

// kt_branch_is_wasted reports whether the CPU took the branch on a wrong guess.
KT_INLINE bool kt_branch_is_wasted(const struct kt_branch *branch)
{
	return (branch->flags >> 24 & 3) == 1;
}
