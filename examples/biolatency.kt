#!/usr/bin/env ktrace
// biolatency: how long each disk takes over its requests, as a histogram
//
//   ktrace tool biolatency --duration 10s
//   ktrace tool biolatency --disk=nvme0n1 --follow -c sync

// With --follow, this is what makes a request the command's own.
rawtracepoint:block_rq_insert,
rawtracepoint:block_rq_issue
{
	@issued[arg0] = nsecs;
}

// A queued request may be issued by a kernel thread, and ends in an interrupt.
rawtracepoint:block_rq_issue
/any_task && has_key(@issued, arg0)/
{
	@issued[arg0] = nsecs;
}

rawtracepoint:block_rq_merge
/any_task/
{
	$had = delete(@issued, arg0);
}

rawtracepoint:block_rq_complete
/any_task && has_key(@issued, arg0)/
{
	$took = nsecs - @issued[arg0];
	delete(@issued, arg0);
	$disk = ((struct request *)arg0).q.disk.disk_name;
	$wanted = getopt("disk", "", "measure only the disk with this name");
	if ($wanted == "" || $disk == $wanted) {
		@usecs[$disk] = hist($took / 1000);
	}
}

end { clear(@issued) }
