#!/usr/bin/env ktrace
// offcpu: where threads block, and for how many microseconds, by stack
//
//   ktrace tool offcpu -p 4121 --duration 10s
//   ktrace tool offcpu --follow -c 'git status' -f flame -o blocked.html

macro native() { getopt("native", false, "leave out the frames of Python, Java, Node, Ruby and PHP") }

// arg0 says that the thread was preempted, and 0x80 is TASK_DEAD.
rawtracepoint:sched_switch
/curtask.pid != 0 && (curtask.__state & 0x80) == 0/
{
	$blocked = (uint8)arg0 == 0 && curtask.__state != 0;
	if ($blocked || getopt("preempted", false, "also count the time after a thread is preempted")) {
		@left[arg1] = (nsecs, comm, kstack, native() ? ustack(400) : ustack(mixed, 400));
	}
}

// The member's width differs between kernels, and its first byte has all of it.
macro on_cpu($task) { *(uint8 *)((uint64)$task + offsetof(struct task_struct, on_cpu)) != 0 }

// The threads that were blocked already count from the start. 0x0f has the bits of the states that wait.
iter:task
/is_traced(ctx.task) && !has_cpid/
{
	$task = ctx.task;
	$switches = $task.nvcsw + $task.nivcsw;
	if (($task.__state & 0x0f) != 0 && !on_cpu($task) && !has_key(@left, (uint64)$task)) {
		$now = nsecs;
		@left[(uint64)$task] = ($now, $task.comm, kstack, native() ? ustack(400) : ustack(mixed, 400));
		// One that has been given a CPU meanwhile was not in the map then.
		if ((on_cpu($task) || $task.nvcsw + $task.nivcsw != $switches) && @left[(uint64)$task].0 == $now) {
			$_ = delete(@left, (uint64)$task);
		}
	}
}

macro tally(@usecs, $left) {
	$away = (nsecs - $left.0) / 1000;
	if ($away >= getopt("min-usecs", 0, "leave out the waits that are shorter than this")) {
		@usecs[$left.1, $left.2, $left.3] = sum($away);
	}
}

// A thread is given its CPU back by some other thread.
rawtracepoint:sched_switch
/any_task && has_key(@left, arg2)/
{
	$left = @left[arg2];
	delete(@left, arg2);
	tally(@usecs, $left);
}

// A wait that has not ended counts as far as it has gone.
end {
	for ($waiting : @left) {
		$left = $waiting.1;
		tally(@usecs, $left);
	}
	clear(@left);
}
