#include "args.h"
// Whether a probe fires in a task or in an interrupt; see runtime/internal/kernel/attach/context.go.

enum { KT_IN_TASK, KT_IN_SOFTIRQ, KT_IN_HARDIRQ, KT_IN_NMI };

// The first relocation is a byte each for the source, the first bit of the hard interrupts' count
// and how many of those are the probe's own, and in its upper half the distance to the count.
enum { KT_RELOC_PREEMPT_COUNT = 57, KT_RELOC_TO_GROUP, KT_RELOC_TO_QUEUE };
enum { KT_COUNT_BY_QUEUE = 2 };

// kt_read_irq_context is global so that its branches do not multiply the verifier's paths.
KT_GLOBAL u32 kt_read_irq_context(void)
{
	const u32 serving_softirq = 0x100;
	u64 how = KT_RELOC(KT_RELOC_PREEMPT_COUNT);
	void *holder = kt_get_current_task_btf();
	if ((u8)how == KT_COUNT_BY_QUEUE) {
		void *group = (void *)KT_FIELD(holder, KT_RELOC_TO_GROUP);
		holder = (void *)KT_FIELD(group, KT_RELOC_TO_QUEUE);
	}
	u32 count = kt_kread(kt_address_of(holder) + ((s64)how >> 32));
	u32 interrupts = count >> (how >> 8 & 31), own = how >> 16 & 1;
	if (interrupts & 0x70 && !own)
		return KT_IN_NMI;
	if ((interrupts & 0xf) > own)
		return KT_IN_HARDIRQ;
	return count & serving_softirq ? KT_IN_SOFTIRQ : KT_IN_TASK;
}

KT_INLINE u32 kt_irq_context(void)
{
	return KT_RELOC(KT_RELOC_PREEMPT_COUNT) ? kt_read_irq_context() : KT_IN_TASK;
}
