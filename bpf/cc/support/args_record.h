#include "args.h"
// A tracepoint's record. A system call's probe may run on the raw tracepoint,
// which has none: then the fields are in the registers that the task has saved.

KT_HELPER(158, void *, kt_get_current_task_btf, void);

// kt_fields gives what the offsets of the fields count from.
KT_INLINE void *kt_fields(void *ctx)
{
	return KT_HOLE(KT_HOLE_NO_RECORD) ? kt_task_pt_regs(kt_get_current_task_btf()) : ctx;
}

// The record of a system call: its number, then its arguments or its result.
struct kt_syscall {
	u64 common;
	u64 words[7];
};

#define KT_SYSCALL_WORD(i) room->words[i] = KT_FIELD(fields, KT_HOLE_REGISTER_0 + i)

// kt_whole_record gives the record's address, and makes one in room if there is none.
KT_INLINE u64 kt_whole_record(void *ctx, struct kt_syscall *room)
{
	void *fields = kt_fields(ctx);

	if (!KT_HOLE(KT_HOLE_NO_RECORD))
		return kt_address_of(ctx);
	KT_SYSCALL_WORD(0);
	KT_SYSCALL_WORD(1);
	KT_SYSCALL_WORD(2);
	KT_SYSCALL_WORD(3);
	KT_SYSCALL_WORD(4);
	KT_SYSCALL_WORD(5);
	KT_SYSCALL_WORD(6);
	return kt_address_of(room);
}
