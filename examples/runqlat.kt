#!/usr/bin/env ktrace
// runqlat: how long threads that are ready to run wait for a CPU, as a histogram
//
//   ktrace tool runqlat --duration 10s
//   ktrace tool runqlat --by-name --follow -c 'make -j8'

// @ready has each thread that is off its CPU: since when it could run, or 0 while it sleeps.

tracepoint:sched:sched_wakeup_new
{
	@ready[args.pid] = nsecs;
}

// The low byte of the state is 0 for a thread that can still run, and 0x30 is for the dead.
tracepoint:sched:sched_switch
/args.prev_pid != 0 && (args.prev_state & 0x30) == 0/
{
	@ready[args.prev_pid] = (args.prev_state & 0xff) == 0 ? nsecs : 0;
}

// A thread is woken, and given a CPU, by some other thread.
tracepoint:sched:sched_wakeup
/any_task && has_key(@ready, args.pid) && @ready[args.pid] == 0/
{
	@ready[args.pid] = nsecs;
}

tracepoint:sched:sched_switch
/any_task && has_key(@ready, args.next_pid)/
{
	$since = @ready[args.next_pid];
	delete(@ready, args.next_pid);
	if ($since == 0) {
		return;
	}
	if (getopt("by-name", false, "keep a histogram for each thread name")) {
		@usecs_by_name[args.next_comm] = hist((nsecs - $since) / 1000);
	} else {
		@usecs = hist((nsecs - $since) / 1000);
	}
}

end { clear(@ready) }
