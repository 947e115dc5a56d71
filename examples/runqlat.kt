#!/usr/bin/env ktrace
// runqlat: how long threads that are ready to run wait for a CPU, as a histogram
//
//   ktrace tool runqlat --duration 10s
//   ktrace tool runqlat --by-name --follow -c 'make -j8'

// These are raw tracepoints, since the kernel skips the others when they interrupt a BPF program.
// @ready has each thread that is off its CPU: since when it could run, or 0 while it sleeps.

macro tally(@usecs, @usecs_by_name, $task, $since) {
	if ($since != 0 && getopt("by-name", false, "keep a histogram for each thread name")) {
		$comm = ((struct task_struct *)$task).comm;
		@usecs_by_name[$comm] = hist((nsecs - $since) / 1000);
	} else if ($since != 0) {
		@usecs = hist((nsecs - $since) / 1000);
	}
}

rawtracepoint:sched_wakeup_new
{
	@ready[arg0] = nsecs;
}

// arg0 says that the thread was preempted, and 0x80 is TASK_DEAD.
rawtracepoint:sched_switch
/curtask.pid != 0 && (curtask.__state & 0x80) == 0/
{
	@ready[arg1] = (uint8)arg0 != 0 || curtask.__state == 0 ? nsecs : 0;
}

// A thread is woken, and given a CPU, by some other thread.
rawtracepoint:sched_wakeup
/any_task && has_key(@ready, arg0) && @ready[arg0] == 0/
{
	@ready[arg0] = nsecs;
}

rawtracepoint:sched_switch
/any_task && has_key(@ready, arg2)/
{
	$since = @ready[arg2];
	delete(@ready, arg2);
	$task = (uint64)arg2;
	tally(@usecs, @usecs_by_name, $task, $since);
}

// A wait that has not ended counts as far as it has gone.
end {
	for ($waiting : @ready) {
		$task = (uint64)$waiting.0;
		$since = $waiting.1;
		tally(@usecs, @usecs_by_name, $task, $since);
	}
	clear(@ready);
}
