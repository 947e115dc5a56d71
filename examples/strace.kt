#!/usr/bin/env ktrace
// strace: the system calls of a command, decoded, without ever stopping it
//
//   ktrace tool strace -c 'cat /etc/hostname'
//   ktrace tool strace --calls='open*,connect' -p 4121
//
// As a built-in tool it needs -c or -p, and -c implies --follow.

begin { assert(getopt("calls", "*", "the system calls to show: names or globs, with commas between") != "", "--calls is empty") }

tracepoint:syscalls:sys_enter_${calls} < out(args) >

tracepoint:syscalls:sys_exit_${calls}
/getopt("results", true, "show what each call returns")/
< out(args) >

// The kernel has no tracepoints for these calls.
rawtracepoint:sys_enter
/in_32bit_call && !has_key(@told, pid)/
{
	@told[pid] = 1;
	warnf("%s/%d makes 32-bit system calls, which are not shown; the syscalls tool counts them", comm, pid);
}

end { clear(@told) }
