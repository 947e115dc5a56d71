// leaky keeps memory from each of the C library's functions, on several threads, and frees much more.
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define FUNCTION __attribute__((noipa)) void
void *volatile kept, *volatile passed[4];

FUNCTION by_malloc(int i) { kept = malloc(100 + i); }
FUNCTION by_calloc(int i) { kept = calloc(i, 7); }
FUNCTION by_realloc(int i) { kept = realloc(kept = realloc(kept = NULL, 10), 20 * i + 1); }
FUNCTION by_memalign(int i) { kept = memalign(256, i + 1); }
FUNCTION by_aligned_alloc(int i) { kept = aligned_alloc(64, 64 * (i % 3 + 1)); }
FUNCTION by_strdup(int i) { kept = strdup("eleven long"); }
FUNCTION by_large(void) { kept = malloc(3000000); }

FUNCTION by_posix_memalign(int i)
{
	void *block;
	if (posix_memalign(&block, 128, 3 * i + 1) == 0)
		kept = block;
}

// Its blocks are freed by whichever thread comes next.
FUNCTION scratch(int i)
{
	void *volatile block = malloc(5000);
	if (realloc(block, -(size_t)i - 5000000))
		abort();
	block = realloc(block, 200000 + i);
	free(__atomic_exchange_n(&passed[i % 4], block, __ATOMIC_SEQ_CST));
}

static void *work(void *unused)
{
	for (int i = 0; i < 200; i++)
		scratch(i), by_malloc(i), by_calloc(i), by_memalign(i), by_aligned_alloc(i), by_posix_memalign(i), by_strdup(i);
	return NULL;
}

int main(void)
{
	pthread_t threads[3];
	for (int i = 0; i < 200; i++)
		by_realloc(i);
	for (int i = 0; i < 3; i++)
		pthread_create(&threads[i], NULL, work, NULL);
	for (int i = 0; i < 3; i++)
		pthread_join(threads[i], NULL);
	for (int i = 0; i < 4; i++)
		free(passed[i]);
	by_large();
}
