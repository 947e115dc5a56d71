#!/usr/bin/env ktrace
// syscalls: how often each system call is made, how it fails and how long it takes
//
//   ktrace tool syscalls --follow -c 'ls -R /usr/share'
//   ktrace tool syscalls --histograms -p 4121 --duration 10s

tracepoint:raw_syscalls:sys_enter
{
	$name = syscall_name(args.id);
	@calls[$name] = count();
	@call[curtask] = (args.id, nsecs, in_32bit_call);
}

tracepoint:raw_syscalls:sys_exit
/has_key(@call, curtask)/
{
	$call = @call[curtask];
	$took = nsecs - $call.1;
	// An execve can come back as a call of the other width.
	$name = syscall_name($call.2 == in_32bit_call ? $call.0 : args.id);
	if (getopt("histograms", false, "show each call's latency as a histogram")) {
		@latency_ns[$name] = hist($took);
	} else {
		@time_ns[$name] = stats($took);
	}
	// From -512 down are the kernel's own codes, for a call that it will restart.
	if (args.ret < 0 && args.ret > -512) {
		$error = strerror(-args.ret);
		@errors[$name, $error] = count();
	}
}

// A thread keeps its entry from call to call, which is cheaper than making a new one.
tracepoint:sched:sched_process_exit
{
	$had = delete(@call, curtask);
}

end { clear(@call) }
