// A program with every kind of call that an LBR finds hard. It is built with -O2 -fomit-frame-pointer.
// Each scene ends in checkpoint(), where the tests expect a certain stack.
#include <setjmp.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SEPARATE __attribute__((noinline))

static volatile int sink;
static jmp_buf escape;

SEPARATE void checkpoint(void) { sink += syscall(SYS_getppid); } // through the PLT

SEPARATE void plain(void) { checkpoint(), sink++; }

SEPARATE void tail_callee(void) { checkpoint(), sink++; }
SEPARATE void tail_caller(void) { sink++, tail_callee(); }

SEPARATE void recurse(int depth)
{
	if (depth)
		recurse(depth - 1);
	else
		checkpoint();
	sink++;
}

// Taking the frame's address makes the compiler keep one.
SEPARATE void recurse_framed(int depth)
{
	if (depth)
		recurse_framed(depth - 1);
	else
		checkpoint();
	sink += (long)__builtin_frame_address(0);
}

SEPARATE void thrower(void) { _longjmp(escape, 1); }
SEPARATE void doomed(void) { thrower(), sink++; }
SEPARATE void catcher(void)
{
	if (!_setjmp(escape))
		doomed();
	checkpoint(), sink++;
}

SEPARATE int compare(const void *a, const void *b) { return checkpoint(), sink++, 0; }
SEPARATE void sorter(void)
{
	int numbers[2] = {sink, sink};
	qsort(numbers, 2, sizeof(int), compare), sink++;
}

int main(void)
{
	plain();
	tail_caller();
	sorter();
	recurse_framed(40);
	recurse(40);
	catcher();
	_exit(0);
}
