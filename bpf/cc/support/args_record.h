#include "args.h"
// A tracepoint's record. A system call's probe may run on the raw tracepoint,
// which has none: then the fields are in the registers that the task has saved.

// kt_fields gives what the offsets of the fields count from.
KT_INLINE void *kt_fields(void *ctx)
{
	return KT_RELOC(KT_RELOC_NO_RECORD) ? kt_task_pt_regs(kt_get_current_task_btf()) : ctx;
}

// kt_arguments is kt_fields for any field but a system call's number and result. At its exit, only the registers have the others.
KT_INLINE void *kt_arguments(void *ctx)
{
	return KT_RELOC(KT_RELOC_NO_RECORD) | KT_RELOC(KT_RELOC_SYSCALL_EXIT) ? kt_task_pt_regs(kt_get_current_task_btf()) : ctx;
}

// The record of a system call: its number, at its exit its result, and its arguments.
struct kt_syscall {
	u64 common;
	u64 words[8];
};

#define KT_SYSCALL_WORD(i) room->words[i] = KT_FIELD(fields, KT_RELOC_REGISTER_0 + i)

// kt_whole_record gives the record's address, and makes one in room if there is none.
KT_INLINE u64 kt_whole_record(void *ctx, struct kt_syscall *room)
{
	void *fields = kt_arguments(ctx);

	if (!KT_RELOC(KT_RELOC_NO_RECORD) && !KT_RELOC(KT_RELOC_SYSCALL_EXIT))
		return kt_address_of(ctx);
	KT_SYSCALL_WORD(0);
	KT_SYSCALL_WORD(1);
	KT_SYSCALL_WORD(2);
	KT_SYSCALL_WORD(3);
	KT_SYSCALL_WORD(4);
	KT_SYSCALL_WORD(5);
	KT_SYSCALL_WORD(6);
	KT_SYSCALL_WORD(7);
	if (!KT_RELOC(KT_RELOC_NO_RECORD))
		bpf_probe_read_kernel(room->words, 16, kt_address_of(ctx) + 8);
	return kt_address_of(room);
}
