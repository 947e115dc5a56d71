#!/usr/bin/env ktrace
// errorigin: which kernel function a failing system call's error comes from
//
//   ktrace tool errorigin bpf '*_alloc_check,map_create' --follow -c ./loader
//   ktrace tool errorigin --syscall=mount --functions='ext4_*,vfs_*'
//
// The deepest function to return an error is shown at once, while its arguments
// can still be read. When the system call ends, a second record names that
// function as the origin, or says that the kernel handled its error.

begin {
	assert(getopt("syscall", "", "the system call, such as bpf or openat") != "", "--syscall is empty");
	assert(getopt("functions", "", "the kernel functions to look in: names or globs, with commas between") != "", "--functions is empty");
}

// @depth counts the probed functions that a thread in the system call has entered and not left.
// @error is the last error shown, and @reached the least depth that it has been passed up to.
tracepoint:syscalls:sys_enter_${syscall}
{
	@depth[tid] = 0;
}

kprobe:${functions}
/has_key(@depth, tid)/
{
	@depth[tid]++;
}

kretprobe:${functions}
/has_key(@depth, tid)/
{
	$depth = @depth[tid];
	@depth[tid] = $depth - 1;
	if (retval >= 0 || retval < -4095) {
		// A caller that succeeds has handled the error.
		if (has_key(@reached, tid) && $depth < @reached[tid]) {
			@error[tid] = 0;
		}
		return;
	}
	if (retval != @error[tid] || $depth >= @reached[tid]) {
		@error[tid] = retval;
		@origin[tid] = func;
		out(function = func, args, errno = @error[tid], kstack, branches);
	}
	@reached[tid] = $depth;
}

tracepoint:raw_syscalls:sys_exit
/has_key(@depth, tid)/
{
	$shown = has_key(@origin, tid);
	if ($shown && args.ret < 0 && args.ret == @error[tid]) {
		out(ret = args.ret, origin = @origin[tid]);
	} else if (args.ret < 0 && args.ret >= -4095) {
		out(ret = args.ret, origin = "none of the probed functions");
	} else if ($shown) {
		out(ret = args.ret, handled = @origin[tid]);
	}
	delete(@depth, tid);
	if ($shown) {
		delete(@error, tid);
		delete(@reached, tid);
		delete(@origin, tid);
	}
}

end {
	clear(@depth);
	clear(@error);
	clear(@reached);
	clear(@origin);
}
