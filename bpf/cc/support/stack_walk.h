#include "stack_process.h"
#include "stack_x86.h"

// The walk of an x86-64 user stack without unwind tables. It steps out of frameless functions by
// reading their code, and from the first real frame on it follows frame
// pointers. Where those lead nowhere, or perhaps into another library, it reads
// code again. It stores only addresses of code, so one stack is always the same bytes.

KT_HELPER(180, long, kt_find_vma, void *task, u64 address, void *callback, void *state, u64 flags);

KT_CONSTANT kt_offsetof__vm_area_struct__vm_flags, kt_offsetof__vm_area_struct__vm_file;
KT_CONSTANT kt_offsetof__return_instance__stack;
KT_CONSTANT kt_offsetof__return_instance__orig_ret_vaddr;
KT_CONSTANT kt_offsetof__return_instance__next;

// What has been learnt about addresses. An entry is one word, so that CPUs
// need no lock: 40 bits of a hash of the key, then the value.
enum { KT_MEMO_BITS = 15, KT_VALUE_BITS = 24, KT_VALUE_MASK = (1 << KT_VALUE_BITS) - 1 };
struct kt_memo {
	u64 entries[1 << KT_MEMO_BITS];
};
KT_MAP(kt_code_memo, KT_ARRAY, u32, struct kt_memo, 1, 0);

// The answers to "can a function return to this address?", from no to surely. KT_MAYBE_CODE could not be read.
enum { KT_NO_CODE = 1, KT_CODE, KT_MAYBE_CODE, KT_AFTER_CALL, KT_SIGNAL_RETURN };
// The answers to "where is the return address?". From KT_FRAMELESS on, the low
// bits count words from the stack pointer: to it, and to the saved frame pointer plus one.
enum { KT_FRAMED = 1, KT_ENDLESS, KT_FRAMELESS = 1 << 22, KT_SLOT_BITS = 11, KT_SLOT_MASK = (1 << KT_SLOT_BITS) - 1 };

// How the next caller is to be found. KT_RESCUE is KT_BY_CODE after KT_BY_FRAME has failed.
enum { KT_BY_CODE, KT_BY_FRAME, KT_RESCUE, KT_BY_SIGNAL };

enum { KT_MAX_INSTRUCTIONS = 256, KT_LOWEST_ADDRESS = 4096, KT_LARGEST_FRAME = 16 << 20, KT_NEARBY = 64 << 10 };

// The state of a walk.
struct kt_walk {
	struct kt_decoder decoder;
	u64 pc, sp, bp;
	u64 hijacked; // the innermost return_instance of a uretprobe that is still ahead
	struct {
		u64 bp, pc;
	} caller;
	u32 count;
	u8 way, broken, executable, in_file;
	u8 caller_kind; // what kt_classify said
	u8 interrupted; // pc is no return address
	u8 cautious;    // the frame pointer looks sound, so a way out that changes it is not believed
};

struct kt_walker {
	struct kt_decoder *decoder; // first, as kt_exit_step expects; it is the start of a kt_walk
	struct kt_memo *memo;
	u64 process;
	u64 *frames;
	u64 limit;
};

KT_INLINE u64 kt_key(const struct kt_walker *walker, u64 address, u64 topic)
{
	u64 hash = (address * 4 + topic + walker->process * 0xff51afd7ed558ccdULL) * 0x9e3779b97f4a7c15ULL;
	return hash ^ hash << 29;
}

KT_INLINE volatile u64 *kt_memo_entry(const struct kt_walker *walker, u64 key)
{
	return &walker->memo->entries[key >> (64 - KT_MEMO_BITS)];
}

// kt_recall returns 0 if the value is not known.
KT_INLINE u32 kt_recall(const struct kt_walker *walker, u64 key)
{
	u64 value = *kt_memo_entry(walker, key) ^ key << KT_VALUE_BITS;
	return value <= KT_VALUE_MASK ? value : 0;
}

KT_INLINE u32 kt_remember(const struct kt_walker *walker, u64 key, u32 value)
{
	*kt_memo_entry(walker, key) = key << KT_VALUE_BITS | value;
	return value;
}

static long kt_note_executable(void *task, void *vma, struct kt_walk **state)
{
	const u64 vm_exec = 4;
	(*state)->executable = !!(kt_kread((u64)vma + kt_offsetof__vm_area_struct__vm_flags) & vm_exec);
	(*state)->in_file = !!kt_kread((u64)vma + kt_offsetof__vm_area_struct__vm_file);
	return 0;
}

KT_STATIC u32 kt_inspect_caller(struct kt_walker *walker, u64 key)
{
	const long busy = -16;
	const u64 sigreturn = 0x0f0000000fc0c748; // mov $15, %rax; syscall
	struct kt_walk *w = (void *)walker->decoder;
	u64 address = w->caller.pc, *code = (u64 *)w->decoder.search.code;
	if (address < KT_LOWEST_ADDRESS || address >> 56)
		return KT_NO_CODE;
	if (!bpf_probe_read_user(code, 8, address) && *code == sigreturn)
		return kt_remember(walker, key, KT_SIGNAL_RETURN);
	bool read = !bpf_probe_read_user(code, 8, address - 8);
	if (read && kt_ends_in_call(*code))
		return kt_remember(walker, key, KT_AFTER_CALL);
	// Goroutines return to code that follows no call. But where a function starts, this is a stray pointer to it.
	// That holds only in a file: the JVM's interpreter has its callees return to the aligned start of a stub.
	bool starts_function = read && (!(address & 15) || *code >> 56 == 0xc3);
	w->executable = 0;
	if (kt_find_vma(kt_stack_task(), address, kt_note_executable, walker, 0) == busy)
		return starts_function ? KT_NO_CODE : read ? KT_CODE : KT_MAYBE_CODE;
	if (!w->executable || (starts_function && w->in_file))
		return kt_remember(walker, key, KT_NO_CODE);
	return kt_remember(walker, key, read ? KT_CODE : KT_MAYBE_CODE);
}

// kt_classify says what is at the caller's address.
KT_INLINE u32 kt_classify(struct kt_walker *walker, struct kt_walk *w)
{
	u64 key = kt_key(walker, w->caller.pc, 0);
	return w->caller_kind = kt_recall(walker, key) ?: kt_inspect_caller(walker, key);
}

// kt_find_exit says where the return address of the current function is.
KT_STATIC u32 kt_find_exit(struct kt_walker *walker)
{
	struct kt_walk *w = (void *)walker->decoder;
	u64 key = kt_key(walker, w->pc, 1 + w->interrupted);
	u32 value = kt_recall(walker, key);
	if (value)
		return value;
	struct kt_exit_search *s = &w->decoder.search;
	*s = (struct kt_exit_search){.pc = w->pc, .saved_bp = -1, .called = !w->interrupted};
	s->on_probe = w->count == 1 && KT_CONTEXT & KT_IN_USER_CODE;
	bpf_loop(KT_MAX_INSTRUCTIONS, kt_exit_step, walker, 0);

	value = KT_FRAMED;
	if (s->outcome == KT_EXIT_UNKNOWN && s->pc == w->pc) // the page is absent for now, as after a fork
		return value;
	if (s->outcome == KT_EXIT_FOUND && (u32)s->depth < 8 * KT_SLOT_MASK && s->saved_bp < s->depth)
		value = KT_FRAMELESS | (u32)s->depth / 8 | (s->saved_bp < 0 ? 0 : (u32)s->saved_bp / 8 + 1) << KT_SLOT_BITS;
	else if (s->outcome == KT_EXIT_ENDLESS && !s->called)
		value = KT_ENDLESS;
	return kt_remember(walker, key, value);
}

// kt_restore_return puts back the return address at slot, if a uretprobe has replaced it.
KT_STATIC void kt_restore_return(struct kt_walk *w, u64 slot)
{
#pragma nounroll
	for (int skipped = 0; skipped < 4 && w->hijacked; skipped++) {
		u64 hijacked_slot = kt_kread(w->hijacked + kt_offsetof__return_instance__stack);
		if (hijacked_slot == slot)
			w->caller.pc = kt_kread(w->hijacked + kt_offsetof__return_instance__orig_ret_vaddr);
		if (hijacked_slot >= slot)
			return;
		w->hijacked = kt_kread(w->hijacked + kt_offsetof__return_instance__next);
	}
}

// kt_calls_loop reports whether the caller's last instruction calls the short, endless function at w->pc.
KT_INLINE bool kt_calls_loop(struct kt_walk *w)
{
	const u64 jump_through_got = 0x25ff, endbr64 = 0xfa1e0ff3;
	u64 *code = (u64 *)w->decoder.search.code;
	if (bpf_probe_read_user(code, 8, w->caller.pc - 8) || (u8)(*code >> 24) != 0xe8)
		return false;
	u64 callee = w->caller.pc + ((s64)*code >> 32);
	if (w->pc - callee < 256)
		return true;
	// It may be a stub in the PLT. A read that fails gives zeros.
	bpf_probe_read_user(code, 8, callee);
	if ((u32)*code == endbr64)
		bpf_probe_read_user(code, 8, callee += 4 + ((u8)(*code >> 32) == 0xf2));
	if ((u16)*code != jump_through_got)
		return false;
	bpf_probe_read_user(code, 8, callee + 6 + (s32)(*code >> 16));
	return w->pc - *code < 256;
}

// kt_leave_frameless finds the caller without the frame pointer, and returns its stack pointer, or 0.
KT_INLINE u64 kt_leave_frameless(struct kt_walker *walker, struct kt_walk *w)
{
	bool at_entry = KT_AT_ENTRY && w->count == 1;
	u32 exit = at_entry ? KT_FRAMELESS : kt_find_exit(walker);
	if (exit == KT_FRAMED)
		return 0;
	u64 slot = w->sp + (exit == KT_ENDLESS ? 0 : 8 * (exit & KT_SLOT_MASK));
	u64 saved_bp = exit >> KT_SLOT_BITS & KT_SLOT_MASK;
	if (slot == w->bp + 8 || (w->cautious && saved_bp) || bpf_probe_read_user(&w->caller.pc, 8, slot))
		return 0;
	if (w->hijacked)
		kt_restore_return(w, slot);
	if (kt_classify(walker, w) < (at_entry ? KT_CODE : KT_MAYBE_CODE) || (exit == KT_ENDLESS && !kt_calls_loop(w)))
		return 0;
	w->caller.bp = w->bp;
	if (saved_bp)
		bpf_probe_read_user(&w->caller.bp, 8, w->sp + 8 * (saved_bp - 1));
	return slot + 8;
}

// kt_leave_frame finds the caller by the frame pointer, and returns its stack pointer, or 0.
KT_INLINE u64 kt_leave_frame(struct kt_walker *walker, struct kt_walk *w)
{
	// A chain ends in 0, or in a small number that the C library left. Reading there would cost a page fault.
	u64 bp = w->bp;
	w->broken = bp != 0;
	if (bp < KT_LOWEST_ADDRESS || bp & 7 || bp >> 56 || bp + 16 == w->sp || bpf_probe_read_user(&w->caller, 16, bp))
		return 0;
	if (w->hijacked)
		kt_restore_return(w, bp + 8);
	// A frame on another stack is rare, and must prove itself.
	if (kt_classify(walker, w) < (w->bp - w->sp < KT_LARGEST_FRAME ? KT_CODE : KT_MAYBE_CODE))
		return 0;
	return w->bp + 16;
}

// kt_leave_signal finds the code that a signal interrupted, and returns its stack pointer, or 0.
KT_INLINE u64 kt_leave_signal(struct kt_walk *w)
{
	const u64 saved_bp = 120, saved_sp = 160; // in ucontext_t, where the pc follows the sp
	u64 *registers = (u64 *)w->decoder.search.code;
	if (bpf_probe_read_user(&w->caller.bp, 8, w->sp + saved_bp) || bpf_probe_read_user(registers, 16, w->sp + saved_sp))
		return 0;
	w->caller.pc = registers[1];
	w->caller_kind = KT_CODE;
	return registers[0];
}

static long kt_walk_step(u64 step, struct kt_walker *walker)
{
	struct kt_walk *w = (void *)walker->decoder;
	u32 way = w->way;
	u64 sp = way == KT_BY_FRAME ? kt_leave_frame(walker, w) : way == KT_BY_SIGNAL ? kt_leave_signal(w) : kt_leave_frameless(walker, w);
	// Reading the way again spares the verifier a path for each.
	way = *(volatile u8 *)&w->way;
	if (!sp) {
		if (way > KT_BY_FRAME)
			return 1;
		w->way = way + 1;
		w->cautious = 0;
		return 0;
	}
	u64 count = w->count;
	KT_PIN(count);
	if (count >= walker->limit)
		return 1;
	bool signal = w->caller_kind == KT_SIGNAL_RETURN;
	bool near = w->caller.pc - w->pc + KT_NEARBY < 2 * KT_NEARBY;
	w->cautious = way == KT_BY_FRAME || (way == KT_BY_CODE && w->cautious);
	w->sp = sp;
	w->bp = w->caller.bp;
	w->pc = w->caller.pc;
	w->broken = 0;
	w->interrupted = way == KT_BY_SIGNAL;
	w->way = signal ? KT_BY_SIGNAL : way == KT_BY_FRAME && near ? KT_BY_FRAME : KT_BY_CODE;
	u64 guessed = (way == KT_BY_CODE || way == KT_RESCUE) && !(count == 1 && KT_AT_ENTRY);
	walker->frames[count] = w->pc | (signal | w->interrupted ? KT_EXACT : 0) | guessed << KT_GUESSED_BIT;
	w->count = count + 1;
	return 0;
}
