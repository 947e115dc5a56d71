#include "args.h"
// Whether a probe fires in a task or in an interrupt; see runtime/internal/kernel/attach/context.go.

enum { KT_IN_TASK, KT_IN_SOFTIRQ, KT_IN_HARDIRQ, KT_IN_NMI };

// The first relocation is a byte each for the source, the first bit of the hard interrupts' count
// and flags for what the probe itself adds, and in its upper half the distance to the count.
enum { KT_RELOC_PREEMPT_COUNT = 57, KT_RELOC_TO_GROUP, KT_RELOC_TO_QUEUE };
enum { KT_COUNT_BY_QUEUE = 2, KT_OWN_INTERRUPT = 1 << 16, KT_MAY_TRAP = 1 << 17 };

// kt_read_irq_context is global so that its branches do not multiply the verifier's paths.
KT_GLOBAL u32 kt_read_irq_context(u32 trapped)
{
	const u32 serving_softirq = 0x100;
	u64 how = KT_RELOC(KT_RELOC_PREEMPT_COUNT);
	void *holder = kt_get_current_task_btf();
	if ((u8)how == KT_COUNT_BY_QUEUE) {
		void *group = (void *)KT_FIELD(holder, KT_RELOC_TO_GROUP);
		holder = (void *)KT_FIELD(group, KT_RELOC_TO_QUEUE);
	}
	u32 count = kt_kread(kt_address_of(holder) + ((s64)how >> 32));
	u32 interrupts = count >> (how >> 8 & 31), own = !!(how & KT_OWN_INTERRUPT);
	if (how & KT_MAY_TRAP && trapped && interrupts & 0x70)
		interrupts -= 0x11;
	if (interrupts & 0x70 && !own)
		return KT_IN_NMI;
	if ((interrupts & 0xf) > own)
		return KT_IN_HARDIRQ;
	return count & serving_softirq ? KT_IN_SOFTIRQ : KT_IN_TASK;
}

// x86 counts a kprobe's breakpoint as an NMI, until the kernel has turned it into a jump. Only
// the breakpoint leaves a gap on the stack above the saved registers.
KT_INLINE bool kt_has_trapped(void *ctx)
{
	const u64 registers = 21 * 8, gap = 6 * 8;
	return KT_RELOC(KT_RELOC_PREEMPT_COUNT) & KT_MAY_TRAP && KT_FIELD(ctx, KT_RELOC_SP) - kt_address_of(ctx) >= registers + gap;
}

#define kt_irq_context() (KT_RELOC(KT_RELOC_PREEMPT_COUNT) ? kt_read_irq_context(kt_has_trapped(ctx)) : KT_IN_TASK)
