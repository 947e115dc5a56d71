// mover moves a different number of bytes by each system call that can, so that a total shows which was missed.
// With the argument "wait" it maps the file "early", and goes on once it has read a byte from its input.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <mqueue.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static char data[1 << 16];

#define VECTOR(size) (&(struct iovec){data, size})
#define MESSAGE(size) (struct msghdr){.msg_iov = VECTOR(size), .msg_iovlen = 1}
#define CHECK(call, result) ((call) == (result) ? 0 : (perror(#call), exit(1), 0))

static int create(const char *name) { return open(name, O_RDWR | O_CREAT | O_TRUNC, 0600); }

static void files(void)
{
	int plain = create("plain"), copy = create("copy");
	CHECK(write(plain, data, 1), 1), CHECK(pwrite(plain, data, 2, 0), 2), CHECK(writev(plain, VECTOR(4), 1), 4);
	CHECK(pwritev(plain, VECTOR(8), 1, 0), 8), CHECK(pwritev2(plain, VECTOR(16), 1, 4000, RWF_DSYNC), 16);
	CHECK(read(plain, data, 32), 32), CHECK(pread(plain, data, 64, 0), 64), CHECK(readv(plain, VECTOR(128), 1), 128);
	CHECK(preadv(plain, VECTOR(256), 1, 0), 256), CHECK(preadv2(plain, VECTOR(512), 1, 0, 0), 512);
	CHECK(sendfile(copy, plain, 0, 1024), 1024), CHECK(copy_file_range(plain, 0, copy, 0, 2048, 0), 2048);
	CHECK(fsync(plain), 0), CHECK(fdatasync(plain), 0), CHECK(sync_file_range(plain, 0, 0, 0), 0);
	CHECK(write(open("plain", O_RDONLY), data, 1), -1), CHECK(read(999, data, 1), -1);

	// A descriptor's number is used again, and its file is renamed and removed.
	close(plain);
	CHECK(create("old"), plain), CHECK(write(plain, data, 3), 3);
	rename("old", "new"), CHECK(write(plain, data, 5), 5);
	unlink("new"), CHECK(write(plain, data, 7), 7);
	CHECK(write(create("\33[2J\n\""), data, 9), 9);
}

static void pipes(void)
{
	int first[2], second[2];
	pipe(first), pipe(second);
	CHECK(vmsplice(first[1], VECTOR(7), 1, 0), 7), CHECK(tee(first[0], second[1], 1, 0), 1);
	CHECK(splice(first[0], 0, create("spliced"), 0, 2, 0), 2), CHECK(vmsplice(first[0], VECTOR(4), 1, 0), 4);
}

static void sockets(void)
{
	int pair[2];
	socketpair(AF_UNIX, SOCK_DGRAM, 0, pair);
	struct mmsghdr two[] = {{MESSAGE(4)}, {MESSAGE(8)}};
	CHECK(send(pair[0], data, 1, 0), 1), CHECK(sendmsg(pair[0], &MESSAGE(2), 0), 2), CHECK(sendmmsg(pair[0], two, 2, 0), 2);
	CHECK(recv(pair[1], data, 99, 0), 1), CHECK(recvmsg(pair[1], &MESSAGE(99), 0), 2), CHECK(recvmmsg(pair[1], two, 2, 0, 0), 2);
}

static void queues(void)
{
	mqd_t posix = mq_open("/queue", O_RDWR | O_CREAT, 0600, 0);
	CHECK(mq_send(posix, data, 11, 0), 0), CHECK(mq_receive(posix, data, sizeof(data), 0), 11);
	int queue = msgget(IPC_PRIVATE, 0600);
	*(long *)data = 1;
	CHECK(msgsnd(queue, data, 13, 0), 0), CHECK(msgrcv(queue, data, 99, 0, 0), 13);
	CHECK(process_vm_readv(getpid(), VECTOR(17), 1, VECTOR(17), 1, 0), 17), CHECK(process_vm_writev(getpid(), VECTOR(19), 1, VECTOR(19), 1, 0), 19);
}

static char *map(const char *name)
{
	int file = create(name);
	ftruncate(file, 4096);
	return mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

static void unseen(void)
{
	CHECK(msync(strcpy(map("mapped"), "text"), 4096, MS_SYNC), 0);
	mmap(0, 4096, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	aio_context_t context = 0;
	struct iocb block = {.aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = create("by_aio"), .aio_buf = (long)data, .aio_nbytes = 1};
	CHECK(syscall(SYS_io_setup, 1, &context), 0), CHECK(syscall(SYS_io_submit, context, 1, &(struct iocb *){&block}), 1);

	struct io_uring_params p = {};
	int ring = syscall(SYS_io_uring_setup, 1, &p);
	char *queue = mmap(0, p.sq_off.array + 4, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
	struct io_uring_sqe *entry = mmap(0, sizeof(*entry), PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
	CHECK(entry == MAP_FAILED, 0);
	*entry = (struct io_uring_sqe){.opcode = IORING_OP_WRITE, .fd = create("by_ring"), .addr = (long)data, .len = 1};
	*(unsigned *)(queue + p.sq_off.tail) = 1;
	CHECK(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, 0, 0), 1);
}

int main(int argc, char **argv)
{
	if (argc > 1)
		map("early"), close(create("ready")), read(0, data, 1);
	files(), pipes(), sockets(), queues(), unseen();
}
