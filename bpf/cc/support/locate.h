#include "args_area.h"
#include "counters.h"

// A program's values can be anywhere: in any register, on the stack, in pieces, or
// only to be worked out. For each site the runtime has steps that copy them to an
// area, and this stack machine runs them; see internal/binary/location.

enum {
	KT_STEP_END, KT_STEP_REGISTER, KT_STEP_CONSTANT, KT_STEP_LOAD, KT_STEP_STORE, KT_STEP_DUP, KT_STEP_SWAP, KT_STEP_DROP,
	KT_STEP_ADD, KT_STEP_SUBTRACT, KT_STEP_MULTIPLY, KT_STEP_AND, KT_STEP_OR, KT_STEP_XOR,
	KT_STEP_SHIFT_LEFT, KT_STEP_SHIFT_RIGHT, KT_STEP_SHIFT_SIGNED,
};

struct kt_step {
	u32 op, size;
	u64 value;
};
// The table starts with two entries for each site, whose values say where its steps are.
KT_MAP(kt_steps, KT_ARRAY, u32, struct kt_step, 1, KT_READ_ONLY);
enum { KT_ARGUMENT_STEPS, KT_VALUE_STEPS };

// A site's local variables, or its results.
struct kt_values {
	u64 words[128];
};

struct kt_machine {
	u8 *area;
	u64 room, registers, first, faults;
	u64 top, second, third, fourth;
};

KT_GLOBAL u64 kt_operate(u32 op, u64 left, u64 right)
{
	switch (op) {
	case KT_STEP_ADD: return left + right;
	case KT_STEP_SUBTRACT: return left - right;
	case KT_STEP_MULTIPLY: return left * right;
	case KT_STEP_AND: return left & right;
	case KT_STEP_OR: return left | right;
	case KT_STEP_XOR: return left ^ right;
	case KT_STEP_SHIFT_LEFT: return left << (right & 63);
	case KT_STEP_SHIFT_RIGHT: return left >> (right & 63);
	default: return (s64)left >> (right & 63);
	}
}

static long kt_run_step(u32 index, struct kt_machine *m)
{
	index += m->first;
	const struct kt_step *step = bpf_map_lookup_elem(&kt_steps, &index);
	if (!step || step->op == KT_STEP_END)
		return 1;
	u32 op = step->op;
	u64 top = m->top;
	if (op == KT_STEP_LOAD) {
		m->top = 0;
		if (bpf_probe_read_user(&m->top, kt_at_most(step->size, 8), top))
			kt_count(m->faults);
	} else if (op == KT_STEP_SWAP) {
		m->top = m->second;
		m->second = top;
	} else if (op <= KT_STEP_CONSTANT || op == KT_STEP_DUP) {
		m->fourth = m->third;
		m->third = m->second;
		m->second = top;
		if (op != KT_STEP_DUP)
			m->top = op == KT_STEP_REGISTER ? kt_peek(m->registers + step->value) : step->value;
	} else {
		if (op == KT_STEP_STORE)
			bpf_probe_read_kernel(m->area + kt_at_most(step->value, m->room - 8), kt_at_most(step->size, 8), (u64)&m->top);
		m->top = op < KT_STEP_ADD ? m->second : kt_operate(op, m->second, top);
		m->second = m->third;
		m->third = m->fourth;
	}
	return 0;
}

// kt_locate fills an area, which is in a map's memory.
KT_INLINE void kt_locate(void *ctx, u32 steps, void *area, u64 room, u32 faults)
{
	u32 index = 2 * kt_site(ctx) + steps;
	const struct kt_step *start = bpf_map_lookup_elem(&kt_steps, &index);
	if (!start || !start->value)
		return;
	u64 unknown = kt_unknown_zero;
	struct kt_machine machine = {area, room, kt_address_of(ctx), start->value, faults, unknown, unknown, unknown, unknown};
	bpf_loop(1 << 16, kt_run_step, &machine, 0);
}

// kt_locate_args fills the area if some argument is not in its usual place. KT_LOCATED then gives it to those who read them.
KT_INLINE void kt_locate_args(void *ctx, struct kt_area *area, u32 faults)
{
	if (!(KT_USER_FLAGS & KT_HAS_ARGUMENT_STEPS))
		return;
	kt_gather_args(ctx, 0, area);
	kt_locate(ctx, KT_ARGUMENT_STEPS, area, sizeof(*area), faults);
}
#define KT_LOCATED(area) (KT_USER_FLAGS & KT_HAS_ARGUMENT_STEPS ? (area) : 0)

KT_INLINE void kt_locate_values(void *ctx, struct kt_values *values, u32 faults)
{
	if (KT_USER_FLAGS & KT_HAS_VALUE_STEPS)
		kt_locate(ctx, KT_VALUE_STEPS, values, sizeof(*values), faults);
}

KT_INLINE u64 kt_value(const struct kt_values *values, u64 offset)
{
	return values->words[offset / 8 % 128];
}

// kt_whole_result gives a result that is one word, and the address of any other.
KT_INLINE u64 kt_whole_result(void *ctx, const struct kt_values *values)
{
	return KT_USER_FLAGS & KT_HAS_VALUE_STEPS ? kt_address_of(values) : KT_ARG(ctx, 0, KT_HOLE_RESULT);
}
