#include "stack_function.h"

// The frames of PHP, which follow a thread's native frames in a mixed stack.
// runtime/internal/stack/interp/php says where each build keeps what, and names the functions.

// One build of PHP: php.Layout.
struct kt_php_layout {
	u64 globals, frameless; // executor_globals and zend_flf_functions, from the place at which the code's offset 0 would be
	u16 frame, thrown_at;   // in executor_globals
	u16 count, opcodes, file; // in zend_op_array
};

// The offsets that all versions share.
enum {
	KT_PHP_BAILOUT = 416,                                                         // in executor_globals
	KT_PHP_FUNCTION = 24, KT_PHP_THIS = 32, KT_PHP_CALL = 40, KT_PHP_CALLER = 48, // in zend_execute_data, after its opline
	KT_PHP_NAME = 8, KT_PHP_SCOPE = 16,                                           // in zend_function; a class has its name there too
	KT_PHP_LENGTH = 16, KT_PHP_TEXT = 24,                                         // in zend_string
	KT_PHP_EXTENDED = 20, KT_PHP_LINE = 24, KT_PHP_OPCODE = 28, KT_PHP_OP = 32,   // in zend_op, and its size
	KT_PHP_OWN_FRAME = 56, KT_PHP_DELEGATE = 152, KT_PHP_PLACEHOLDER = 184,       // in zend_generator
};
enum { KT_PHP_CALL_TOP_BIT = 17, KT_PHP_FIRST_FRAMELESS = 204, KT_PHP_FRAMELESS_OPCODES = 4 };

// A function's number is its first line, its type, and a bit for each part that it has.
enum { KT_PHP_NAME_PART, KT_PHP_CLASS_PART, KT_PHP_FILE_PART, KT_PHP_PARTS };
enum { KT_PHP_TYPE_BIT = 8, KT_PHP_FIRST_LINE_BIT = 16 };
enum { KT_PHP_INTERNAL = 1, KT_PHP_USER = 2, KT_PHP_EVAL = 4 };

// A frame's word is its function, its line and these flags. KT_PHP_ENTRY says that C has called it. The generators that
// wait in "yield from" can be found only from the outermost on, so they come in that order, up to KT_PHP_LAST_DELEGATOR.
enum { KT_PHP_ENTRY = 1, KT_PHP_DELEGATOR = 2, KT_PHP_LAST_DELEGATOR = 4, KT_PHP_LINE_BIT = 3, KT_PHP_FUNCTION_BIT = 24 };

struct kt_php_walk {
	struct kt_interp_walk walk;
	struct kt_php_layout layout;
	u64 globals;
	u64 frame, generator;         // the generator comes first
	u64 function, opline, caller; // of the frame at hand
	u64 callee;                   // the function of the word before
	u64 live_opline;              // the register in which the VM keeps it
	u32 is_compiled;              // the thread may be in code that the JIT has made
};

// kt_php_measure sets a part to the zend_string whose pointer is at an address.
KT_GLOBAL int kt_php_measure(struct kt_php_walk *w, u64 index, u64 address)
{
	if (!w || index >= KT_PHP_PARTS)
		return 0;
	struct kt_interp_walk *walk = &w->walk;
	walk->function.number |= 1 << index;
	u64 string = kt_interp_peek(walk, address), length = kt_interp_peek(walk, string + KT_PHP_LENGTH);
	kt_function_text(walk, index, string + KT_PHP_TEXT, length, 1);
	return 0;
}

// kt_php_describe fills walk.function from w->function, and leaves that loaded. It reports whether that is PHP code.
KT_GLOBAL int kt_php_describe(struct kt_php_walk *w)
{
	if (!w)
		return 0;
	struct kt_interp_walk *walk = &w->walk;
	kt_function_begin(walk, 0, w->function);
	if (!kt_interp_load(walk, w->function, KT_PHP_SCOPE + 8))
		return 0;
	u8 type = KT_LOADED(u8, walk, 0);
	walk->function.number = type << KT_PHP_TYPE_BIT;
	// An included file has the scope of what included it.
	if (KT_LOADED(u64, walk, KT_PHP_NAME)) {
		kt_php_measure(w, KT_PHP_NAME_PART, w->function + KT_PHP_NAME);
		if (KT_LOADED(u64, walk, KT_PHP_SCOPE))
			kt_php_measure(w, KT_PHP_CLASS_PART, KT_LOADED(u64, walk, KT_PHP_SCOPE) + KT_PHP_NAME);
	}
	if (type != KT_PHP_USER && type != KT_PHP_EVAL)
		return 0;
	if (!kt_interp_load(walk, w->function, w->layout.file + 12))
		return walk->function.number = 0;
	walk->function.number |= (u64)KT_LOADED(u32, walk, w->layout.file + 8) << KT_PHP_FIRST_LINE_BIT;
	kt_php_measure(w, KT_PHP_FILE_PART, w->function + w->layout.file);
	return 1;
}

// kt_php_owns reports whether an opline is one of the function that is loaded.
KT_INLINE bool kt_php_owns(struct kt_php_walk *w, u64 opline)
{
	u64 offset = opline - KT_LOADED(u64, &w->walk, w->layout.opcodes);
	return offset % KT_PHP_OP == 0 && offset / KT_PHP_OP < KT_LOADED(u32, &w->walk, w->layout.count);
}

// kt_php_locate loads the opline that the loaded function is at, and reports whether that is known.
KT_GLOBAL int kt_php_locate(struct kt_php_walk *w)
{
	if (!w)
		return 0;
	// The VM saves its opline only before it calls what may need that, and the JIT does not even keep the register up.
	if (!w->walk.count && w->is_compiled)
		return 0;
	if (!w->walk.count && kt_php_owns(w, w->live_opline))
		w->opline = w->live_opline;
	// While an exception leaves a frame, that is at the opline which follows the pointer to the true one.
	if (w->opline == w->globals + w->layout.thrown_at + 8)
		w->opline = kt_interp_peek(&w->walk, w->globals + w->layout.thrown_at);
	return kt_php_owns(w, w->opline) && !bpf_probe_read_user(w->walk.object, KT_PHP_OP, w->opline);
}

// kt_php_frameless gives the internal function that the loaded opline calls without a frame, if that is still to be named.
// In the innermost frame the opline may be stale, and the call over.
KT_INLINE u64 kt_php_frameless(struct kt_php_walk *w)
{
	struct kt_interp_walk *walk = &w->walk;
	if (!w->layout.frameless || !walk->count || (u8)(KT_LOADED(u8, walk, KT_PHP_OPCODE) - KT_PHP_FIRST_FRAMELESS) >= KT_PHP_FRAMELESS_OPCODES)
		return 0;
	u64 table = kt_interp_peek(walk, kt_interp_base(walk) + w->layout.frameless);
	u64 function = kt_interp_peek(walk, table + 8ULL * KT_LOADED(u32, walk, KT_PHP_EXTENDED));
	return function == w->callee ? 0 : function;
}

// kt_php_enter reads the next frame, and puts its flags into walk.word.
KT_GLOBAL int kt_php_enter(struct kt_php_walk *w)
{
	if (!w)
		return KT_INTERP_DONE;
	struct kt_interp_walk *walk = &w->walk;
	if (!kt_interp_load(walk, w->generator ? kt_interp_peek(walk, w->generator + KT_PHP_OWN_FRAME) : w->frame, KT_PHP_CALLER + 8))
		return KT_INTERP_UNREADABLE;
	w->opline = KT_LOADED(u64, walk, 0);
	w->function = KT_LOADED(u64, walk, KT_PHP_FUNCTION);
	w->caller = KT_LOADED(u64, walk, KT_PHP_CALLER);
	walk->word = KT_LOADED(u32, walk, KT_PHP_CALL) >> KT_PHP_CALL_TOP_BIT & KT_PHP_ENTRY;
	if (w->generator) {
		// The one that has no delegate is running, and has had its word.
		w->caller = w->frame;
		w->generator = kt_interp_peek(walk, w->generator + KT_PHP_DELEGATE);
		if (!kt_interp_peek(walk, w->generator + KT_PHP_DELEGATE))
			w->generator = 0;
		walk->word = w->generator ? KT_PHP_DELEGATOR : KT_PHP_DELEGATOR | KT_PHP_LAST_DELEGATOR;
	} else if (!w->function && KT_LOADED(u64, walk, KT_PHP_THIS) + KT_PHP_PLACEHOLDER == w->frame) {
		w->generator = KT_LOADED(u64, walk, KT_PHP_THIS);
		w->frame = w->caller;
		return KT_INTERP_AGAIN;
	}
	return KT_INTERP_FRAME;
}

KT_GLOBAL int kt_php_step(struct kt_php_walk *w)
{
	if (!w || !(w->frame | w->generator))
		return KT_INTERP_DONE;
	struct kt_interp_walk *walk = &w->walk;
	int result = kt_php_enter(w);
	if (result != KT_INTERP_FRAME)
		return result;
	if (kt_php_describe(w) && kt_php_locate(w)) {
		u64 line = KT_LOADED(u32, walk, KT_PHP_LINE);
		u64 frameless = walk->word & KT_PHP_DELEGATOR ? 0 : kt_php_frameless(w);
		if (frameless) { // the next step comes to this frame again
			w->function = frameless;
			w->caller = w->frame;
			walk->word = 0;
			kt_php_describe(w);
		} else if (line < 1 << (KT_PHP_FUNCTION_BIT - KT_PHP_LINE_BIT)) {
			walk->word |= line << KT_PHP_LINE_BIT;
		}
	}
	w->frame = w->caller;
	w->callee = w->function;
	kt_function_identify(walk);
	walk->word |= walk->function.id << KT_PHP_FUNCTION_BIT;
	return KT_INTERP_FRAME;
}

// A process has one list of frames. That is its main thread's, unless the VM's jmp_buf is on another stack, which lies lower.
KT_GLOBAL int kt_php_start(struct kt_php_walk *w)
{
	const u64 opline_register = KT_ARM64 ? 28 : 15, stack_pointer = KT_ARM64 ? 31 : 7;
	struct kt_interp_shared *shared = kt_only(&kt_interp_shared);
	if (!w || !shared)
		return 0;
	struct kt_interp_walk *walk = &w->walk;
	KT_COPY_LAYOUT(w, shared);
	// The native walk has stopped at its first frame without a rule, or without a table as yet. PHP's own code has some, where a fiber begins.
	const struct kt_interp_build *build = &shared->builds[walk->found >> KT_BUILD_BIT];
	w->is_compiled = (walk->searched || walk->unwinder.end == KT_END_COOKIE) && walk->unwinder.pc - kt_interp_base(walk) >= build->code_end;
	w->globals = kt_interp_base(walk) + w->layout.globals;
	w->frame = w->generator = w->callee = 0;
	u64 ids = bpf_get_current_pid_tgid();
	if (ids >> 32 != (u32)ids)
		return 0;
	u64 registers = (u64)kt_task_pt_regs(kt_stack_task());
	w->live_opline = kt_kread(registers + 8 * kt_saved_index(false, opline_register));
	if (kt_interp_peek(walk, w->globals + KT_PHP_BAILOUT) - 1 >= kt_kread(registers + 8 * kt_saved_index(false, stack_pointer)))
		w->frame = kt_interp_peek(walk, w->globals + w->layout.frame);
	return 0;
}
