#include "args_area.h"
#include "counters.h"

// A function's values can be anywhere: in any register, on the stack, in pieces, or
// only to be worked out. For each site the runtime has operations that copy them to an
// area, and this stack machine runs them; see internal/binary/location.

enum {
	KT_LOC_END, KT_LOC_REGISTER, KT_LOC_CONSTANT, KT_LOC_LOAD, KT_LOC_STORE, KT_LOC_DUP, KT_LOC_SWAP, KT_LOC_DROP,
	KT_LOC_ADD, KT_LOC_SUBTRACT, KT_LOC_MULTIPLY, KT_LOC_AND, KT_LOC_OR, KT_LOC_XOR,
	KT_LOC_SHIFT_LEFT, KT_LOC_SHIFT_RIGHT, KT_LOC_SHIFT_SIGNED,
};

// The value of a load says whose memory it reads.
enum { KT_LOC_IN_KERNEL = 1 };

struct kt_location_op {
	u32 op, size;
	u64 value;
};
// The table starts with two entries for each site, whose values say where its operations are.
KT_MAP(kt_location_ops, KT_ARRAY, u32, struct kt_location_op, 1, KT_READ_ONLY);
enum { KT_ARGUMENT_LOCATIONS, KT_VALUE_LOCATIONS };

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
	case KT_LOC_ADD: return left + right;
	case KT_LOC_SUBTRACT: return left - right;
	case KT_LOC_MULTIPLY: return left * right;
	case KT_LOC_AND: return left & right;
	case KT_LOC_OR: return left | right;
	case KT_LOC_XOR: return left ^ right;
	case KT_LOC_SHIFT_LEFT: return left << (right & 63);
	case KT_LOC_SHIFT_RIGHT: return left >> (right & 63);
	default: return (s64)left >> (right & 63);
	}
}

static long kt_run_step(u32 index, struct kt_machine *m)
{
	index += m->first;
	const struct kt_location_op *step = bpf_map_lookup_elem(&kt_location_ops, &index);
	if (!step || step->op == KT_LOC_END)
		return 1;
	u32 op = step->op;
	u64 top = m->top;
	if (op == KT_LOC_LOAD) {
		m->top = 0;
		u64 size = kt_at_most(step->size, 8);
		if (step->value == KT_LOC_IN_KERNEL ? bpf_probe_read_kernel(&m->top, size, top) : bpf_probe_read_user(&m->top, size, top))
			kt_count(m->faults);
	} else if (op == KT_LOC_SWAP) {
		m->top = m->second;
		m->second = top;
	} else if (op <= KT_LOC_CONSTANT || op == KT_LOC_DUP) {
		m->fourth = m->third;
		m->third = m->second;
		m->second = top;
		if (op != KT_LOC_DUP)
			m->top = op == KT_LOC_REGISTER ? kt_kread(m->registers + step->value) : step->value;
	} else {
		if (op == KT_LOC_STORE)
			bpf_probe_read_kernel(m->area + kt_at_most(step->value, m->room - 8), kt_at_most(step->size, 8), (u64)&m->top);
		m->top = op < KT_LOC_ADD ? m->second : kt_operate(op, m->second, top);
		m->second = m->third;
		m->third = m->fourth;
	}
	return 0;
}

// kt_locate fills an area, which is in a map's memory.
KT_INLINE void kt_locate(void *ctx, u32 steps, void *area, u64 room, u32 faults)
{
	u32 index = 2 * kt_site(ctx) + steps;
	const struct kt_location_op *start = bpf_map_lookup_elem(&kt_location_ops, &index);
	if (!start || !start->value)
		return;
	u64 unknown = kt_unknown_zero;
	struct kt_machine machine = {area, room, kt_address_of(ctx), start->value, faults, unknown, unknown, unknown, unknown};
	bpf_loop(1 << 16, kt_run_step, &machine, 0);
}

// kt_locate_args fills the area if some argument is not in its usual place. KT_LOCATED then gives it to those who read them.
KT_INLINE void kt_locate_args(void *ctx, struct kt_area *area, u32 faults)
{
	if (!(KT_USER_FLAGS & KT_HAS_ARGUMENT_LOCATIONS))
		return;
	kt_gather_args(ctx, 0, area);
	kt_locate(ctx, KT_ARGUMENT_LOCATIONS, area, sizeof(*area), faults);
}
#define KT_LOCATED(area) (KT_USER_FLAGS & KT_HAS_ARGUMENT_LOCATIONS ? (area) : 0)

KT_INLINE void kt_locate_values(void *ctx, struct kt_values *values, u32 faults)
{
	if (KT_USER_FLAGS & KT_HAS_VALUE_LOCATIONS)
		kt_locate(ctx, KT_VALUE_LOCATIONS, values, sizeof(*values), faults);
}

KT_INLINE u64 kt_value(const struct kt_values *values, u64 offset)
{
	return values->words[offset / 8 % 128];
}

// kt_whole_result gives a result that is one word, and the address of any other.
KT_INLINE u64 kt_whole_result(void *ctx, const struct kt_values *values)
{
	return KT_USER_FLAGS & KT_HAS_VALUE_LOCATIONS ? kt_address_of(values) : KT_ARG(ctx, 0, KT_RELOC_RESULT);
}
