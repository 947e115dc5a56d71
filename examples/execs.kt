#!/usr/bin/env ktrace
// execs: the programs that start, with their arguments and their parent
//
//   ktrace tool execs
//   ktrace tool execs --failed --follow -c make

// The new program's stack starts with argc, and argv follows.
tracepoint:sched:sched_process_exec
{
	out(ppid, uid, path = str(args.filename), argv = (char **)(curtask.mm.start_stack + 8));
}

tracepoint:syscalls:sys_enter_execve,
tracepoint:syscalls:sys_enter_execveat
/getopt("failed", false, "also show the attempts that fail")/
{
	// A thread's id changes as it execs, and its task does not.
	@path[curtask] = (uint64)args.filename;
}

tracepoint:syscalls:sys_exit_execve,
tracepoint:syscalls:sys_exit_execveat
/has_key(@path, curtask)/
{
	if (args.ret < 0) {
		out(ppid, uid, path = str(@path[curtask]), ret = args.ret);
	}
	delete(@path, curtask);
}

end { clear(@path) }
