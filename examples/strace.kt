#!/usr/bin/env ktrace
// strace: the system calls of a command, decoded, without ever stopping it
//
//   ktrace tool strace cat /etc/hostname
//   ktrace tool strace --calls='open*,%network' --failed -p 4121
//
// As a built-in tool it needs -c or -p, and -c implies --follow.

config = { terminal_format = calls; show_blocked = true }

let @totals = hash(1024);

begin { assert(getopt("calls", "*", "the system calls to show: names, globs or classes such as %file, with commas between") != "", "--calls is empty") }

macro slower() { getopt("slower", 0, "show only the calls that take longer than this, such as 10ms") }
macro failed() { getopt("failed", false, "show only the calls that fail") }
macro summary() { getopt("summary", false, "show only a table of the calls' counts and times") }
macro picks() { slower() > 0 || failed() }

// The number is kept, since an execveat that succeeds comes back as an execve.
macro enter(@began, $number) {
	if (picks() || summary()) {
		@began[curtask] = (nsecs, $number);
	}
	if (picks() && !summary()) {
		speculate();
	}
}

// leave gives whether the call is one of those that are asked for.
macro leave(@began, @totals, @count, @errors, $result) {
	$wanted = true;
	if (picks() || summary()) {
		$call = @began[curtask];
		$took = nsecs - $call.0;
		$has_failed = $result < 0 && $result >= -4095;
		$wanted = delete(@began, curtask) && $took >= slower() && (!failed() || $has_failed);
		if (summary() && $wanted) {
			$name = syscall_name($call.1);
			@totals[$name] += $took;
			@count[$name]++;
			@errors[$name] += $has_failed;
		}
	}
	$wanted && !summary()
}

macro settle($shown) {
	if (picks() && !summary()) {
		if ($shown) { commit() } else { discard() }
	}
}

macro results() { getopt("results", true, "show what each call returns") }

tracepoint:syscalls:sys_enter_${calls}
{
	$number = (int64)syscall_number;
	enter(@began, $number);
	if (!summary()) {
		out(args);
	}
}

tracepoint:syscalls:sys_exit_${calls}
{
	$result = syscall_result;
	$shown = leave(@began, @totals, @count, @errors, $result);
	if ($shown && results()) {
		out(args);
	}
	settle($shown);
}

// A call that the kernel lacks has no tracepoints of its own.
rawtracepoint:sys_enter
/!syscall_has_tracepoint(arg1) && !in_32bit_call && getopt("calls", "*") == "*"/
{
	$number = (int64)arg1;
	@unknown[curtask] = true;
	@met_unknown = true;
	enter(@began, $number);
	if (!summary()) {
		out(call = syscall_name($number));
	}
}

rawtracepoint:sys_exit
/@met_unknown && delete(@unknown, curtask)/
{
	$result = (int64)arg1;
	$shown = leave(@began, @totals, @count, @errors, $result);
	if ($shown && results()) {
		out(ret = $result);
	}
	settle($shown);
}

// A thread that is only told to die with the others gets no details.
rawtracepoint:signal_deliver
/!summary() && arg1 > 1/
{
	$info = (struct kernel_siginfo *)arg1;
	$sig = (int32)arg0;
	$is_fault = $info.si_code > 0 && $info.si_code < 128 && ($sig == SIGSEGV || $sig == SIGBUS || $sig == SIGILL || $sig == SIGFPE);
	if ($is_fault) {
		out(sig = $sig, code = (int32)$info.si_code, addr = (uint64)$info._sifields._sigfault._addr);
	} else if ($info.si_code <= 0 || $sig == SIGCHLD) {
		out(sig = $sig, code = (int32)$info.si_code, from = (int32)$info._sifields._kill._pid);
	} else {
		out(sig = $sig, code = (int32)$info.si_code);
	}
}

tracepoint:sched:sched_process_exit
{
	if (picks() || summary()) {
		$_ = delete(@began, curtask);
		discard();
	}
	if (!summary() && pid == tid) {
		out(status = (int32)curtask.exit_code);
	}
}

// The kernel has no tracepoints for these calls.
rawtracepoint:sys_enter
/in_32bit_call && !has_key(@told, pid)/
{
	@told[pid] = 1;
	warnf("%s/%d makes 32-bit system calls, which are not shown; the syscalls tool counts them", comm, pid);
}

end {
	if (summary()) {
		printf("%12s %12s %9s %9s  %s\n", "total us", "us a call", "calls", "errors", "system call");
	}
	// The longest first.
	for ($_ : 0..len(@totals)) {
		$longest = ("", (uint64)0);
		for ($each : @totals) {
			if ($each.1 >= $longest.1) {
				$longest = $each;
			}
		}
		$name = $longest.0;
		printf("%12lu %12lu %9lu %9lu  %s\n", $longest.1 / 1000, $longest.1 / 1000 / @count[$name], @count[$name], @errors[$name], $name);
		delete(@totals, $name);
	}
	clear(@began);
	clear(@count);
	clear(@errors);
	clear(@told);
	clear(@unknown);
	clear(@met_unknown);
}
