// The tests count this file's lines.
volatile int sink;
void _stext(void) {}
static inline __attribute__((always_inline)) void folded(void)
{
	asm volatile(".globl in_folded\n.type in_folded, @object\nin_folded: nop");
}

static __attribute__((noipa)) void hidden(void)
{
	folded();
}

void exported(void)
{
	hidden();
	sink++;
}

void __exported_alias(void) __attribute__((alias("exported")));
