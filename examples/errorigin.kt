#!/usr/bin/env ktrace
// errorigin: which kernel function a failing system call's error comes from
//
//   ktrace tool errorigin mount --follow -c 'mount /dev/sdb1 /mnt'
//   ktrace tool errorigin write ext4_file_write_iter --levels 6 -p 4121
//   ktrace tool errorigin bpf '*_alloc_check,map_create' --follow -c ./loader
//
// The deepest function to return an error is shown at once, while its arguments
// can still be read. When the system call ends, a second record names that
// function as the origin, or says that the kernel handled its error.

config = { callees_of = "syscall,functions" }

begin {
	assert(getopt("syscall", "", "the system call, such as bpf or openat") != "", "--syscall is empty");
	$_ = getopt("functions", "", "the kernel functions to look in: names or globs, with commas between. Without any, it looks in what the call calls");
	assert(getopt("levels", 0, "also look in this many levels of what the call and those functions call") >= 0, "--levels is negative");
	$_ = getopt("callees", "", "probe just these functions, and read no code");
}

// @depth counts the probed functions that a thread in the system call has entered and not left.
// @error is the last error shown, and @reached the least depth that it has been passed up to.
tracepoint:syscalls:sys_enter_${syscall}
{
	@depth[tid] = 0;
}

kprobe:${callees}
/has_key(@depth, tid)/
{
	@depth[tid]++;
}

kretprobe:${callees}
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
	// A function that was handed the last error, such as one that ends an I/O, has not raised it.
	$error = (int32)retval;
	$handed = $error == (int32)@raised[tid] &&
		($error == (int32)arg0 || $error == (int32)arg1 || $error == (int32)arg2 || $error == (int32)arg3 || $error == (int32)arg4);
	if ($handed) {
		@error[tid] = retval;
	} else if (retval != @error[tid] || $depth >= @reached[tid]) {
		@error[tid] = retval;
		@raised[tid] = retval;
		@origin[tid] = func;
		out(function = func, args, errno = @error[tid], kstack, branches);
	}
	@reached[tid] = $depth;
}

tracepoint:raw_syscalls:sys_exit
/has_key(@depth, tid)/
{
	$shown = has_key(@origin, tid);
	$ret = (int64)args.ret;
	if ($shown && $ret < 0 && $ret == @error[tid]) {
		out(ret = $ret, origin = @origin[tid]);
	} else if ($ret < 0 && $ret >= -4095) {
		out(ret = $ret, origin = "none of the probed functions");
	} else if ($shown) {
		out(ret = $ret, handled = @origin[tid]);
	}
	delete(@depth, tid);
	if ($shown) {
		delete(@error, tid);
		delete(@raised, tid);
		delete(@reached, tid);
		delete(@origin, tid);
	}
}

end {
	clear(@depth);
	clear(@error);
	clear(@raised);
	clear(@reached);
	clear(@origin);
}
