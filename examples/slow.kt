#!/usr/bin/env ktrace
// slow: why a call or a request was slow, followed to whatever it waited for
//
//   ktrace tool slow ./server:main.handle --slower 100ms -p server
//   ktrace tool slow --slower 100ms -p nginx,python3 --follow
//
// Given no function or system call, it times requests, from their arrival on a server's socket
// to the reply. Without --slower it explains the slowest 1%, when the run ends.

// ktrace's own code takes these records, each by its first name, and keeps their recent history.
config = { tool = slow; max_strlen = 256 }

let @left = hash(65536);
let @woken = hash(65536);
let @owes_stack = lruhash(16384);
let @open = lruhash(16384);
let @sent = lruhash(4096);
let @more = lruhash(4096);
let @called = lruhash(16384);

macro slower() { getopt("slower", 0, "explain those that take longer than this, such as 100ms") }
macro times_requests() { getopt("root", "", "a function of the kernel, a system call, or PROGRAM:FUNCTION") == "" && getopt("syscall", "", "a system call") == "" }
macro follows_go() { getopt("go", "", "the Go programs whose goroutines to follow; found by default") != "" }
macro reads_tls() { getopt("libssl", "", "the copies of libssl to read plain text from; found by default") != "" || getopt("gotls", "", "likewise, the Go programs that use TLS") != "" }

begin {
	assert(getopt("hz", 499, "samples a second on each CPU") > 0, "--hz must be above 0");
	_ = getopt("tls", true, "label requests over TLS by their plain text, which takes uprobes");
	_ = getopt("arguments", false, "show a query string's values, SQL's literals and a command's arguments, which can be secret");
}

// The units.

// A sixteenth of a power of two.
macro bucket($took) {
	$rest = (uint64)$took;
	$bucket = (uint64)0;
	if ($rest >= 1 << 36) { $rest >>= 32; $bucket += 32 * 16; }
	if ($rest >= 1 << 20) { $rest >>= 16; $bucket += 16 * 16; }
	if ($rest >= 1 << 12) { $rest >>= 8; $bucket += 8 * 16; }
	if ($rest >= 1 << 8) { $rest >>= 4; $bucket += 4 * 16; }
	if ($rest >= 1 << 6) { $rest >>= 2; $bucket += 2 * 16; }
	if ($rest >= 1 << 5) { $rest >>= 1; $bucket += 16; }
	$bucket + $rest
}

macro is_slow(@latency_ns, @sizes, @least, $took) {
	@latency_ns = quantiles($took);
	if (slower() > 0) {
		$took >= slower()
	} else {
		$bucket = bucket($took);
		@sizes[$bucket]++;
		$bucket >= @least
	}
}

// The slowest 1% of the whole run are taken from the slowest 3% so far.
interval:ms:100 {
	out(tick = true);
	if (slower() == 0) {
		$all = (uint64)0;
		for ($size : @sizes) { $all += (uint64)$size.1; }
		$below = (uint64)0;
		for ($bucket : 0..1024) {
			$below += (uint64)@sizes[(uint64)$bucket];
			if ($below * 100 >= $all * 97) {
				@least = (uint64)$bucket;
				break;
			}
		}
	}
}

macro end_call(@called, @latency_ns, @sizes, @least, $call) {
	$took = nsecs - @called[$call];
	if (delete(@called, $call) && is_slow(@latency_ns, @sizes, @least, $took)) {
		out(call = (int32)curtask.pid, took = $took);
	}
}

uprobe:${root} { @called[call_id] = nsecs; }
uretprobe:${root} { $call = call_id; end_call(@called, @latency_ns, @sizes, @least, $call); }

// Of a kernel function that calls itself, the outermost call counts.
kprobe:${root} /@depth[curtask]++ == 0/ { @called[(uint64)curtask] = nsecs; }

kretprobe:${root} /has_key(@depth, curtask) && --@depth[curtask] == 0/ {
	delete(@depth, curtask);
	$call = (uint64)curtask;
	end_call(@called, @latency_ns, @sizes, @least, $call);
}

tracepoint:syscalls:sys_enter_${syscall} { @called[(uint64)curtask] = nsecs; }
tracepoint:syscalls:sys_exit_${syscall} { $call = (uint64)curtask; end_call(@called, @latency_ns, @sizes, @least, $call); }

// Requests. A connection is known by its socket's inode, and its times are monotonic, as TCP's are.

// An accepted socket has its listener's backlog, or its address.
macro is_accepted($sk) {
	$sk.sk_type == SOCK_STREAM && ($sk.__sk_common.skc_family == AF_UNIX ? ((struct unix_sock *)$sk).addr != 0 : $sk.sk_max_ack_backlog != 0)
}

// TCP has the exact time of its last packet, and the tick of its last data. Neither gives a time before the request came.
macro time_queued($sk, $now) {
	if ($sk.sk_protocol == IPPROTO_TCP) {
		$exact = (int64)$now - (int64)(((struct tcp_sock *)$sk).tcp_mstamp + 1) * 1000;
		$ticks = (int64)(int32)((uint32)jiffies - ((struct inet_connection_sock *)$sk).icsk_ack.lrcvtime);
		$rough = ($ticks - 1) * (1000000000 / (int64)HZ);
		$most = $exact > $rough ? $exact : $rough;
		$most > 0 ? (uint64)$most : (uint64)0
	} else {
		(uint64)0
	}
}

// Go polls its sockets, so a packet may wake no thread. Its sender is found by the end that it goes to.
macro end_of($sk, peers) {
	$addresses = (uint64)$sk.__sk_common.skc_daddr << 32 | $sk.__sk_common.skc_rcv_saddr;
	$ports = (uint32)bswap((uint16)$sk.__sk_common.skc_dport) << 16 | $sk.__sk_common.skc_num;
	if ($sk.__sk_common.skc_family == AF_UNIX) {
		((uint64)(peers ? ((struct unix_sock *)$sk).peer : $sk), (uint32)0)
	} else if (peers) {
		((uint64)($addresses >> 32 | $addresses << 32), (uint32)($ports >> 16 | $ports << 16))
	} else {
		((uint64)$addresses, (uint32)$ports)
	}
}

// The first two reads of a request give its label, and the others only its length.
macro read_more(@more, $inode, $taken, $data, $size) {
	$before = @more[$inode];
	if ($before.0 == $taken) {
		@more[$inode] = ($taken, $before.1 + $size, $before.2);
	} else {
		@more[$inode] = ($taken, $size, buf($data, $size < 256 ? $size : 256));
	}
}

macro on_data(@open, @more, @last_read, $sk, $inode, $data, $size) {
	$is_request = times_requests() && is_accepted($sk);
	if (reads_tls()) {
		@last_read[curtask] = $is_request ? $inode : (uint64)0;
	}
	if ($is_request && !has_key(@open, $inode)) {
		$now = nsecs(monotonic);
		@open[$inode] = ($now, time_queued($sk, $now), (int32)curtask.pid, false, $size, buf($data, $size < 256 ? $size : 256));
	} else if ($is_request && !@open[$inode].3) {
		$taken = @open[$inode].0;
		read_more(@more, $inode, $taken, $data, $size);
	}
}

// Some quick requests are sent too, to see whether they overlap.
macro on_reply(@open, @more, @next_look, @latency_ns, @sizes, @least, $inode) {
	$request = @open[$inode];
	if ($request.0 != 0 && delete(@open, $inode)) {
		$now = nsecs(monotonic);
		$took = $now - $request.0 + $request.1;
		$is_slow = is_slow(@latency_ns, @sizes, @least, $took);
		if ($is_slow || $now > @next_look) {
			@next_look = $now + 10ms;
			out(request = (int32)curtask.pid, took = $took, is_slow = $is_slow, first = $request, more = @more[$inode]);
		}
	}
}

macro socket_at($fd) {
	$table = curtask.files.fdt;
	$file = $fd < $table.max_fds ? $table.fd[$fd] : (struct file *)0;
	$file != 0 && ($file.f_inode.i_mode & S_IFMT) == S_IFSOCK ? (struct socket *)$file.private_data : (struct socket *)0
}

macro inode_of($socket) { (uint64)((struct socket_alloc *)$socket).vfs_inode.i_ino }

// ktrace's own code leaves out either the probes on sockets or those on system calls, which cost more.

// The flags are MSG_PEEK and MSG_ERRQUEUE.
rawtracepoint:sock_recv_length /(int32)arg1 > 0 && (arg2 & 0x2002) == 0/ {
	$sk = (struct sock *)arg0; $size = (uint64)(int32)arg1;
	$call = current_syscall;
	$data = (uint8 *)current_syscall_arg(1);
	if ($call == syscall_id("readv") || $call == syscall_id("recvmsg")) {
		$vector = $call == syscall_id("readv") ? (struct iovec *)$data : ((struct user_msghdr *)$data).msg_iov;
		$data = (uint8 *)$vector.iov_base;
		$size = $size < $vector.iov_len ? $size : (uint64)$vector.iov_len;
	} else if ($call != syscall_id("read") && $call != syscall_id("recvfrom")) {
		return;
	}
	$socket = $sk.sk_socket; $inode = inode_of($socket);
	on_data(@open, @more, @last_read, $sk, $inode, $data, $size);
}

rawtracepoint:sock_send_length {
	$socket = ((struct sock *)arg0).sk_socket;
	if ($socket != 0) {
		$inode = inode_of($socket);
		on_reply(@open, @more, @next_look, @latency_ns, @sizes, @least, $inode);
	}
}

// That fires after the write. A request must not last while its reply waits for the client, or for a CPU.
rawtracepoint:sched_switch /times_requests() && !follows_go()/ {
	$call = current_syscall;
	if ($call == syscall_id("write") || $call == syscall_id("writev") || $call == syscall_id("sendto") || $call == syscall_id("sendmsg") || $call == syscall_id("sendfile")) {
		$fd = (uint32)current_syscall_arg(0); $socket = socket_at($fd);
		if ($socket != 0) {
			$inode = inode_of($socket);
			on_reply(@open, @more, @next_look, @latency_ns, @sizes, @least, $inode);
		}
	}
}

macro on_read(@open, @more, @last_read, @sent, $fd, $data, $size) {
	$socket = socket_at($fd);
	if ($socket != 0) {
		$sk = $socket.sk; $inode = inode_of($socket);
		if (follows_go()) {
			$end = end_of($sk, false);
			if (has_key(@sent, $end)) {
				out(received = (int32)curtask.pid, sent = @sent[$end]);
				_ = delete(@sent, $end);
			}
		}
		on_data(@open, @more, @last_read, $sk, $inode, $data, $size);
	}
}

tracepoint:syscalls:sys_exit_read /args.ret > 0/ {
	$fd = (uint32)args.fd; $data = (uint8 *)args.buf; $size = (uint64)args.ret;
	on_read(@open, @more, @last_read, @sent, $fd, $data, $size);
}

tracepoint:syscalls:sys_exit_recvfrom /args.ret > 0 && (args.flags & 0x2002) == 0/ {
	$fd = (uint32)args.fd; $data = (uint8 *)args.ubuf; $size = (uint64)args.ret;
	on_read(@open, @more, @last_read, @sent, $fd, $data, $size);
}

tracepoint:syscalls:sys_exit_readv /args.ret > 0/ {
	$fd = (uint32)args.fd; $data = (uint8 *)args.vec.iov_base;
	$size = (uint64)args.ret < args.vec.iov_len ? (uint64)args.ret : (uint64)args.vec.iov_len;
	on_read(@open, @more, @last_read, @sent, $fd, $data, $size);
}

tracepoint:syscalls:sys_exit_recvmsg /args.ret > 0 && (args.flags & 0x2002) == 0/ {
	$fd = (uint32)args.fd; $data = (uint8 *)args.msg.msg_iov.iov_base;
	$size = (uint64)args.ret < args.msg.msg_iov.iov_len ? (uint64)args.ret : (uint64)args.msg.msg_iov.iov_len;
	on_read(@open, @more, @last_read, @sent, $fd, $data, $size);
}

tracepoint:syscalls:sys_enter_write, tracepoint:syscalls:sys_enter_writev,
tracepoint:syscalls:sys_enter_sendto, tracepoint:syscalls:sys_enter_sendmsg
{
	$fd = (uint32)args.fd; $socket = socket_at($fd);
	if ($socket != 0 && follows_go()) {
		$sk = $socket.sk; $end = end_of($sk, true);
		if (!has_key(@sent, $end)) {
			@sent[$end] = (nsecs, (int32)curtask.pid, pid, tid, comm);
		}
	}
	if ($socket != 0 && times_requests()) {
		$inode = inode_of($socket);
		on_reply(@open, @more, @next_look, @latency_ns, @sizes, @least, $inode);
	}
}

// TLS. A connection's socket is the one that is read within its own reads.

macro on_plain_text(@open, @more, @last_read, @socket_of, $connection, $data, $size) {
	if (has_key(@last_read, curtask)) {
		@socket_of[pid, $connection] = @last_read[curtask];
	}
	$inode = @socket_of[pid, $connection];
	$request = @open[$inode];
	if ($inode != 0 && $request.3) {
		$taken = $request.0;
		read_more(@more, $inode, $taken, $data, $size);
	} else if ($inode != 0) {
		_ = delete(@more, $inode);
		@open[$inode] = ($request.0 ?: nsecs(monotonic), $request.1, $request.2 ?: (int32)curtask.pid, true, $size, buf($data, $size < 256 ? $size : 256));
	}
}

let @last_read = lruhash(4096);
let @socket_of = lruhash(16384);
let @reading = lruhash(16384);

uprobe:${libssl}:SSL_read, uprobe:${libssl}:SSL_read_ex {
	_ = delete(@last_read, curtask);
	@reading[call_id] = (arg0, arg1, arg3);
}

uprobe:${gotls}:"crypto/tls.(*Conn).Read" {
	_ = delete(@last_read, curtask);
	@reading[call_id] = (reg("go0"), reg("go1"), (uint64)0);
}

uretprobe:${libssl}:SSL_read, uretprobe:${gotls}:"crypto/tls.(*Conn).Read" {
	$read = @reading[call_id];
	if (delete(@reading, call_id) && (int32)retval > 0) {
		$connection = $read.0; $data = (uint8 *)$read.1; $size = (uint64)(int32)retval;
		on_plain_text(@open, @more, @last_read, @socket_of, $connection, $data, $size);
	}
}

uretprobe:${libssl}:SSL_read_ex {
	$read = @reading[call_id];
	if (delete(@reading, call_id) && (int32)retval > 0) {
		$connection = $read.0; $data = (uint8 *)$read.1; $size = *(uint64 *)$read.2;
		on_plain_text(@open, @more, @last_read, @socket_of, $connection, $data, $size);
	}
}

// The history. A thread is known by its id in the first pid namespace.

// A wait that is shorter than this gets no stacks, which cost more than the rest.
macro long_wait() { 200us }

// arg0 says that the thread was preempted. The states are 1 interruptible, 2 not, 0x80 dead, and 0x400 an idle kernel thread.
rawtracepoint:sched_switch /curtask.pid != 0/ {
	$state = (uint8)arg0 != 0 ? (uint32)0 : (uint32)curtask.__state;
	$now = nsecs;
	if (($state & 0x80) != 0) {
		_ = delete(@left, arg1);
		_ = delete(@woken, arg1);
		return;
	}
	// A preempted thread earns two stacks a millisecond. It may save up 16, since a long wait often follows a few brief ones.
	$spent_until = @left[arg1].3;
	if (($state & 0x402) == 2 || $state == 0 && $spent_until < $now + 8ms) {
		out(leaving = (int32)curtask.pid, user = ustack(mixed), kernel = kstack);
		if ($state == 0) {
			$spent_until = ($spent_until > $now ? $spent_until : $now) + 500us;
		}
	}
	@left[arg1] = ($now, $state, curtask.in_iowait != 0, $spent_until);
}

// This runs in the waker's context. Its stack tells a timer from a disk, and loopback from the network.
rawtracepoint:sched_waking, rawtracepoint:sched_wakeup_new /any_task && is_traced((struct task_struct *)arg0)/ {
	$now = nsecs;
	$level = irq_level;
	$is_new_sender = $level == 1 && curtask.pid != 0 && (@woken[arg0].1 != curtask.pid || @woken[arg0].2 != 1);
	if ($is_new_sender || $now - @left[arg0].0 >= long_wait()) {
		out(waking = (int32)((struct task_struct *)arg0).pid, kernel = kstack(32));
	}
	@woken[arg0] = ($now, (int32)curtask.pid, $level, is_traced(curtask), curtask.mm == 0, pid, tid, comm);
}

rawtracepoint:sched_switch /any_task && is_traced((struct task_struct *)arg2) && ((struct task_struct *)arg2).pid != 0/ {
	$next = (struct task_struct *)arg2;
	$left = @left[arg2];
	out(resumed = (int32)$next.pid, left = $left, woken = @woken[arg2], is_new = $next.nvcsw + $next.nivcsw == 0);
	if ($left.0 == 0 || ($left.1 & 1) != 0 && nsecs - $left.0 >= long_wait()) {
		@owes_stack[arg2] = true;
	}
}

// Only now is it known that the wait was long, and the thread's stack is still the same. Before Linux 6.16 it takes the call's end.
rawtracepoint:sched_exit_tp, tracepoint:syscalls:sys_exit_* /has_key(@owes_stack, (uint64)curtask)/ {
	_ = delete(@owes_stack, (uint64)curtask);
	out(waited = (int32)curtask.pid, user = ustack(mixed), call = current_syscall);
}

profile:hz:${hz} /curtask.pid != 0/ { out(sample = (int32)curtask.pid, user = ustack(mixed)) }

uprobe:${go}:runtime.gopark { out(parking = (int32)curtask.pid, user = ustack) }

// The states are 2 running, 3 in a system call, and 8 having its stack moved. Those two do not leave the thread.
uprobe:${go}:runtime.casgstatus {
	$from = (uint32)reg("go1");
	$to = (uint32)reg("go2");
	if ($to != 3 && $to != 8 && $from != 8 && ($from != 3 || $to != 2)) {
		out(changing = (int32)curtask.pid, goroutine = reg("go0"), from = $from, to = $to);
	}
}

end {
	clear(@left); clear(@woken); clear(@owes_stack); clear(@open); clear(@more); clear(@sent); clear(@called); clear(@depth);
	clear(@sizes); clear(@least); clear(@next_look); clear(@last_read); clear(@socket_of); clear(@reading);
}
