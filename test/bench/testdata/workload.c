// The process that the benchmark traces.
//
//	workload MODE CALLS KINDS SECONDS RESULT
//
// It makes CALLS system calls that fail at once, of KINDS different kinds, and
// stops early after SECONDS of CPU time. Then it writes to the file RESULT how many
// calls it made, and the CPU time of one in ns: the mean, and the mean of the fastest batch.
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, used))
#define TEN(f, n) f(n##0) f(n##1) f(n##2) f(n##3) f(n##4) f(n##5) f(n##6) f(n##7) f(n##8) f(n##9)

enum { BATCH = 2000 };

static const char text[] = "no/such/folder/settings.conf";

KEEP static void call_write(long kind) { syscall(SYS_pwrite64, -1L, text, sizeof text, kind); }

KEEP static void call_open(long kind) { syscall(SYS_openat, -1L, text, O_RDONLY | O_CLOEXEC, 0L); }

// Each decimal digit of the kind picks the next function, so each kind has its own stack.
KEEP static void call_nested(long kind);
#define STEP(n) KEEP static void step##n(long rest) { rest ? call_nested(rest) : call_write(0); }
#define STEP_NAME(n) step##n,
TEN(STEP, _)
static void (*const steps[])(long) = {TEN(STEP_NAME, _)};
KEEP static void call_nested(long kind) { steps[kind % 10](kind / 10); }

// A stack of 20 frames, with the C library's.
KEEP static void call_deep(long kind) { call_nested(9876543); }

// site_000 to site_999 are places for uprobes.
#define SITE(n) KEEP void site##n(void) { call_write(__COUNTER__); }
#define SITES_10(n) SITE(n##0) SITE(n##1) SITE(n##2) SITE(n##3) SITE(n##4) SITE(n##5) SITE(n##6) SITE(n##7) SITE(n##8) SITE(n##9)
#define SITES_100(n) SITES_10(n##0) SITES_10(n##1) SITES_10(n##2) SITES_10(n##3) SITES_10(n##4) \
	SITES_10(n##5) SITES_10(n##6) SITES_10(n##7) SITES_10(n##8) SITES_10(n##9)
TEN(SITES_100, _)

static double cpu_time(void)
{
	struct timespec t;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return t.tv_sec * 1e9 + t.tv_nsec;
}

// The last CPU takes the fewest interrupts, and staying there keeps the caches warm.
static int pin(void)
{
	cpu_set_t cpus;
	if (sched_getaffinity(0, sizeof cpus, &cpus))
		return -1;
	for (int cpu = 0; CPU_COUNT(&cpus) > 1; cpu++)
		CPU_CLR(cpu, &cpus);
	return sched_setaffinity(0, sizeof cpus, &cpus);
}

int main(int argc, char **argv)
{
	if (argc != 6 || pin())
		return 2;
	int nested = strcmp(argv[1], "nested") == 0;
	void (*call)(long) = nested ? call_nested : strcmp(argv[1], "open") == 0 ? call_open : strcmp(argv[1], "deep") == 0 ? call_deep : call_write;
	long calls = atol(argv[2]), kinds = atol(argv[3]), made = 0;
	double most = atof(argv[4]) * 1e9, total = 0, fastest = 1e18;

	site_000();
	while (made < calls && total < most) {
		long batch = calls - made < BATCH ? calls - made : BATCH;
		double start = cpu_time();
		for (long i = 0; i < batch; i++)
			call(made++ % kinds);
		double spent = cpu_time() - start;
		total += spent;
		if (spent / batch < fastest)
			fastest = spent / batch;
	}

	FILE *result = fopen(argv[5], "w");
	if (!result || fprintf(result, "%ld %f %f\n", made, made ? total / made : 0, fastest) < 0 || fclose(result))
		return 1;
	if (nested) {
		// bpftrace names the frames only of a process that is alive. The script exits on this call.
		syscall(SYS_getppid);
		sleep(60);
	}
	return 0;
}
