#!/usr/bin/env ktrace
// offcpu: where threads block, and for how many microseconds, by stack
//
//   ktrace tool offcpu -p 4121 --duration 10s
//   ktrace tool offcpu --follow -c 'git status' -f flame -o blocked.html

// The low byte of the state is 0 for a thread that can still run, and 0x30 is for the dead.
tracepoint:sched:sched_switch
/args.prev_pid != 0 && (args.prev_state & 0x30) == 0/
{
	if ((args.prev_state & 0xff) != 0 || getopt("preempted", false, "also count the time after a thread is preempted")) {
		@left[args.prev_pid] = (nsecs, comm, kstack, ustack);
	}
}

// A thread is given its CPU back by some other thread.
tracepoint:sched:sched_switch
/any_task && has_key(@left, args.next_pid)/
{
	$left = @left[args.next_pid];
	delete(@left, args.next_pid);
	$away = (nsecs - $left.0) / 1000;
	if ($away >= getopt("min-usecs", 0, "leave out the waits that are shorter than this")) {
		@usecs[$left.1, $left.2, $left.3] = sum($away);
	}
}

end { clear(@left) }
