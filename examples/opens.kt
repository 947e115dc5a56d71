#!/usr/bin/env ktrace
// opens: the files that processes open, with the flags and the result
//
//   ktrace tool opens --follow -c 'git status'
//   ktrace tool opens --failed --path=/etc/

// arm64 has no open() or creat(), and a kernel may be built without io_uring.
config = { missing_probes = "ignore" }

tracepoint:syscalls:sys_enter_open,
tracepoint:syscalls:sys_enter_openat
{
	@call[tid] = ((uint64)args.filename, (uint32)args.flags);
}

// These are the flags O_WRONLY, O_CREAT and O_TRUNC.
tracepoint:syscalls:sys_enter_creat
{
	@call[tid] = ((uint64)args.pathname, (uint32)0x241);
}

tracepoint:syscalls:sys_enter_openat2
{
	@call[tid] = ((uint64)args.filename, (uint32)*(uint64 *)args.how);
}

// The name is read here, once the kernel has paged it in.
tracepoint:syscalls:sys_exit_creat,
tracepoint:syscalls:sys_exit_open,
tracepoint:syscalls:sys_exit_openat,
tracepoint:syscalls:sys_exit_openat2
/has_key(@call, tid)/
{
	$call = @call[tid];
	delete(@call, tid);
	if (args.ret >= 0 && getopt("failed", false, "show only the opens that fail")) {
		return;
	}
	$path = str($call.0);
	$wanted = getopt("path", "", "show only the paths that contain this text");
	if ($wanted == "" || strcontains($path, $wanted)) {
		out(path = $path, flags = $call.1, ret = args.ret);
	}
}

// The kernel has no tracepoints for these calls.
rawtracepoint:sys_enter
/in_32bit_call && !has_key(@told, pid)/
{
	@told[pid] = 1;
	warnf("%s/%d makes 32-bit system calls, which are not shown; the syscalls tool counts them", comm, pid);
}

// These are IORING_OP_OPENAT and IORING_OP_OPENAT2.
tracepoint:io_uring:io_uring_submit_*
/(args.opcode == 18 || args.opcode == 28) && !has_key(@told_of_ring, pid)/
{
	@told_of_ring[pid] = 1;
	warnf("%s/%d opens files through io_uring, which is not shown", leader_comm, pid);
}

end { clear(@call); clear(@told); clear(@told_of_ring) }
