#!/usr/bin/env ktrace
// funclatency: how long functions take, as a histogram for each
//
//   ktrace tool funclatency vfs_read --duration 10s
//   ktrace tool funclatency --functions='ext4_*_iter,vfs_fsync' --follow -c 'git gc'
//   ktrace tool funclatency ./server:main.handle -p 4121

macro tally(@nsecs, $took) {
	if ($took >= getopt("min-nsecs", 0, "leave out the calls that are quicker than this")) {
		@nsecs[func] = hist($took);
	}
}

begin { assert(getopt("functions", "", "names or globs, of the kernel or as PROGRAM:FUNCTION, with commas between") != "", "--functions is empty") }

// Calls nest, so each thread has a stack of times.
kprobe:${functions}
{
	$depth = @depth[curtask] + 1;
	@depth[curtask] = $depth;
	@entered[curtask, $depth] = nsecs;
}

kretprobe:${functions}
/has_key(@depth, curtask)/
{
	$now = nsecs;
	$depth = @depth[curtask];
	$took = $now - @entered[curtask, $depth];
	delete(@entered, (curtask, $depth));
	if ($depth > 1) {
		@depth[curtask] = $depth - 1;
	} else {
		delete(@depth, curtask);
	}
	tally(@nsecs, $took);
}

// A call that an exception or a longjmp ends keeps its key, until another takes its place on the stack.
uprobe:${functions} { @called[call_id, func] = nsecs; }

uretprobe:${functions}
/has_key(@called, (call_id, func))/
{
	$took = nsecs - @called[call_id, func];
	delete(@called, (call_id, func));
	tally(@nsecs, $took);
}

end {
	clear(@depth);
	clear(@entered);
	clear(@called);
}
