// blocked COUNT has so many threads wait for a condition, and then writes a byte.
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;

void *blocked_thread(void *unused)
{
	for (pthread_mutex_lock(&lock);;)
		pthread_cond_wait(&never, &lock);
}

int main(int argc, char **argv)
{
	pthread_t thread;
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 256 << 10);
	for (int count = atoi(argv[1]); count > 0; count--)
		if (pthread_create(&thread, &small, blocked_thread, 0))
			return 1;
	usleep(200000);
	return write(1, "", 1) != 1 || pause();
}
