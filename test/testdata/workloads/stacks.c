// stacks SCENE reaches checkpoint() by one of several ways, and exits at once.
// Build it with -O1 -fno-omit-frame-pointer -fno-optimize-sibling-calls.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define SEPARATE __attribute__((noipa))

int a_variable[4];

SEPARATE void checkpoint(void) { syscall(SYS_getppid); }
SEPARATE void middle(void) { checkpoint(); }
SEPARATE void plain(void) { middle(); }

static inline __attribute__((always_inline)) void folded(void) { checkpoint(); }
SEPARATE void inlining(void) { folded(); }

SEPARATE void handler(int signal) { checkpoint(); }
SEPARATE void signalled(void)
{
	signal(SIGUSR1, handler);
	kill(getpid(), SIGUSR1);
}

SEPARATE void *worker(void *unused) { return checkpoint(), unused; }
SEPARATE void threaded(void)
{
	pthread_t thread;
	pthread_create(&thread, 0, worker, 0);
	pthread_join(thread, 0);
}

SEPARATE void forked(void)
{
	if (!fork())
		checkpoint(), _exit(0);
	wait(0);
}

SEPARATE void smashed(void)
{
	((void *volatile *)__builtin_frame_address(0))[1] = a_variable;
	checkpoint();
	_exit(0);
}

SEPARATE void quitting(void) { _exit(0); }

// The C library uses the frame pointer for other things.
SEPARATE int compare(const void *a, const void *b) { return checkpoint(), 0; }
SEPARATE void sorting(void) { qsort(a_variable, 2, sizeof(int), compare); }

SEPARATE void recurse(int depth) { depth ? recurse(depth - 1) : checkpoint(); }
SEPARATE void deep(void) { recurse(200); }

// second.so takes the address that first.so has left.
SEPARATE void plugins(void)
{
	for (const char **name = (const char *[]){"./frameless.so", "./first.so", "./second.so", 0}; *name; name++) {
		void *library = dlopen(*name, RTLD_NOW);
		((void (*)(void (*)(void)))dlsym(library, "enter"))(checkpoint);
		dlclose(library);
	}
}

SEPARATE void jitted(void)
{
#ifdef __aarch64__
	const unsigned code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0}; // the same as below
#else
	const char code[] = "\x55\x48\x89\xe5\xff\xd7\x5d\xc3"; // push %rbp; mov %rsp,%rbp; call *%rdi; pop %rbp; ret
#endif
	void *memory = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char path[64];
	sprintf(path, "/tmp/perf-%d.map", getpid());
	FILE *map = fopen(path, "w"), *list = fopen("perf-maps", "a");
	fprintf(map, "%lx %zx JS:made at run time\n", (long)memory, sizeof code), fclose(map);
	fprintf(list, "%s\n", path), fclose(list);
	__builtin___clear_cache(memcpy(memory, code, sizeof code), (char *)memory + sizeof code);
	((void (*)(void (*)(void)))memory)(checkpoint);
}

int main(int argc, char **argv)
{
#define SCENE(name)                     \
	if (!strcmp(argv[1], #name)) \
	name()
	SCENE(plain);
	SCENE(inlining);
	SCENE(signalled);
	SCENE(threaded);
	SCENE(forked);
	SCENE(smashed);
	SCENE(sorting);
	SCENE(quitting);
	SCENE(deep);
	SCENE(plugins);
	SCENE(jitted);
	return 0;
}
