// churn allocates a million blocks a second and frees nearly all, which hides a leak of 4,000 bytes in each 10,000.
// Its blocks all hold the same, and some live for long, so that neither content nor age gives the leak away.
//
//   churn [ROUNDS]   A round is 10,000 blocks. Without a count it goes on for ever.
//
// It makes the file "ready" once it is warm, and waits for the file "go" if it has a count. At the end it prints its time in nanoseconds.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { ROUND = 10000, RECENT = 1000, CACHED = 100000 };
void *recent[RECENT], *cached[CACHED], *volatile kept;
volatile unsigned long state = 1;
long work = 1;

static long now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000000L + t.tv_nsec;
}

__attribute__((noinline)) void compute(long steps)
{
	while (steps--)
		state = state * 6364136223846793005UL + 1442695040888963407UL;
}

__attribute__((noinline)) void *parse_header(void) { return kept = memset(malloc(4000), 1, 4000); }

__attribute__((noinline)) void handle(unsigned long i)
{
	free(recent[i % RECENT]);
	recent[i % RECENT] = memset(malloc(64 + i % 7 * 32), 2, 64);
}

__attribute__((noinline)) void remember(unsigned long i)
{
	free(cached[i % CACHED]);
	cached[i % CACHED] = memset(malloc(48), 3, 48);
}

__attribute__((noinline)) void round_of(unsigned long round)
{
	for (unsigned long i = round * ROUND; i < (round + 1) * ROUND; i++) {
		i % 4 ? handle(i) : remember(i / 4);
		compute(work);
	}
	parse_header();
}

int main(int argc, char **argv)
{
	// A microsecond of work goes with each block, by the best of some trials.
	for (int trial = 0; trial < 50; trial++) {
		long start = now();
		compute(100000);
		long steps = 100000 * 1000L / (now() - start);
		work = steps > work ? steps : work;
	}
	unsigned long round = 0;
	while (round < 50)
		round_of(round++);
	close(creat("ready", 0600));
	while (argc > 1 && access("go", F_OK))
		usleep(1000);
	long start = now();
	for (long left = argc > 1 ? atol(argv[1]) : -1; left; left--)
		round_of(round++);
	printf("%ld\n", now() - start);
}
