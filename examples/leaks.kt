#!/usr/bin/env ktrace
// leaks: the memory, descriptors and threads that a process has gained and still holds, by stack
//
//   ktrace tool leaks -p 4121 --duration 60s
//   ktrace tool leaks --exact --older 10s -p 4121
//
// It follows every block for as long as that takes less than 6% of one CPU. Past that it
// samples in short windows, and the figures are estimates. --exact never samples.

// ktrace's own code takes these records, each by its first name. It also names the probes, and takes those
// in programs off between windows.
config = { tool = leaks }

let @asked = lruhash(16384);

begin {
	_ = getopt("exact", false, "follow every block, however much that slows the process");
	out(older = getopt("older", 0, "leave out what is younger than this at the end, such as 10s"));
	_ = getopt("malloc", "", "further functions that work like malloc, as PROGRAM:FUNCTION");
	_ = getopt("free", "", "further functions that work like free");
	_ = getopt("calloc", "", "likewise for calloc");
	_ = getopt("realloc", "", "likewise for realloc");
	_ = getopt("memalign", "", "likewise for memalign");
	_ = getopt("posix_memalign", "", "likewise for posix_memalign");
	_ = getopt("go", "", "likewise for Go's runtime.mallocgc");
	_ = getopt("opening", "", "further system calls that return a descriptor");
	_ = getopt("pymalloc", "", "further places at which Python takes a block from a pool");
	_ = getopt("pyborn", "", "further places at which Python starts an object that is in a register below r8");
	_ = getopt("pyborn8", "", "likewise, from r8 on");
}

interval:ms:50 { out(tick = true) }

// The heap. A call asks for a size, may replace a block, and may say where to put the address.

// A breakpoint takes up to this many nanoseconds before its probe runs. A stack takes more, which is measured.
macro trap() { (uint64)6000 }

macro ask(@asked, @spent, size, old, result) {
	@spent = sum(trap());
	@asked[pid, call_id] = ((uint64)size, (uint64)old, (uint64)result, old != 0 ? nsecs : (uint64)0);
}

uprobe:${malloc} { ask(@asked, @spent, arg0, 0, 0) }
uprobe:${calloc} { ask(@asked, @spent, arg0 * arg1, 0, 0) }
uprobe:${realloc} { ask(@asked, @spent, arg1, arg0, 0) }
uprobe:${memalign} { ask(@asked, @spent, arg1, 0, 0) }
uprobe:${posix_memalign} { ask(@asked, @spent, arg2, 0, arg0) }
uprobe:${go} { ask(@asked, @spent, reg("go0"), 0, 0) }

uretprobe:${malloc}, uretprobe:${calloc}, uretprobe:${realloc}, uretprobe:${memalign}, uretprobe:${posix_memalign}, uretprobe:${go} {
	$began = nsecs;
	$call = @asked[pid, call_id];
	if (!delete(@asked, (pid, call_id))) {
		@spent = sum(trap());
		return;
	}
	$block = (uint64)retval;
	if ($call.2 != 0) {
		$block = (int32)$block == 0 ? *(uint64 *)$call.2 : (uint64)0;
	}
	// Another thread may have been given the old address since the call began.
	if ($call.1 != 0 && ($block != 0 || $call.0 == 0)) {
		out(replaced = $call.1, since = $call.3);
	}
	if ($block != 0) {
		out(allocated = $block, size = $call.0, stack = ustack(mixed));
	}
	@spent = sum(trap() + nsecs - $began);
}

uprobe:${free} {
	@spent = sum(trap());
	if (arg0 != 0) {
		out(freed = arg0);
	}
}

// Each of these follows a load from the pool and a comparison. The load's bytes say which register has the pool.
uprobe:${pymalloc} {
	$began = nsecs;
	$code = *(uint64 *)(reg("ip") - 8);
	$n = ($code >> 16 & 0xff) == 0x8b ? ($code >> 5 & 8) | ($code >> 24 & 7) : 12;
	$pool = $n == 0 ? reg("ax") : $n == 1 ? reg("cx") : $n == 2 ? reg("dx") : $n == 3 ? reg("bx") : $n == 5 ? reg("bp")
		: $n == 6 ? reg("si") : $n == 7 ? reg("di") : $n == 8 ? reg("r8") : $n == 9 ? reg("r9") : $n == 10 ? reg("r10")
		: $n == 11 ? reg("r11") : $n == 12 ? reg("r12") : $n == 13 ? reg("r13") : $n == 14 ? reg("r14") : reg("r15");
	// It is no pool if none of this size has room.
	if (($pool & 4095) == 0) {
		$size = ((uint64)*(uint32 *)($pool + 36) + 1) * 16;
		$block = *(uint64 *)($pool + 8);
		out(pooled = $block, size = $size, stack = ustack(mixed), pool_size = $size + *(uint32 *)($pool + 44));
	}
	@spent = sum(trap() + nsecs - $began);
}

// Python keeps dead objects of some types for its next ones. Each of these gives an object its first reference.
// The breakpoint lies on the byte that tells the two sets of registers apart.
macro born(@spent, object) {
	$began = nsecs;
	out(born = (uint64)object, stack = ustack(mixed));
	@spent = sum(trap() + nsecs - $began);
}

uprobe:${pyborn} {
	$n = *(uint8 *)(reg("ip") + 2) & 7;
	born(@spent, $n == 0 ? reg("ax") : $n == 1 ? reg("cx") : $n == 2 ? reg("dx") : $n == 3 ? reg("bx") : $n == 5 ? reg("bp") : $n == 6 ? reg("si") : reg("di"));
}

uprobe:${pyborn8} {
	$n = *(uint8 *)(reg("ip") + 2) & 7;
	born(@spent, $n == 0 ? reg("r8") : $n == 1 ? reg("r9") : $n == 2 ? reg("r10") : $n == 3 ? reg("r11")
		: $n == 4 ? reg("r12") : $n == 5 ? reg("r13") : $n == 6 ? reg("r14") : reg("r15"));
}

// Probes slow a process, so time does not say how much of its work a window has seen. These do.
// A fault on code is left out, since taking a breakpoint away causes one.

software:page-faults:1 /ctx.addr != reg("ip")/ {
	@faults[pid] = count();
	// Some of the pages are a lead to the growth that no block explains.
	if ((ctx.addr >> 12) % 31 == 0) {
		out(touched = (uint64)ctx.addr, stack = ustack(mixed));
	}
}

rawtracepoint:sys_enter {
	@calls[pid] = count();
	// Before Linux 6.16 a thread can be joined, and its process end, before it gets to sched_process_exit.
	if (arg1 == syscall_id("exit") && !in_32bit_call) {
		out(ended = (uint32)curtask.pid);
	}
}

// Mappings, descriptors and threads are always followed.

// The flags are MAP_ANONYMOUS without MAP_STACK.
tracepoint:syscalls:sys_exit_mmap /args.ret > 0 && (args.flags & 0x20020) == 0x20 && args.prot != 0/ {
	out(mapped = (uint64)args.ret, size = (uint64)args.len, stack = ustack(mixed));
}

tracepoint:syscalls:sys_enter_munmap { out(unmapped = (uint64)args.addr, size = (uint64)args.len) }

tracepoint:syscalls:sys_exit_mremap /args.ret > 0/ {
	out(remapped = (uint64)args.ret, size = (uint64)args.new_len, from = (uint64)args.addr, old_size = (uint64)args.old_len, stack = ustack(mixed));
}

tracepoint:syscalls:sys_exit_${opening} /syscall_result >= 0/ { out(opened = (uint32)syscall_result, stack = ustack(mixed)) }

// These are F_DUPFD and F_DUPFD_CLOEXEC.
tracepoint:syscalls:sys_exit_fcntl /args.ret >= 0 && (args.cmd == 0 || args.cmd == 1030)/ { out(opened = (uint32)args.ret, stack = ustack(mixed)) }

tracepoint:syscalls:sys_exit_pipe* /args.ret == 0/ { $both = *(uint64 *)args.fildes; out(paired = $both, stack = ustack(mixed)) }
tracepoint:syscalls:sys_exit_socketpair /args.ret == 0/ { $both = *(uint64 *)args.usockvec; out(paired = $both, stack = ustack(mixed)) }

tracepoint:syscalls:sys_enter_close { out(closed = (uint32)args.fd, last = (uint32)args.fd) }

// With the flag 4 they are only marked, to be closed at an exec.
tracepoint:syscalls:sys_enter_close_range /(args.flags & 4) == 0/ { out(closed = (uint32)args.fd, last = (uint32)args.max_fd) }

tracepoint:task:task_newtask /(args.clone_flags & CLONE_THREAD) != 0/ { out(started = (uint32)args.pid, stack = ustack(mixed)) }

// The threads that end with their process were never ended by it. The flag is SIGNAL_GROUP_EXIT.
rawtracepoint:sched_process_exit /(curtask.signal.flags & 4) == 0/ { out(ended = (uint32)curtask.pid) }

rawtracepoint:sched_process_exit /curtask.signal.live.counter == 0/ {
	out(exited = true);
	_ = delete(@faults, pid);
	_ = delete(@calls, pid);
}

rawtracepoint:sched_process_exec { out(executed = true) }

end { clear(@asked); clear(@spent); clear(@faults); clear(@calls) }
