// The script behind main.go: a record for each open that fails, and maps of those that work.

tracepoint:syscalls:sys_enter_openat
{
	@call[tid] = ((uint64)args.filename, nsecs);
}

tracepoint:syscalls:sys_exit_openat
/has_key(@call, tid)/
{
	$call = @call[tid];
	delete(@call, tid);
	if (args.ret >= 0) {
		@opened[comm, str($call.0)] = count();
		@latency = hist((nsecs - $call.1) / 1000);
	} else if (args.ret != -ENOENT || getopt("missing", true, "report the files that do not exist")) {
		out(path = str($call.0), errno = -args.ret);
	}
}
