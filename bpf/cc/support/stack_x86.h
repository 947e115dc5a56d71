#include "base.h"

// Where is the return address of an x86-64 function that has no frame? Its own
// code knows: follow the instructions to a ret, and add up what they do to the
// stack pointer. The answer depends on the code alone, never on the stack's junk.

// A search for the way out of one function. Depths are bytes above the first stack pointer.
struct kt_exit_search {
	u64 pc, other_pc; // other_pc is a branch not taken, to try when this path leads nowhere
	u64 turns[2];     // a bit for each hash of a branch's address: whether to take it next
	u8 code[24];
	s32 depth, other_depth;
	s32 call_depth; // the depth at the last call, if called
	s32 saved_bp;   // where the caller's frame pointer is, or -1 if in its register
	u8 called, pushed_bp, short_operand, on_probe, outcome;
};
enum { KT_EXIT_ENDLESS, KT_EXIT_FOUND, KT_EXIT_UNKNOWN };

// The form of each opcode, first those of one byte and then those after 0F.
//   .  no operand      b  imm8            z  imm16 or imm32   v  as z, or imm64
//   m  ModRM           B  ModRM and imm8  Z  ModRM and z      t  m, with an immediate if it is test
//   j  branch, rel8    J  branch, rel32   g  jump, rel8       G  jump, rel32     c  call
//   u  push            o  pop             r  ret              p  prefix
//   f  uses the frame pointer             x  leads nowhere that is known
static const char kt_opcode_forms[512] =
	"mmmmbzxxmmmmbzxx" "mmmmbzxxmmmmbzxx" "mmmmbzpxmmmmbzpx" "mmmmbzpxmmmmbzpx"
	"xxxxxxxxxxxxxxxx" "uuuuuuuuoooooooo" "xxxmppppzZbBxxxx" "jjjjjjjjjjjjjjjj"
	"BZxBmmmmmmmmmmmx" "..........x.uo.." "xxxx....bz......" "bbbbbbbbvvvvvvvv"
	"BBxrxxBZffxxxbxx" "mmmmxxx.mmmmmmmm" "jjjjxxxxcGxgxxxx" "pxppx.tt......mm"
	"mmmmx.xxxxxxxmxx" "mmmmmmmmmmmmmmmm" "xxxxxxxxmmmmmmmm" "x.x.xxxxxxxxxxxx"
	"mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "BBBBmmm.mmxxmmmm"
	"JJJJJJJJJJJJJJJJ" "mmmmmmmmmmmmmmmm" "xx.mBmxxxxxmBmmm" "mmmmmmmmmxBmmmmm"
	"mmBmBBBm........" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmx";

// An instruction, taken apart. It is kept in a map, where the verifier does not
// follow values, so that it checks each stage once and not once for each path.
struct kt_instruction {
	u16 opcode; // 0x100 and up are those with an escape
	u8 form, rex, modrm, length;
};

struct kt_decoder {
	struct kt_exit_search search;
	volatile struct kt_instruction instruction;
};

KT_INLINE u8 kt_next_byte(struct kt_decoder *d)
{
	return d->search.code[d->instruction.length++ & 15];
}

KT_INLINE void kt_decode_opcode(struct kt_decoder *d)
{
	volatile struct kt_instruction *in = &d->instruction;
	const u8 *code = d->search.code;
	in->length = code[0] >> 4 == 4;
	in->rex = code[0] * in->length;
	u32 opcode = kt_next_byte(d), map = 0;
	if (opcode == 0x0f) {
		opcode = kt_next_byte(d);
		map = opcode == 0x38 ? 2 : opcode == 0x3a ? 3 : 1;
		in->length += map > 1;
	} else if (opcode == 0xc5 || opcode == 0xc4 || opcode == 0x62) { // VEX and EVEX
		map = opcode == 0xc5 ? 1 : code[1] & 7;
		in->length = opcode == 0xc5 ? 2 : opcode == 0xc4 ? 3 : 4;
		opcode = kt_next_byte(d);
	}
	in->opcode = map ? opcode | 0x100 : opcode;
	in->form = map == 3 ? 'B' : map > 1 ? 'm' : kt_opcode_forms[in->opcode & 511];
}

// kt_decode_modrm leaves the length at the start of the immediate.
KT_INLINE void kt_decode_modrm(struct kt_decoder *d)
{
	volatile struct kt_instruction *in = &d->instruction;
	u8 form = in->form;
	in->modrm = 0;
	if (form != 'm' && form != 'B' && form != 'Z' && form != 't')
		return;
	u8 modrm = in->modrm = kt_next_byte(d), mod = modrm >> 6, base = modrm & 7;
	if (mod != 3 && base == 4)
		base = kt_next_byte(d) & 7;
	in->length += mod == 1 ? 1 : mod == 2 || (mod == 0 && base == 5) ? 4 : 0;
	if (form == 't' && !(modrm & 0x30))
		in->form = in->opcode & 1 ? 'Z' : 'B';
}

// kt_decode_immediate returns the immediate, and moves on to the next instruction.
KT_INLINE s32 kt_decode_immediate(struct kt_decoder *d)
{
	volatile struct kt_instruction *in = &d->instruction;
	const u8 *at = d->search.code + (in->length & 15);
	u8 form = in->form, size = 0;
	s32 value = at[0] | at[1] << 8 | at[2] << 16 | (u32)at[3] << 24;
	if (form == 'b' || form == 'B' || form == 'j' || form == 'g')
		size = 1, value = (s8)value;
	else if (form == 'J' || form == 'G' || form == 'c')
		size = 4;
	else if (form == 'z' || form == 'Z' || form == 'v')
		size = in->rex & 8 ? (form == 'v' ? 8 : 4) : d->search.short_operand ? 2 : 4;
	d->search.pc += in->length + size;
	d->search.short_operand = form == 'p' && (d->search.short_operand || in->opcode == 0x66);
	return value;
}

KT_INLINE long kt_exit_is(struct kt_exit_search *s, u8 outcome)
{
	s->outcome = outcome;
	return 1;
}

KT_INLINE long kt_try_other_path(struct kt_exit_search *s)
{
	if (!s->other_pc)
		return kt_exit_is(s, KT_EXIT_UNKNOWN);
	s->pc = s->other_pc;
	s->depth = s->other_depth;
	s->other_pc = 0;
	return 0;
}

// kt_pass_branch passes a branch the first time and takes it the next, which leads out of every loop that has a way out.
KT_INLINE void kt_pass_branch(struct kt_exit_search *s, s32 distance)
{
	u32 hash = (u32)(s->pc & 0xfff) * 0x9e3779b1 >> 25; // the same wherever the file is loaded
	u64 *turns = &s->turns[hash >> 6];
	s64 taken = -(*turns >> (hash & 63) & 1);
	*turns ^= 1ULL << (hash & 63);
	s->other_pc = s->pc + (distance & ~taken);
	s->other_depth = s->depth;
	s->pc += distance & taken;
}

// The stack is aligned to 16 bytes at each call. If it would not be, the search
// has run past a call that never returns, into another function.
KT_INLINE bool kt_is_aligned(const struct kt_exit_search *s, s32 remainder)
{
	return !s->called || ((s->depth - s->call_depth) & 15) == remainder;
}

// kt_emulate_operands tracks an instruction that names the stack pointer.
KT_INLINE long kt_emulate_operands(struct kt_decoder *d, s32 value)
{
	struct kt_exit_search *s = &d->search;
	u32 opcode = d->instruction.opcode, modrm = d->instruction.modrm, rex = d->instruction.rex;
	bool rm_is_sp = (modrm & 0xc7) == 0xc4 && !(rex & 1), reg_is_sp = (modrm & 0x38) == 0x20 && !(rex & 4);
	if ((opcode | 2) == 0x83 && rm_is_sp && (modrm == 0xc4 || modrm == 0xec)) {
		s->depth += modrm == 0xc4 ? value : -value;
	} else if (opcode == 0x89 && rex == 0x48 && modrm == 0xe5) { // mov %rsp, %rbp
		bpf_probe_read_user(s->code, 1, s->pc - 4);
		if (s->pushed_bp || s->code[0] == 0x55) {
			s->depth += 8;
			return kt_exit_is(s, kt_is_aligned(s, 8) ? KT_EXIT_FOUND : KT_EXIT_UNKNOWN);
		}
	} else if (rex & 8 && opcode < 0x100 && (opcode | 2) != 0x3b) {
		if (rm_is_sp ? opcode != 0x8b : reg_is_sp && (opcode == 0x8b || opcode == 0x8d))
			return kt_exit_is(s, KT_EXIT_UNKNOWN);
	}
	return 0;
}

// kt_emulate does to the search what the instruction would do to the thread.
KT_INLINE long kt_emulate(struct kt_decoder *d, s32 value)
{
	struct kt_exit_search *s = &d->search;
	u32 opcode = d->instruction.opcode, form = d->instruction.form;
	if (opcode == 0xff) {
		u32 modrm = d->instruction.modrm, operation = modrm >> 3 & 7;
		// A jump through the GOT is a tail call. Any other may be a switch.
		form = modrm == 0x25 ? 'r' : operation == 2 ? 'c' : operation == 6 ? 'u' : operation > 1 ? 'x' : '.';
	} else if ((opcode | 2) == 0x6a) {
		form = 'u';
	}
	switch (form) {
	case 'u':
		s->depth -= 8;
		s->pushed_bp |= opcode == 0x55 && !(d->instruction.rex & 1);
		return 0;
	case 'o':
		if (opcode == 0x5d && !(d->instruction.rex & 1) && !s->pushed_bp)
			s->saved_bp = s->depth;
		s->depth += 8;
		return 0;
	case 'c':
		if (!kt_is_aligned(s, 0))
			return kt_try_other_path(s);
		s->called = 1;
		s->call_depth = s->depth;
		return 0;
	case 'j':
	case 'J':
		kt_pass_branch(s, value);
		return 0;
	case 'g':
	case 'G':
		s->pc += value;
		return 0;
	case 'r':
		return kt_is_aligned(s, 8) ? kt_exit_is(s, KT_EXIT_FOUND) : kt_try_other_path(s);
	case 'f':
		return kt_exit_is(s, KT_EXIT_UNKNOWN);
	case 'x':
		// _exit ends in hlt, in case its system call should return.
		return opcode == 0xf4 ? kt_exit_is(s, KT_EXIT_ENDLESS) : kt_try_other_path(s);
	}
	return kt_emulate_operands(d, value);
}

static long kt_exit_step(u64 step, struct kt_decoder **state)
{
	struct kt_decoder *d = *state;
	struct kt_exit_search *s = &d->search;
	// The next page may be absent although this instruction is whole.
	if (bpf_probe_read_user(s->code, 16, s->pc) && bpf_probe_read_user(s->code, -s->pc & 15, s->pc) | !(-s->pc & 15))
		return kt_try_other_path(s);
	if (s->on_probe && s->code[0] == 0xcc) // the breakpoint stands for a USDT site's nop
		s->code[0] = 0x90;
	s->on_probe = 0;
	kt_decode_opcode(d);
	kt_decode_modrm(d);
	return kt_emulate(d, kt_decode_immediate(d));
}

// kt_ends_in_call reports whether the 8 bytes before an address end in a call instruction.
KT_INLINE bool kt_ends_in_call(u64 before)
{
#define KT_INDIRECT_CALL(length) ((before >> (64 - 8 * (length)) & 0x38ff) == 0x10ff)
	return (u8)(before >> 24) == 0xe8 || KT_INDIRECT_CALL(2) || KT_INDIRECT_CALL(3) || KT_INDIRECT_CALL(4) ||
	       KT_INDIRECT_CALL(6) || KT_INDIRECT_CALL(7);
}
