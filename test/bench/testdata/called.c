// The process whose functions the benchmark probes. It is C, and C++ too.
//
//	called MODE CALLS RESULT
//
// It calls the function MODE, and writes RESULT as workload.c does.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sdt.h>
#include <time.h>

#define KEEP __attribute__((noinline, used))

enum { BATCH = 2000 };

static volatile long total;

KEEP static long add(long n) { return total += n; }

// It starts by saving a register.
KEEP long small(long n) { return add(n) + n; }

// It starts by making room on the stack.
KEEP long roomy(long n)
{
	volatile long room[8];
	long slot = add(n) & 7;
	room[slot] = slot;
	return room[slot];
}

static long marked(long n)
{
	STAP_PROBE1(bench, marked, n);
	return n;
}

static long allocate(long n)
{
	void *volatile block = malloc(64);
	free(block);
	return n;
}

#ifdef __cplusplus
struct Guard {
	~Guard() { add(1); }
};

struct Ledger {
	long (*volatile check)(long) = add;
	long post(long n);
};

// It has a destructor to run if check throws.
KEEP long Ledger::post(long n)
{
	Guard guard;
	return check(n);
}

static long method(long n) { return Ledger().post(n); }
#else
static long (*const method)(long) = NULL;
#endif

static double cpu_time(void)
{
	struct timespec t;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return t.tv_sec * 1e9 + t.tv_nsec;
}

int main(int argc, char **argv)
{
	if (argc != 4)
		return 2;
	const char *mode = argv[1];
	long (*volatile call)(long) = !strcmp(mode, "small") ? small : !strcmp(mode, "roomy") ? roomy : !strcmp(mode, "marked") ? marked : !strcmp(mode, "malloc") ? allocate : method;
	long calls = atol(argv[2]), made = 0;
	double all = 0, fastest = 1e18;
	while (made < calls) {
		double start = cpu_time();
		for (long i = 0; i < BATCH; i++)
			call(made++);
		double spent = cpu_time() - start;
		all += spent;
		if (spent / BATCH < fastest)
			fastest = spent / BATCH;
	}
	FILE *result = fopen(argv[3], "w");
	return !result || fprintf(result, "%ld %f %f\n", made, all / made, fastest) < 0 || fclose(result);
}
