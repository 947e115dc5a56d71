#include "stack_code.h"

// A walk that comes to a file whose table is not loaded yet, or to an address whose mapping
// it cannot find, sends its state and the rest of the stack to user space, and ends in a cookie.
// User space loads the table, and finishes the walk from the copy. So not even a file's first stack is lost.

struct kt_dynptr {
	u64 opaque[2];
};
KT_HELPER(198, long, kt_ringbuf_reserve, void *ring, u32 size, u64 flags, struct kt_dynptr *record);
KT_HELPER(199, void, kt_ringbuf_submit, struct kt_dynptr *record, u64 flags);
KT_HELPER(200, void, kt_ringbuf_discard, struct kt_dynptr *record, u64 flags);
KT_HELPER(203, void *, kt_dynptr_data, struct kt_dynptr *record, u64 offset, u64 size);

KT_CONSTANT kt_offsetof__mm_struct__start_stack;
KT_CONSTANT kt_offsetof__return_instance__stack, kt_offsetof__return_instance__orig_ret_vaddr, kt_offsetof__return_instance__next;

// A piece lies within one page. One that cannot be read is zeros.
enum { KT_PIECE = 1024, KT_MAX_PIECES = 128, KT_RED_ZONE = 128, KT_MAX_HIJACKED = 64 };

struct kt_stack_copy {
	u32 type, pid;
	u64 time, cookie, file, size, pc; // file is 0 if the probe has found no code at pc
	u64 known, registers[KT_CFA]; // by base
	u64 trampoline;
	struct {
		u64 stack, address;
	} hijacked[KT_MAX_HIJACKED];
	u64 start; // of the pieces, which follow
	u32 limit; // of frames, from pc on
	u8 exact, at_entry, guessed, unused;
};

KT_GLOBAL int kt_describe_walk(struct kt_unwinder *u, struct kt_stack_copy *copy)
{
	if (!u || !copy)
		return 0;
	copy->type = KT_STACK_COPY;
	copy->pid = u->pid;
	copy->time = bpf_ktime_get_boot_ns();
	copy->cookie = u->cookie;
	copy->file = u->code.file;
	copy->size = u->code.size;
	copy->pc = u->pc;
	copy->trampoline = u->trampoline;
	copy->exact = u->exact;
	copy->at_entry = u->at_entry;
	copy->guessed = u->guessed;
	copy->known = 0;
#pragma nounroll
	for (u32 base = 0; base < KT_CFA; base++) {
		copy->known |= (u64)(kt_register(u, base) & 1) << base;
		copy->registers[base] = u->value;
	}
	u64 instance = u->hijacked;
#pragma nounroll
	for (u32 i = 0; i < KT_MAX_HIJACKED; i++) {
		copy->hijacked[i].stack = 0;
		if (!instance)
			break;
		copy->hijacked[i].stack = KT_AT(instance, return_instance__stack);
		copy->hijacked[i].address = KT_AT(instance, return_instance__orig_ret_vaddr);
		instance = KT_AT(instance, return_instance__next);
	}
	return 0;
}

// kt_copy_stack sets u->cookie, and reports whether the copy is on its way.
KT_GLOBAL int kt_copy_stack(struct kt_unwinder *u, u32 limit)
{
	struct kt_unwind_shared *shared = kt_only(&kt_unwind_shared);
	if (!kt_table_mask || !u || !shared || shared->copied >= shared->copy_limit || !(kt_register(u, KT_SP) || kt_register(u, KT_FP)))
		return 0;
	u64 sp = u->value, start = (sp - KT_RED_ZONE) & -KT_PIECE;
	u64 end = kt_find_area(&u->search, sp) && u->value ? KT_AT(u->value, vm_area_struct__vm_end) : start + KT_MAX_PIECES * KT_PIECE;
	// The first thread has its arguments and its environment above its frames.
	u64 arguments = KT_AT(u->mm, mm_struct__start_stack);
	if (arguments - sp < end - sp)
		end = arguments;
	u64 size = sizeof(struct kt_stack_copy) + kt_at_most((end - start + KT_PIECE - 1) / KT_PIECE, KT_MAX_PIECES) * KT_PIECE;

	struct kt_dynptr record;
	kt_ringbuf_reserve(&kt_unwind_ring, size, 0, &record);
	struct kt_stack_copy *copy = kt_dynptr_data(&record, 0, sizeof(*copy));
	if (!copy) {
		kt_ringbuf_discard(&record, 0);
		return 0;
	}
	__sync_fetch_and_add(&shared->copied, size);
	u->cookie = __sync_fetch_and_add(&shared->cookies, 1);
	copy->start = start;
	copy->limit = limit;
	kt_describe_walk(u, copy);
#pragma nounroll
	for (u64 offset = 0; offset < KT_MAX_PIECES * KT_PIECE; offset += KT_PIECE) {
		void *piece = kt_dynptr_data(&record, sizeof(*copy) + offset, KT_PIECE);
		if (!piece)
			break;
		bpf_probe_read_user(piece, KT_PIECE, start + offset);
	}
	kt_ringbuf_submit(&record, 0);
	return 1;
}
