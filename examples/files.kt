#!/usr/bin/env ktrace
// files: who reads, writes and syncs each file, how many bytes, and how long that takes
//
//   ktrace tool files --follow -c 'git status'
//   ktrace tool files --path=/var/lib/ -p 4121 --duration 10s
//   ktrace tool files --top
//
// What goes through io_uring, AIO or a mapped file is not in the totals. It is listed in @uncounted.

// A kernel may be built without io_uring, AIO or message queues.
config = { missing_probes = "ignore"; max_strlen = 512 }

// What a call does. A copy both reads and writes.
enum { READS = 1, WRITES = 2, SYNCS = 4 };
enum { PIPE_MAGIC = 0x50495045, SOCKET_MAGIC = 0x534f434b };

macro is_wanted($path) {
	$text = getopt("path", "", "count only the paths that contain this text");
	$text == "" || strcontains($path, $text)
}

macro file_of($fd) {
	$table = curtask.files.fdt;
	$fd < $table.max_fds ? $table.fd[$fd] : (struct file *)0
}

macro path_of($file) { path((struct path *)((uint64)$file + offsetof(struct file, f_path))) }

// A file is named as the call starts, since another thread may close its descriptor and get the number again.
macro name_of(descriptor) {
	$fd = (uint32)descriptor;
	$file = file_of($fd);
	$groups = $file != 0 && !getopt("inodes", false, "count each pipe and socket apart, by its inode");
	$magic = $groups ? (uint64)$file.f_inode.i_sb.s_magic : (uint64)0;
	if ($file == 0) {
		"[bad descriptor]"
	} else if ($magic == PIPE_MAGIC) {
		"[pipe]"
	} else if ($magic == SOCKET_MAGIC) {
		"[socket]"
	} else {
		path_of($file)
	}
}

// For a call whose result is not its bytes, size has those, or messages the array that will.
macro start(@call, does, size, messages) { @call[curtask] = (nsecs, (uint8)does, (uint64)size, (uint64)messages); }

tracepoint:syscalls:sys_enter_read, tracepoint:syscalls:sys_enter_pread64, tracepoint:syscalls:sys_enter_readv,
tracepoint:syscalls:sys_enter_preadv, tracepoint:syscalls:sys_enter_preadv2,
tracepoint:syscalls:sys_enter_recvfrom, tracepoint:syscalls:sys_enter_recvmsg
{
	@source[curtask] = name_of(args.fd);
	start(@call, READS, 0, 0);
}

tracepoint:syscalls:sys_enter_write, tracepoint:syscalls:sys_enter_pwrite64, tracepoint:syscalls:sys_enter_writev,
tracepoint:syscalls:sys_enter_pwritev, tracepoint:syscalls:sys_enter_pwritev2,
tracepoint:syscalls:sys_enter_sendto, tracepoint:syscalls:sys_enter_sendmsg
{
	@target[curtask] = name_of(args.fd);
	start(@call, WRITES, 0, 0);
}

tracepoint:syscalls:sys_enter_fsync, tracepoint:syscalls:sys_enter_fdatasync,
tracepoint:syscalls:sys_enter_syncfs, tracepoint:syscalls:sys_enter_sync_file_range
{
	@target[curtask] = name_of(args.fd);
	start(@call, SYNCS, 0, 0);
}

tracepoint:syscalls:sys_enter_recvmmsg { @source[curtask] = name_of(args.fd); start(@call, READS, 0, args.mmsg); }
tracepoint:syscalls:sys_enter_sendmmsg { @target[curtask] = name_of(args.fd); start(@call, WRITES, 0, args.mmsg); }
tracepoint:syscalls:sys_enter_mq_timedreceive { @source[curtask] = name_of(args.mqdes); start(@call, READS, 0, 0); }
tracepoint:syscalls:sys_enter_mq_timedsend { @target[curtask] = name_of(args.mqdes); start(@call, WRITES, args.msg_len, 0); }
tracepoint:syscalls:sys_enter_msgrcv { @source[curtask] = "[System V queue]"; start(@call, READS, 0, 0); }
tracepoint:syscalls:sys_enter_msgsnd { @target[curtask] = "[System V queue]"; start(@call, WRITES, args.msgsz, 0); }
tracepoint:syscalls:sys_enter_process_vm_readv { @source[curtask] = "[process memory]"; start(@call, READS, 0, 0); }
tracepoint:syscalls:sys_enter_process_vm_writev { @target[curtask] = "[process memory]"; start(@call, WRITES, 0, 0); }

macro copy(@call, @source, @target, from, to) {
	@source[curtask] = name_of(from);
	@target[curtask] = name_of(to);
	start(@call, READS | WRITES, 0, 0);
}

tracepoint:syscalls:sys_enter_sendfile64 { copy(@call, @source, @target, args.in_fd, args.out_fd); }
tracepoint:syscalls:sys_enter_tee { copy(@call, @source, @target, args.fdin, args.fdout); }
tracepoint:syscalls:sys_enter_splice, tracepoint:syscalls:sys_enter_copy_file_range { copy(@call, @source, @target, args.fd_in, args.fd_out); }

// It goes whichever way its end of the pipe does. 2 is FMODE_WRITE.
tracepoint:syscalls:sys_enter_vmsplice
{
	$fd = (uint32)args.fd;
	$file = file_of($fd);
	$name = name_of($fd);
	@source[curtask] = $name;
	@target[curtask] = $name;
	start(@call, $file != 0 && ($file.f_mode & 2) != 0 ? WRITES : READS, 0, 0);
}

tracepoint:syscalls:sys_enter_sync { @target[curtask] = "[all file systems]"; start(@call, SYNCS, 0, 0); }
tracepoint:syscalls:sys_enter_msync { @target[curtask] = "[mapped memory]"; start(@call, SYNCS, 0, 0); }

macro moved($call, $result) {
	$bytes = $call.2 ?: (uint64)$result;
	if ($call.3 != 0) {
		$bytes = 0;
		for ($i : 0..$result) {
			$bytes += ((struct mmsghdr *)$call.3 + $i).msg_len;
		}
	}
	$bytes
}

macro tally(@calls, @bytes, @errors, @time_ns, @latency_ns, $op, $path, $took, $result, $bytes) {
	if (is_wanted($path)) {
		$comm = leader_comm;
		@calls[$comm, $op, $path] = count();
		if (getopt("histograms", false, "show each latency as a histogram")) {
			@latency_ns[$comm, $op, $path] = hist($took);
		} else {
			@time_ns[$comm, $op, $path] = stats($took);
		}
		if ($bytes > 0) {
			@bytes[$comm, $op, $path] = sum($bytes);
		}
		// From -512 down are the kernel's own codes, for a call that it will restart.
		if ($result < 0 && $result > -512) {
			$error = strerror(-$result);
			@errors[$comm, $op, $path, $error] = count();
		}
	}
}

tracepoint:syscalls:sys_exit_read, tracepoint:syscalls:sys_exit_pread64, tracepoint:syscalls:sys_exit_readv,
tracepoint:syscalls:sys_exit_preadv, tracepoint:syscalls:sys_exit_preadv2,
tracepoint:syscalls:sys_exit_recvfrom, tracepoint:syscalls:sys_exit_recvmsg, tracepoint:syscalls:sys_exit_recvmmsg,
tracepoint:syscalls:sys_exit_write, tracepoint:syscalls:sys_exit_pwrite64, tracepoint:syscalls:sys_exit_writev,
tracepoint:syscalls:sys_exit_pwritev, tracepoint:syscalls:sys_exit_pwritev2,
tracepoint:syscalls:sys_exit_sendto, tracepoint:syscalls:sys_exit_sendmsg, tracepoint:syscalls:sys_exit_sendmmsg,
tracepoint:syscalls:sys_exit_mq_timedreceive, tracepoint:syscalls:sys_exit_mq_timedsend,
tracepoint:syscalls:sys_exit_msgrcv, tracepoint:syscalls:sys_exit_msgsnd,
tracepoint:syscalls:sys_exit_process_vm_readv, tracepoint:syscalls:sys_exit_process_vm_writev,
tracepoint:syscalls:sys_exit_sendfile64, tracepoint:syscalls:sys_exit_tee, tracepoint:syscalls:sys_exit_splice,
tracepoint:syscalls:sys_exit_copy_file_range, tracepoint:syscalls:sys_exit_vmsplice,
tracepoint:syscalls:sys_exit_fsync, tracepoint:syscalls:sys_exit_fdatasync, tracepoint:syscalls:sys_exit_syncfs,
tracepoint:syscalls:sys_exit_sync_file_range, tracepoint:syscalls:sys_exit_sync, tracepoint:syscalls:sys_exit_msync
{
	$call = @call[curtask];
	$result = syscall_result;
	if (!delete(@call, curtask)) {
		// A call that seccomp refuses has no entry either.
		if ($result >= 0) {
			$comm = leader_comm; $through = "a call older than the trace"; $path = "";
			@uncounted[$comm, $through, $path] = count();
		}
		return;
	}
	$took = nsecs - $call.0;
	$bytes = $result >= 0 ? moved($call, $result) : (uint64)0;
	if (($call.1 & READS) != 0) {
		$op = "read"; $path = @source[curtask];
		tally(@calls, @bytes, @errors, @time_ns, @latency_ns, $op, $path, $took, $result, $bytes);
	}
	if ($call.1 != READS) {
		$op = $call.1 == SYNCS ? "sync" : "write"; $path = @target[curtask];
		tally(@calls, @bytes, @errors, @time_ns, @latency_ns, $op, $path, $took, $result, $bytes);
	}
}

// A thread keeps its paths from call to call, which is cheaper than making new entries.
tracepoint:sched:sched_process_exit
{
	_ = delete(@call, curtask);
	_ = delete(@source, curtask);
	_ = delete(@target, curtask);
}

// The I/O that no system call shows.

macro uncounted(@uncounted, @told, name, way, file) {
	$comm = name; $through = way; $path = file;
	@uncounted[$comm, $through, $path] = count();
	if (!has_key(@told, $through)) {
		@told[$through] = true;
		warnf("what %s moves through %s is not counted; @uncounted lists all such use", $comm, $through);
	}
}

tracepoint:io_uring:io_uring_submit_* { uncounted(@uncounted, @told, leader_comm, "io_uring", ""); }
tracepoint:syscalls:sys_enter_io_submit { uncounted(@uncounted, @told, leader_comm, "AIO", ""); }
rawtracepoint:sys_enter /in_32bit_call/ { uncounted(@uncounted, @told, leader_comm, "32-bit system calls", ""); }

// 0x200 is S_PRIVATE, as on the inode of shared anonymous memory.
macro has_data($file) {
	$type = $file.f_inode.i_mode & S_IFMT;
	($type == S_IFREG || $type == S_IFBLK) && ($file.f_inode.i_flags & 0x200) == 0
}

// The C library maps its own tables in every process.
macro note_mapping(@uncounted, @told, name, $mapped) {
	if (is_wanted($mapped) && $mapped != "/etc/ld.so.cache" && !strcontains($mapped, "/lib/locale/") && !strcontains($mapped, "/gconv/")) {
		uncounted(@uncounted, @told, name, "a mapped file", $mapped);
	}
}

// The loader marks its mappings with 0x800, which is MAP_DENYWRITE.
tracepoint:syscalls:sys_enter_mmap /(args.flags & (MAP_ANONYMOUS | 0x800)) == 0/
{
	$fd = (uint32)args.fd;
	$file = file_of($fd);
	if ($file != 0 && has_data($file)) {
		$mapped = path_of($file);
		note_mapping(@uncounted, @told, leader_comm, $mapped);
	}
}

// Another file can lie between a library's code and its data, but not many.
let @has_code = lruhash(4096);

macro note_held(@uncounted, @told, @held) {
	$held = @held;
	if ($held.is_data) {
		$mapped = $held.path;
		note_mapping(@uncounted, @told, $held.comm, $mapped);
	}
}

// Of the files that are mapped already, programs and libraries are those with private code, which may not be their first part.
// So each is held until the next file comes. The command of -c has yet to start. 4 is VM_EXEC, and 8 VM_SHARED.
iter:task_vma /is_traced(ctx.task) && ctx.vma.vm_file != 0 && !(has_cpid && pid(ctx.task) == cpid)/
{
	$file = ctx.vma.vm_file;
	$id = ((uint32)ctx.task.tgid, (uint64)$file);
	if ((ctx.vma.vm_flags & 12) == 4) {
		@has_code[$id] = true;
	}
	if (@held.id != $id) {
		note_held(@uncounted, @told, @held);
	}
	@held = (id = $id, is_data = has_data($file) && !has_key(@has_code, $id), comm = leader_comm(ctx.task), path = path_of($file));
}

end
{
	note_held(@uncounted, @told, @held);
	clear(@call); clear(@source); clear(@target); clear(@told); clear(@held); clear(@has_code);
}
