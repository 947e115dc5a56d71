// ends starts a child for each way in which a process can end, and prints the pid and the status that waitpid gives for it.
// With an argument it starts only the child of that name.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static int channel[2], terminal;

static void ready(void) { write(channel[1], "", 1); }
static void await(void) { read(channel[0], &(char){0}, 1); }
static void idle(void) { for (ready();;) pause(); }
static void limit(int what, rlim_t soft, rlim_t hard) { setrlimit(what, &(struct rlimit){soft, hard}); }
static void thread(void *(*run)(void *)) { pthread_create(&(pthread_t){0}, 0, run, 0); }

static sigset_t mask(int how, int sig)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, sig);
	sigprocmask(how, &set, 0);
	return set;
}

static void succeed(void) { exit(0); }
static void fail(void) { exit(3); }
static int price(int *item) { return item[1]; }
static void segv(void) { price(0); }
static void bus(void) { price(mmap((void *)0x10000000, 4096, PROT_READ, MAP_SHARED | MAP_FIXED, memfd_create("", 0), 0)); }
static void trap(void) { __builtin_trap(); }
static void give_up(void) { abort(); }
static void *crash(void *_) { return segv(), _; }
static void segv_in_thread(void) { thread(crash), idle(); }
static void *sleeper(void *_) { for (;;) pause(); }
static void many_threads(void) { for (int i = 0; i < 50; i++) thread(sleeper); exit(4); }
static void *outlive(void *first) { pthread_join((pthread_t)first, 0), exit(5); }
static void leader_first(void) { pthread_create(&(pthread_t){0}, 0, outlive, (void *)pthread_self()), pthread_exit(0); }
static void *replace(void *_) { return execlp("false", "false", NULL), _; }
static void exec_in_thread(void) { thread(replace), idle(); }
static void broken_pipe(void) { int ends[2]; pipe(ends), close(ends[0]), write(ends[1], "", 1); }
static void file_limit(void) { limit(RLIMIT_FSIZE, 0, 0), write(memfd_create("", 0), "", 1); }
static void cpu_limit(void) { for (limit(RLIMIT_CPU, 1, 1);;); }
static void alarmed(void) { setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1000}, 0), idle(); }
static void strict(void) { prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT), syscall(SYS_getppid); }

static void filtered(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_getppid, 0, 1),
		BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code});
	syscall(SYS_getppid);
}

static void leave(int sig) { _exit(sig == SIGTERM ? 0 : 2); }
static void raise_again(int sig) { signal(sig, SIG_DFL), raise(sig); }
static void graceful(void) { signal(SIGTERM, leave), idle(); }
static void reraise(void) { signal(SIGTERM, raise_again), idle(); }
static void panics(void) { signal(SIGSEGV, leave), segv(); }

static void shoot(int pid, int sig) { kill(pid, sig); }
static void fake_pipe(void) { shoot(getpid(), SIGPIPE); }

// from has a child of the given name send a signal to this process.
static void from(const char *name, int sig)
{
	if (fork() == 0)
		prctl(PR_SET_NAME, name), shoot(getppid(), sig), _exit(0);
	wait(0);
}

// A signal that sigwait has taken, or that was sent while the same was pending, is not the one that kills.
static void decoys(int sig)
{
	sigset_t set = mask(SIG_BLOCK, sig);
	from("waited_for", sig), sigwaitinfo(&set, 0);
	from("culprit", sig), from("too_late", sig);
	mask(SIG_UNBLOCK, sig);
}

static void blocked(void) { decoys(SIGUSR1); }
static void real_time(void) { decoys(40); }

static void orphans(void)
{
	if (fork() == 0)
		prctl(PR_SET_NAME, "orphan"), prctl(PR_SET_PDEATHSIG, SIGKILL), idle();
	await();
}

static void in_namespace(void)
{
	if (unshare(CLONE_NEWPID) == 0 && fork() == 0) {
		if (prctl(PR_SET_NAME, "init"), fork() == 0)
			prctl(PR_SET_NAME, "inmate"), idle();
		await();
	}
}

static void on_terminal(void)
{
	setsid(), open(ptsname(terminal), O_RDWR), close(terminal);
	idle();
}

static void term(int pid) { shoot(pid, SIGTERM); }
static void kill9(int pid) { shoot(pid, SIGKILL); }
static void quit(int pid) { shoot(pid, SIGQUIT); }
static void ctrl_c(int pid) { write(terminal, "\3", 1); }
static void hang_up(int pid) { close(terminal), terminal = -1; }

static const struct {
	const char *name;
	void (*run)(void);
	void (*once_ready)(int pid);
} ends[] = {
	{"succeed", succeed}, {"fail", fail}, {"segv", segv}, {"bus", bus}, {"trap", trap}, {"abort", give_up},
	{"segv_in_thread", segv_in_thread}, {"many_threads", many_threads}, {"leader_first", leader_first}, {"exec_in_thread", exec_in_thread},
	{"broken_pipe", broken_pipe}, {"file_limit", file_limit}, {"cpu_limit", cpu_limit}, {"alarm", alarmed}, {"strict", strict}, {"filtered", filtered},
	{"term", idle, term}, {"kill", idle, kill9}, {"quit", idle, quit}, {"graceful", graceful, term}, {"reraise", reraise, term}, {"panics", panics},
	{"fake_pipe", fake_pipe}, {"blocked", blocked}, {"real_time", real_time}, {"orphans", orphans}, {"namespace", in_namespace},
	{"ctrl_c", on_terminal, ctrl_c}, {"hang_up", on_terminal, hang_up}, {"\33[2J\n\"", fail},
};

int main(int argc, char **argv)
{
	// The test's runner may have ignored some.
	for (int sig = 1; sig < NSIG; sig++)
		signal(sig, SIG_DFL), mask(SIG_UNBLOCK, sig);
	limit(RLIMIT_CORE, 0, RLIM_INFINITY);
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	for (size_t i = 0; i < sizeof(ends) / sizeof(*ends); i++) {
		if (argc > 1 && strcmp(argv[1], ends[i].name))
			continue;
		pipe(channel);
		unlockpt(terminal = posix_openpt(O_RDWR | O_NOCTTY));
		int pid = fork(), status;
		if (pid == 0)
			prctl(PR_SET_NAME, ends[i].name), ends[i].run(), _exit(0);
		if (ends[i].once_ready)
			await(), ends[i].once_ready(pid);
		while ((pid = wait(&status)) > 0)
			dprintf(1, "%d %d\n", pid, status);
		close(channel[0]), close(channel[1]), close(terminal);
	}
}
