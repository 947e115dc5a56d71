// opener PATH [TIMES] opens a path so many times at once, or else once a second for ever. With no path it only waits.
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((noipa)) void try_open(const char *path) { close(open(path, O_RDONLY)); }

int main(int argc, char **argv)
{
	for (int left = argc > 2 ? atoi(argv[2]) : 0; left > 0; left--)
		try_open(argv[1]);
	for (; argc < 3; sleep(1))
		if (argc > 1)
			try_open(argv[1]);
}
