#!/usr/bin/env ktrace
// funclatency: how long kernel functions take, as a histogram for each
//
//   ktrace tool funclatency vfs_read --duration 10s
//   ktrace tool funclatency --functions='ext4_*_iter,vfs_fsync' --follow -c 'git gc'

begin { assert(getopt("functions", "", "the kernel functions: names or globs, with commas between") != "", "--functions is empty") }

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
	if ($took >= getopt("min-nsecs", 0, "leave out the calls that are quicker than this")) {
		@nsecs[func] = hist($took);
	}
}

end {
	clear(@depth);
	clear(@entered);
}
