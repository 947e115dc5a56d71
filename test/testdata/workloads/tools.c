// Work of a known size for each built-in tool: tools MODE.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define CHECK(ok) ((ok) ? (void)0 : (perror(#ok), exit(1)))
#define FRAME __attribute__((noinline))

static void files(void)
{
	CHECK(open("/dev/null", O_WRONLY | O_CLOEXEC) == 3);
	CHECK(open("/no/such/file", O_RDONLY) < 0);
}

static void programs(void)
{
	execl("/no/such/program", "missing", NULL);
	execl("/bin/true", "true", "two words", NULL);
}

static void calls(void)
{
	for (int i = 0; i < 1000; i++)
		syscall(SYS_getppid);
	for (int i = 0; i < 7; i++)
		fchdir(-1);
}

FRAME void naps(void)
{
	for (int i = 0; i < 5; i++)
		syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 40000000}, NULL);
}

// spin uses 500 ms of CPU time, however busy the machine is.
FRAME void spin(void)
{
	for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 2;)
		for (volatile int i = 0; i < 3000000; i++)
			;
}

// One connection to a listener of our own, then one that is refused.
static void connections(int family)
{
	struct sockaddr_in four = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
	struct sockaddr *address = family == AF_INET ? (void *)&four : (void *)&six;
	socklen_t size = family == AF_INET ? sizeof(four) : sizeof(six);
	int listener = socket(family, SOCK_STREAM, 0), client = socket(family, SOCK_STREAM, 0);
	CHECK(bind(listener, address, size) == 0 && listen(listener, 1) == 0 && getsockname(listener, address, &size) == 0);
	CHECK(connect(client, address, size) == 0);
	int server = accept(listener, NULL, NULL);
	CHECK(close(client) == 0 && close(server) == 0);
	// A port that is bound and not listened on refuses, and is nobody else's.
	int holder = socket(family, SOCK_STREAM, 0);
	struct sockaddr_in closed = {.sin_family = AF_INET, .sin_addr = four.sin_addr};
	if (family == AF_INET) {
		CHECK(bind(holder, (void *)&closed, size) == 0 && getsockname(holder, (void *)&closed, &size) == 0);
		CHECK(connect(socket(family, SOCK_STREAM, 0), (void *)&closed, size) < 0);
	}
}

// Twenty reads that bypass the page cache.
static void reads(const char *path)
{
	static char block[4096] __attribute__((aligned(4096)));
	int fd = open(path, O_RDONLY | O_DIRECT);
	for (int i = 0; i < 20; i++)
		CHECK(pread(fd, block, sizeof(block), i * 2 * sizeof(block)) == sizeof(block));
}

static void array_map(int key_size)
{
	union bpf_attr attr = {.map_type = BPF_MAP_TYPE_ARRAY, .key_size = key_size, .value_size = 8, .max_entries = 1};
	CHECK((syscall(SYS_bpf, BPF_MAP_CREATE, &attr, sizeof(attr)) >= 0) == (key_size == 4));
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		const char *mode = argv[i];
		if (!strcmp(mode, "files"))
			files();
		else if (!strcmp(mode, "programs"))
			programs();
		else if (!strcmp(mode, "calls"))
			calls();
		else if (!strcmp(mode, "naps"))
			naps();
		else if (!strcmp(mode, "spin"))
			spin();
		else if (!strcmp(mode, "tcp4") || !strcmp(mode, "tcp6"))
			connections(mode[3] == '4' ? AF_INET : AF_INET6);
		else if (!strcmp(mode, "reads"))
			reads(argv[++i]);
		else if (!strcmp(mode, "map"))
			array_map(atoi(argv[++i]));
		else
			return 2;
	}
	return 0;
}
