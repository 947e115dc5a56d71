// The tests count this file's lines.
#include <stdio.h>
#include <sys/sdt.h>

int counter;

static inline __attribute__((always_inline)) void folded(int n)
{
	counter += n;
}

__attribute__((noinline)) void step(int n)
{
	folded(n);
	DTRACE_PROBE1(sample, stepped, n);
}

int main(int argc, char **argv)
{
	step(argc);
	return puts(argv[0]);
}
