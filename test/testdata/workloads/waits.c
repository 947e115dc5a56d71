// waits SCENE blocks some threads and processes in known ways, and creates the file "ready" once all have got that far.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

pthread_mutex_t first, second, timed_a, timed_b, twice, orphan, inherit, robust, guard, idle_guard;
pthread_rwlock_t written, being_read;
pthread_cond_t never, signalled;
pthread_barrier_t both, both_timed;
sem_t empty;
// It looks like a mutex that the first thread holds.
struct { int word, count, owner, users, kind, rest[5]; } __attribute__((aligned(8))) lookalike = {2, 0, 0, 1};
static char buffer[1 << 20];

static pthread_t start(const char *name, void *(*body)(void *))
{
	pthread_t thread;
	pthread_create(&thread, 0, body, 0);
	pthread_setname_np(thread, name);
	return thread;
}

#define THREAD(name, ...) \
	static void *name(void *unused) { __VA_ARGS__; for (;;) pause(); }
#define START(name) start(#name, name)
#define PROCESS(name, ...) \
	({ pid_t child = fork(); if (!child) { prctl(PR_SET_NAME, #name); __VA_ARGS__; for (;;) pause(); } child; })
#define FAR &(struct timespec){time(0) + 3600}

THREAD(left, pthread_mutex_lock(&first); pthread_barrier_wait(&both); pthread_mutex_lock(&second))
THREAD(right, pthread_mutex_lock(&second); pthread_barrier_wait(&both); pthread_mutex_lock(&first))
THREAD(behind, while (!pthread_mutex_trylock(&first)) pthread_mutex_unlock(&first), usleep(1000); pthread_mutex_lock(&first))
THREAD(patient, pthread_mutex_lock(&timed_a); pthread_barrier_wait(&both_timed); pthread_mutex_lock(&timed_b))
THREAD(impatient, pthread_mutex_lock(&timed_b); pthread_barrier_wait(&both_timed); pthread_mutex_timedlock(&timed_a, FAR))
THREAD(itself, pthread_mutex_lock(&twice); pthread_mutex_lock(&twice))
THREAD(quitter, pthread_mutex_lock(&orphan); return 0)
THREAD(orphaned, pthread_mutex_lock(&orphan))
THREAD(inheritor, pthread_mutex_lock(&inherit))
THREAD(sturdy, pthread_mutex_lock(&robust))
THREAD(reader, pthread_rwlock_rdlock(&written))
THREAD(writer, pthread_rwlock_wrlock(&written))
THREAD(starved, pthread_rwlock_wrlock(&being_read))
THREAD(idler, pthread_mutex_lock(&idle_guard); for (;;) pthread_cond_wait(&never, &idle_guard))
THREAD(retaker, pthread_mutex_lock(&guard); sem_post(&empty); pthread_cond_wait(&signalled, &guard))
THREAD(taker, sem_wait(&empty))
THREAD(bare, syscall(SYS_futex, &lookalike, FUTEX_WAIT_PRIVATE, 2, 0, 0, 0))
THREAD(joiner, pthread_join(START(idler), 0))
THREAD(spinner, for (;;))

static void init(pthread_mutex_t *mutex, int (*set)(pthread_mutexattr_t *, int), int value)
{
	pthread_mutexattr_t attributes;
	pthread_mutexattr_init(&attributes);
	set(&attributes, value);
	pthread_mutex_init(mutex, &attributes);
	pthread_mutex_lock(mutex);
}

static void locks(void)
{
	pthread_barrier_init(&both, 0, 2);
	pthread_barrier_init(&both_timed, 0, 2);
	init(&inherit, pthread_mutexattr_setprotocol, PTHREAD_PRIO_INHERIT);
	init(&robust, pthread_mutexattr_setrobust, PTHREAD_MUTEX_ROBUST);
	pthread_rwlock_wrlock(&written);
	pthread_rwlock_rdlock(&being_read);
	lookalike.owner = gettid();
	pthread_join(START(quitter), 0);
	START(retaker);
	sem_wait(&empty);
	pthread_mutex_lock(&guard);
	pthread_cond_signal(&signalled);
	START(left), START(right), START(behind), START(behind), START(patient), START(impatient), START(itself), START(orphaned);
	START(inheritor), START(sturdy), START(reader), START(writer), START(starved), START(taker), START(bare), START(joiner);
	for (int i = 0; i < 7; i++)
		START(idler);
}

static int locked(const char *path, int command, off_t from, off_t length)
{
	int fd = open(path, O_RDWR | O_CREAT, 0600);
	fcntl(fd, command, &(struct flock){F_WRLCK, SEEK_SET, from, length});
	return fd;
}

// holding runs a process that takes a lock, and returns once it has.
#define HOLDING(name, take)                                             \
	do {                                                            \
		int done[2];                                            \
		pipe(done);                                             \
		PROCESS(name, take; close(done[0]); close(done[1]));    \
		close(done[1]), read(done[0], buffer, 1), close(done[0]); \
	} while (0)

static int listener(struct sockaddr_in *address)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	*address = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	bind(fd, (void *)address, sizeof *address), listen(fd, 8);
	getsockname(fd, (void *)address, &(socklen_t){sizeof *address});
	return fd;
}

static int connected(struct sockaddr_in *address)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	connect(fd, (void *)address, sizeof *address);
	return fd;
}

static void processes(void)
{
	int ends[2], fd;
	struct sockaddr_in address;
	// A parent that waits for its child before it reads what that writes.
	PROCESS(parent, pipe(ends); PROCESS(talker, close(ends[0]); write(ends[1], buffer, sizeof buffer)); close(ends[1]); wait(0));
	PROCESS(forgetful, pipe(ends); read(ends[0], buffer, 1));

	HOLDING(low, locked("records", F_SETLK, 0, 10));
	HOLDING(high, locked("records", F_OFD_SETLK, 100, 0));
	PROCESS(wants_low, locked("records", F_SETLKW, 5, 1));
	PROCESS(wants_high, locked("records", F_OFD_SETLKW, 200, 1));
	// The process that has taken this lock is gone, and its child has it.
	waitpid(PROCESS(gone, flock(creat("whole", 0600), LOCK_EX); PROCESS(heir, ); _exit(0)), 0, 0);
	PROCESS(wants_whole, flock(open("whole", O_RDONLY), LOCK_SH));

	socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
	PROCESS(unix_a, close(ends[1]); read(ends[0], buffer, 1));
	PROCESS(unix_b, close(ends[0]); poll(&(struct pollfd){ends[1], POLLIN}, 1, -1));
	close(ends[0]), close(ends[1]);
	fd = listener(&address);
	PROCESS(server, accept(fd, 0, 0));
	close(fd);
	PROCESS(client, read(connected(&address), buffer, 1));
	fd = listener(&address);
	PROCESS(deaf, );
	close(fd);
	PROCESS(unheard, read(connected(&address), buffer, 1));
	PROCESS(acceptor, accept(listener(&address), 0, 0));

	pthread_mutex_t *shared = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	HOLDING(sharer, init(shared, pthread_mutexattr_setpshared, PTHREAD_PROCESS_SHARED));
	PROCESS(wants_shared, pthread_mutex_lock(shared));
	PROCESS(stopped, raise(SIGSTOP));
	PROCESS(debugger, PROCESS(debugged, ptrace(PTRACE_TRACEME); raise(SIGSTOP)));
	PROCESS(forker, if (!vfork()) prctl(PR_SET_NAME, "vforked"), pause());
	PROCESS(zombie, _exit(0));
	PROCESS(headless, START(idler); pthread_exit(0));
	PROCESS(scribbled, memset(__builtin_frame_address(0), 0x5a, 64); syscall(SYS_ppoll, 0, 0, 0, 0));
}

// These wait for each other all the time, and are never stuck.
static int ping[2], pong[2];
THREAD(contender, for (;;) pthread_mutex_lock(&first), pthread_mutex_lock(&second), usleep(50), pthread_mutex_unlock(&first), pthread_mutex_unlock(&second))
THREAD(brief, usleep(300); return 0)
THREAD(spawner, for (;;) pthread_join(START(brief), 0))

static void churn(void)
{
	pipe(ping), pipe(pong);
	PROCESS(ping, close(ping[0]); close(pong[1]); for (;;) write(ping[1], buffer, 1), read(pong[0], buffer, 1));
	PROCESS(pong, close(ping[1]); close(pong[0]); for (;;) read(ping[0], buffer, 1), write(pong[1], buffer, 1));
	close(ping[0]), close(ping[1]), close(pong[0]), close(pong[1]);
	PROCESS(forks, for (;;) waitpid(PROCESS(fleeting, usleep(500); _exit(0)), 0, 0));
	START(contender), START(contender), START(contender), START(spawner), START(spinner);
}

// Its frame's size varies, so only the frame pointer leads on from it.
static __attribute__((noinline)) void descend(long depth)
{
	volatile char *room = __builtin_alloca(16 * depth + 1);
	if (depth)
		descend(depth - 1);
	else
		pause();
	*room = 0;
}

static void *descender(void *unused)
{
	static long count;
	descend(__sync_fetch_and_add(&count, 1) % 10);
	return 0;
}

int main(int argc, char **argv)
{
	if (!strcmp(argv[1], "locks"))
		locks();
	else if (!strcmp(argv[1], "processes"))
		processes();
	else if (!strcmp(argv[1], "churn"))
		churn();
	else
		for (int i = atoi(argv[1]); i > 0; i--)
			START(descender);
	close(creat("ready", 0600));
	for (int events = epoll_create1(0);; creat("interrupted", 0600))
		epoll_wait(events, &(struct epoll_event){}, 1, -1);
}
