// unwind SCENE... takes stacks in places that are hard to unwind. For each it prints what
// libgcc's unwinder finds, as ktrace prints ustack(raw), and then calls getppid for a probe to do the same.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <unwind.h>

#define SEPARATE __attribute__((noipa))

static volatile long sink;
static char text[4096], *end;
extern const char after_getppid[] __attribute__((visibility("hidden")));

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *frame, void *unused)
{
	unsigned long address = end == text ? (unsigned long)after_getppid : _Unwind_GetIP(frame);
	if (address)
		end += sprintf(end, "\n%lx", address);
	return _URC_NO_REASON;
}

SEPARATE static void witness(void)
{
	end = text;
	_Unwind_Backtrace(add_frame, 0);
	sink = write(1, text, stpcpy(end, "\n.\n") - text);
#ifdef __x86_64__
	long number = SYS_getppid;
	asm volatile("syscall\nafter_getppid:" : "+a"(number) : : "rcx", "r11", "memory");
#else
	asm volatile("mov x8, %0\nsvc 0\nafter_getppid:" : : "i"(SYS_getppid) : "x0", "x8", "memory");
#endif
}

static void on_signal(int number) { witness(), sink++; }

// On x86-64 the trap flag has a stack taken after every instruction. It must be off in witness.
#ifdef __x86_64__
void step(int on);
asm(".pushsection .text\nstep: .cfi_startproc\npushf\n.cfi_adjust_cfa_offset 8\nandb $0xfe, 1(%rsp)\norb %dil, 1(%rsp)\n"
    "popf\n.cfi_adjust_cfa_offset -8\nret\n.cfi_endproc\n.popsection");
#else
static void step(int on) {}
#endif

SEPARATE static void plain(void) { witness(), sink++; }

// Nothing else calls these, so their first call goes through the PLT and the dynamic linker. The last two are in the vDSO.
SEPARATE static void lazy(void)
{
	struct timespec resolution;
	step(1);
	sink = getpgrp() + time(0) + clock_getres(CLOCK_MONOTONIC, &resolution);
	step(0);
}

SEPARATE static void use(void *memory) { sink++; }
SEPARATE static void realign(int size, void (*call)(void), long c, long d, long e, long f, long on_stack)
{
	_Alignas(256) char aligned[256];
	char sized[size];
	use(aligned), use(sized), call(), sink += on_stack;
}
SEPARATE static void nothing(void) {}
SEPARATE static void realigned(void) { realign(24, witness, 0, 0, 0, 0, 0), step(1), realign(24, nothing, 0, 0, 0, 0, 0), step(0); }

// vfork keeps its return address in a register.
SEPARATE static void vforked(void)
{
	step(1);
	if (!vfork())
		step(0), witness(), _exit(0);
	step(0), wait(0);
}

SEPARATE static void raise_another(int number) { raise(SIGUSR2), sink++; }
SEPARATE static void signalled(void)
{
	sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, 0);
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = raise_another}, 0);
	sigaction(SIGUSR2, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, 0);
	raise(SIGUSR1), sink++;
}

SEPARATE static void *worker(void *unused) { return witness(), sink++, unused; }
SEPARATE static void threaded(void)
{
	pthread_t thread;
	pthread_create(&thread, 0, worker, 0), pthread_join(thread, 0);
}

static volatile int storming;
static void *storm(void *unused)
{
	enum { areas = 300, size = 4096 };
	static void *area[areas];
	for (int i = 0; storming; i = (i + 1) % areas) {
		if (area[i])
			munmap(area[i], size);
		area[i] = rand() % 3 ? mmap(0, size, rand() % 4, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : 0;
	}
	return 0;
}
SEPARATE static void mapping(void)
{
	pthread_t thread;
	storming = 1;
	pthread_create(&thread, 0, storm, 0);
	for (int i = 0; i < 1000; i++)
		witness();
	storming = 0;
	pthread_join(thread, 0);
}

SEPARATE static void plugin(const char *path)
{
	void *library = dlopen(path, RTLD_LAZY);
	((void (*)(void (*)(void)))dlsym(library, "enter"))(witness);
	dlclose(library);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*play)(void);
	} scenes[] = {{"plain", plain}, {"lazy", lazy}, {"realigned", realigned}, {"vforked", vforked}, {"signalled", signalled}, {"threaded", threaded}, {"mapping", mapping}};
	signal(SIGTRAP, on_signal);
	while (*++argv) {
		if (strchr(*argv, '/'))
			plugin(*argv);
		for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++)
			if (!strcmp(*argv, scenes[i].name))
				scenes[i].play();
	}
}
