// numbered [-hop|-both] N calls getpgid(5000000 + i) for each i below N. With -hop it
// changes CPU before each call, and with -both two threads on two CPUs make N calls each.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static cpu_set_t allowed;
static pthread_barrier_t together;
static int calls, hop;

// Moves to the first or the second of the CPUs that the process may use.
static void move_to(int which)
{
	int cpu = -1;
	for (int skip = which % CPU_COUNT(&allowed); skip >= 0; skip -= CPU_ISSET(cpu, &allowed) != 0)
		cpu++;
	cpu_set_t only;
	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	if (sched_setaffinity(0, sizeof(only), &only))
		abort();
}

static void call(void)
{
	for (int i = 0; i < calls; i++) {
		if (hop)
			move_to(i % 2);
		syscall(SYS_getpgid, 5000000 + i);
	}
}

static void *call_on(void *which)
{
	move_to(which != NULL);
	pthread_barrier_wait(&together);
	call();
	return NULL;
}

int main(int argc, char **argv)
{
	if (argc < 2 || sched_getaffinity(0, sizeof(allowed), &allowed))
		return 2;
	calls = atoi(argv[argc - 1]);
	hop = !strcmp(argv[1], "-hop");
	if (strcmp(argv[1], "-both")) {
		call();
		return 0;
	}
	pthread_t other;
	pthread_barrier_init(&together, NULL, 2);
	if (pthread_create(&other, NULL, call_on, &other))
		return 1;
	call_on(NULL);
	return pthread_join(other, NULL);
}
