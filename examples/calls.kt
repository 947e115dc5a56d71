#!/usr/bin/env ktrace
// calls: the tree of calls under a kernel function, a system call or a program's function
//
//   ktrace tool calls fsync --slower 10ms --functions ext4_sync_file
//   ktrace tool calls ./server:main.handle --failed --args -p 4121

config = { format = calls; callees_of = "root,functions"; missing_probes = "warn" }

begin {
	assert(getopt("root", "", "a function of the kernel, a system call, or PROGRAM:FUNCTION") != "", "--root is empty");
	assert(getopt("levels", 3, "how many levels of calls to look for in the code") > 0, "--levels must be at least 1");
	$_ = getopt("functions", "", "also the calls of these, such as the targets of pointers: names or globs, with commas between");
	$_ = getopt("callees", "", "probe just these functions, and read no code");
}

macro slower() { getopt("slower", 0, "show only the trees that take longer than this, such as 10ms") }
macro failed() { getopt("failed", false, "show only the trees whose root returns a negative number, a Go error or a Rust Err") }

macro begin_tree(@began) {
	@began[task_id] = nsecs;
	if (slower() > 0 || failed()) {
		speculate();
	}
}

macro end_tree(@began) {
	if (slower() > 0 || failed()) {
		if (nsecs - @began[task_id] < slower()) {
			discard();
		} else if (!failed() || retval < 0 && retval >= -4095) {
			commit();
		} else {
			commit_on_error();
		}
	}
	$_ = delete(@began, task_id);
}

// A root may call itself. In the kernel every call returns, so a count finds the outermost.
kprobe:${root} {
	if (@depth[task_id]++ == 0) {
		begin_tree(@began);
	}
}

uprobe:${root} /!has_key(@root, task_id) || @root[task_id] == call_id/ {
	@root[task_id] = call_id;
	begin_tree(@began);
}

kprobe:${callees}, uprobe:${callees} /has_key(@began, task_id)/ {
	if (getopt("args", false, "show the arguments")) {
		out(args);
	} else {
		out();
	}
}

kretprobe:${callees}, uretprobe:${callees} /has_key(@began, task_id)/ < out(retval) >

kretprobe:${root} /has_key(@depth, task_id)/ {
	if (--@depth[task_id] == 0) {
		delete(@depth, task_id);
		end_tree(@began);
	}
}

uretprobe:${root} /@root[task_id] == call_id/ {
	delete(@root, task_id);
	end_tree(@began);
}

end {
	clear(@began);
	clear(@root);
	clear(@depth);
}
