// Connections that succeed and fail, locks and mappings.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

static void talk(void *address, socklen_t size)
{
	int family = ((struct sockaddr *)address)->sa_family;
	int server = socket(family, SOCK_STREAM, 0), client = socket(family, SOCK_STREAM, 0);
	char text[8];
	connect(socket(family, SOCK_STREAM, 0), address, size);
	sendto(socket(family, SOCK_DGRAM, 0), "abc", 3, 0, address, size);
	bind(server, address, size);
	listen(server, 1);
	connect(client, address, size);
	send(client, "hello", 5, 0);
	recv(accept(server, 0, 0), text, sizeof text, 0);
	close(client);
}

int main(void)
{
	talk(&(struct sockaddr_in){AF_INET, htons(4431), {htonl(INADDR_LOOPBACK)}}, sizeof(struct sockaddr_in));
	talk(&(struct sockaddr_in6){AF_INET6, htons(4432), 0, IN6ADDR_LOOPBACK_INIT}, sizeof(struct sockaddr_in6));
	int fd = open("lock", O_RDWR | O_CREAT, 0600);
	fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK});
	fcntl(fd, F_SETLEASE, F_WRLCK);
	char *memory = mmap(0, 4 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memory[2 << 20] = 1;
	madvise(memory, 4 << 20, MADV_PAGEOUT);
	setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_sec = 9}, 0);
}
