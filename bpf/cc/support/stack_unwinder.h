#include "areas.h"
#include "stack_process.h"

// The state of a walk of a user stack by the program's own unwind tables. User
// space builds the tables, and publishes them by file, never by process: see
// runtime/internal/stack/unwind. So a fork, an exec or a dlopen needs no word from it.

// kt_table_mask is the number of words in kt_tables, less one. It is 0 if the tables are off.
KT_CONSTANT kt_table_mask;
KT_CONSTANT kt_table_seed;

KT_CONSTANT kt_offsetof__pt_regs__bp;
#define KT_ARM64 (kt_offsetof__pt_regs__bp == KT_NO_MEMBER)

KT_CONSTANT kt_offsetof__task_struct__thread__fsbase, kt_offsetof__task_struct__thread__uw__tp_value;

KT_INLINE u64 kt_thread_pointer(u64 task)
{
	return kt_kread(task + (KT_ARM64 ? kt_offsetof__task_struct__thread__uw__tp_value : kt_offsetof__task_struct__thread__fsbase));
}

// The first word of each record in kt_unwind_ring.
enum { KT_MAPPING_REPORT = 1, KT_STACK_COPY, KT_THREAD_REPORT, KT_INTERP_RECORD };

// See internal/binary/cfi for these.
enum { KT_SP = 32, KT_FP, KT_BX, KT_CFA, KT_LOST, KT_SAME };
enum { KT_NO_RULE, KT_CALL, KT_OUTERMOST, KT_SIGNAL, KT_CLONE, KT_PREEMPTED, KT_SWITCHED };

struct kt_place {
	u8 base, load;
	s16 offset;
};

struct kt_rule {
	u32 kind;
	s32 cfa_offset;
	struct kt_place cfa, sp, pc, fp, bx;
};

// Why a walk has ended: object.StackEnd.
enum { KT_END_UNTOLD, KT_END_OUTERMOST, KT_END_LIMIT, KT_END_NO_RULE, KT_END_NOT_CODE, KT_END_UNREADABLE, KT_END_COOKIE, KT_END_NO_TABLE, KT_END_BUSY, KT_END_RUNNING };

// A mapping of code. An address less bias is its offset in the file.
struct kt_code {
	u64 start, end, bias;
	u64 file, size; // a digest of the file's identity, and its size
	u64 table; // where in kt_tables its table is, or one of these
};
enum { KT_NOT_LOADED, KT_NO_TABLE };

enum { KT_SAVED_REGISTERS = 34, KT_RECENT_CODE = 4, KT_WINDOW_WORDS = 64 };

// No window starts there.
#define KT_NO_WINDOW (~7ULL)

// All of this is in map memory, where the verifier does not follow values. With the
// stages in global functions, it checks each stage once and not once for each path.
struct kt_unwinder {
	u64 pc;
	// tracked is by base, from KT_SP on. Bit i of known says that tracked[i] is, and bit i of
	// deferred that it is only where the register was saved: most frames never need it.
	u64 tracked[4];
	u8 known, deferred;
	u8 exact;       // pc is no return address
	u8 interrupted; // saved holds every register
	u8 in_signal;   // saved is a signal's context, not a pt_regs
	u8 at_entry;    // pc is a function's first instruction
	u8 guessed;     // pc has come from a frame pointer that no table vouches for
	u8 starved;     // a table was missing, and the stack could not be copied
	u32 end, count, pid, next_recent;
	union {
		struct kt_area_search search;
		struct {
			u64 mm, value, node[KT_MAPLE_WORDS]; // value is also the result of kt_register
		};
	};
	u64 process, cookie;
	u64 files; // a digest of the file of each frame so far
	u64 layout; // a digest that changes with the process's mappings and with the tables, or 0 if nothing is to be remembered
	u64 trampoline, hijacked; // the page of uprobes, and the next return_instance
	struct kt_rule rule;
	struct kt_code code, recent[KT_RECENT_CODE];
	u64 saved[KT_SAVED_REGISTERS];
	u64 window_start, window[KT_WINDOW_WORDS];
};

// An entry of files is the high bits of a file's digest, and then its table.
enum { KT_FILE_BUCKETS = 1024, KT_FILE_WAYS = 8, KT_TABLE_BITS = 24, KT_REPORTED = 4096, KT_KNOWN_BITS = 14 };
struct kt_unwind_shared {
	u64 files[KT_FILE_BUCKETS][KT_FILE_WAYS];
	u64 reported[KT_REPORTED]; // digests of the mappings that user space has been told of
	u64 cookies;
	// A stack is copied only while copied is below copy_limit, which user space raises as it catches up.
	u64 copied, copy_limit;
	u64 evictions; // of tables
	// Where the rules of recent addresses are, under the upper half of their file's digest. CPUs need no lock, since check covers the other word.
	struct kt_known_rule {
		u64 check, rule;
	} known[1 << KT_KNOWN_BITS];
};
KT_MAP(kt_unwind_shared, KT_ARRAY, u32, struct kt_unwind_shared, 1, KT_MMAPABLE);

// The runtime sets the true size. Every index is masked, and a rule may start at the last.
struct kt_table_words {
	u32 words[1 + sizeof(struct kt_rule) / 4];
};
KT_MAP(kt_tables, KT_ARRAY, u32, struct kt_table_words, 1, KT_MMAPABLE);

struct {
	int (*type)[KT_RINGBUF];
	int (*max_entries)[1 << 16];
} kt_unwind_ring SEC(".maps");

// kt_saved_index says where in saved a register is, by DWARF's number. The instruction pointer is 32.
KT_INLINE u32 kt_saved_index(bool in_signal, u32 number)
{
	// A digit for each of the first 16, from the right. In pt_regs the stack pointer, number 7, is at 19.
	const u64 in_pt_regs = 0x0123678934ed5bca, in_sigcontext = 0x76543210fa89becd;
	if (KT_ARM64)
		return number;
	if (number >= 16)
		return 16;
	return in_signal ? in_sigcontext >> 4 * number & 15 : number == 7 ? 19 : in_pt_regs >> 4 * number & 15;
}

// kt_interrupt starts a frame whose registers are all in saved.
KT_INLINE void kt_interrupt(struct kt_unwinder *u, bool in_signal)
{
	u->pc = u->saved[kt_saved_index(in_signal, 32)];
	u->tracked[KT_SP & 3] = u->saved[kt_saved_index(in_signal, KT_ARM64 ? 31 : 7)];
	u->tracked[KT_FP & 3] = u->saved[kt_saved_index(in_signal, KT_ARM64 ? 29 : 6)];
	u->tracked[KT_BX & 3] = u->saved[kt_saved_index(in_signal, KT_ARM64 ? 19 : 3)];
	u->known = 7;
	u->deferred = u->guessed = 0;
	u->exact = u->interrupted = 1;
	u->in_signal = in_signal;
}

// kt_stack_word reads through a window, since the helper's call costs more than its bytes.
KT_INLINE bool kt_stack_word(struct kt_unwinder *u, u64 address, u64 *word)
{
	u64 start = address & 7 ? address : address & -sizeof(u->window);
	if (start != u->window_start) {
		u->window_start = KT_NO_WINDOW;
		if (bpf_probe_read_user(u->window, address & 7 ? 8 : sizeof(u->window), start))
			return false;
		u->window_start = start;
	}
	*word = u->window[(address - start) / 8 % KT_WINDOW_WORDS];
	return true;
}

// kt_tracked is kt_register for a base from KT_SP on.
KT_INLINE bool kt_tracked(struct kt_unwinder *u, u32 base)
{
	u64 i = base & 3;
	KT_PIN(i);
	u->value = u->tracked[i & 3];
	if (!(u->known >> i & 1))
		return false;
	return !(u->deferred >> i & 1) || kt_stack_word(u, u->value, &u->value);
}

// kt_register puts the current frame's value of a base into u->value, and reports whether it is known.
KT_GLOBAL int kt_register(struct kt_unwinder *u, u32 base)
{
	if (!u || base > KT_CFA)
		return 0;
	if (base >= KT_SP)
		return kt_tracked(u, base);
	u->value = u->saved[kt_at_most(kt_saved_index(u->in_signal, base), KT_SAVED_REGISTERS - 1)];
	return u->interrupted && (KT_ARM64 || base <= 16);
}
