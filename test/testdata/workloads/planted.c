// A server whose requests are slow on purpose: "GET /TRIAL/CAUSE/HOPS" has the cause planted so many hops away.
// planted.go and planted.py do the same. The first argument is a FIFO, through which a hog is asked to take the last CPU.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define PLANTED __attribute__((noipa))
enum { PLANTED_US = 40000 };

struct job { char cause[16]; int hops; };

static int hog;
static volatile int sink;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t hold, held;

static long now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000 + t.tv_nsec / 1000;
}

PLANTED void planted_sleep(void) { sink = usleep(PLANTED_US); }
PLANTED void planted_busy(void) { for (long end = now() + PLANTED_US; now() < end;) sink++; }
PLANTED void planted_lock(void) { sink = usleep(PLANTED_US); }

PLANTED void planted_disk(void)
{
	int fd = open("c.data", O_CREAT | O_WRONLY | O_DSYNC, 0600);
	for (long end = now() + PLANTED_US; now() < end;) sink = write(fd, "x", 1);
	sink = close(fd);
}

PLANTED void planted_starved(void)
{
	cpu_set_t all, last;
	sched_getaffinity(0, sizeof(all), &all);
	CPU_ZERO(&last);
	CPU_SET(sysconf(_SC_NPROCESSORS_ONLN) - 1, &last);
	sched_setaffinity(0, sizeof(last), &last);
	setpriority(PRIO_PROCESS, gettid(), 19);
	long end = now() + PLANTED_US;
	for (write(hog, "x", 1); now() < end;) sink++;
	setpriority(PRIO_PROCESS, gettid(), 0);
	sink = sched_setaffinity(0, sizeof(all), &all);
}

static void *holder(void *unused)
{
	for (;;) {
		sem_wait(&hold);
		pthread_mutex_lock(&lock);
		sem_post(&held);
		planted_lock();
		pthread_mutex_unlock(&lock);
	}
}

static void plant(const char *cause)
{
	if (!strcmp(cause, "sleep")) planted_sleep();
	if (!strcmp(cause, "busy")) planted_busy();
	if (!strcmp(cause, "disk")) planted_disk();
	if (!strcmp(cause, "starved")) planted_starved();
	if (!strcmp(cause, "lock")) {
		sem_post(&hold);
		sem_wait(&held);
		pthread_mutex_lock(&lock);
		pthread_mutex_unlock(&lock);
	}
}

static void ask(int to, int from, struct job *job)
{
	write(to, job, sizeof(*job));
	read(from, job, sizeof(*job));
}

// The hops are a condition variable, a pair of pipes, and a socket to another process.
static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct job *posted;
static int down[2], up[2], pair[2];

static void *first(void *unused)
{
	for (pthread_mutex_lock(&guard);; pthread_cond_signal(&changed)) {
		while (!posted) pthread_cond_wait(&changed, &guard);
		posted->hops == 1 ? plant(posted->cause) : ask(down[1], up[0], posted);
		posted = 0;
	}
}

static void *second(void *unused)
{
	for (struct job job; read(down[0], &job, sizeof(job)) > 0; write(up[1], &job, sizeof(job)))
		job.hops == 2 ? plant(job.cause) : ask(pair[0], pair[0], &job);
	return 0;
}

int main(int count, char **arguments)
{
	pthread_t thread;
	hog = open(arguments[1], O_WRONLY);
	sem_init(&hold, 0, 0), sem_init(&held, 0, 0);
	pipe(down), pipe(up), socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
	int is_third = !fork();
	pthread_create(&thread, 0, holder, 0);
	for (struct job job; is_third; write(pair[1], &job, sizeof(job))) {
		read(pair[1], &job, sizeof(job));
		plant(job.cause);
	}
	pthread_create(&thread, 0, first, 0);
	pthread_create(&thread, 0, second, 0);

	struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	socklen_t size = sizeof(address);
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	bind(listener, (void *)&address, size), listen(listener, 8), getsockname(listener, (void *)&address, &size);
	FILE *port = fopen("port", "w");
	fprintf(port, "%d\n", ntohs(address.sin_port)), fclose(port), rename("port", "ready");
	for (int client; (client = accept(listener, 0, 0)) >= 0; close(client))
		for (char text[256] = ""; read(client, text, sizeof(text) - 1) > 0; dprintf(client, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")) {
			struct job job;
			sscanf(text, "GET /%*d/%15[a-z]/%d", job.cause, &job.hops);
			pthread_mutex_lock(&guard);
			posted = &job, pthread_cond_signal(&changed);
			while (posted) pthread_cond_wait(&changed, &guard);
			pthread_mutex_unlock(&guard);
		}
}
