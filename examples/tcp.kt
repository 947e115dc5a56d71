#!/usr/bin/env ktrace
// tcp: the TCP connections that processes make, accept, close and lose
//
//   ktrace tool tcp
//   ktrace tool tcp --port=443 --follow -c 'git fetch'

// The socket's ends, as (address, port).
macro local_end($sk) {
	$address = $sk.__sk_common.skc_family == AF_INET
		? ntop($sk.__sk_common.skc_rcv_saddr)
		: ntop($sk.__sk_common.skc_v6_rcv_saddr.in6_u.u6_addr8);
	($address, (uint16)$sk.__sk_common.skc_num)
}

macro remote_end($sk) {
	$address = $sk.__sk_common.skc_family == AF_INET
		? ntop($sk.__sk_common.skc_daddr)
		: ntop($sk.__sk_common.skc_v6_daddr.in6_u.u6_addr8);
	($address, bswap((uint16)$sk.__sk_common.skc_dport))
}

macro wanted($local, $remote) {
	$port = getopt("port", 0, "show only the connections with this port at either end");
	$port == 0 || $local.1 == $port || $remote.1 == $port
}

// A connection that goes straight to CLOSE has been reset by either end, or has timed out.
macro on_abort(@open) {
	$sk = (struct sock *)args.skaddr;
	if (args.newstate == TCP_CLOSE) {
		$_ = delete(@open, args.skaddr);
		$local = (local_end($sk).0, (uint16)args.sport);
		$remote = remote_end($sk);
		if ((args.oldstate == TCP_ESTABLISHED || args.oldstate == TCP_CLOSE_WAIT) && wanted($local, $remote)) {
			$error = (int32)$sk.sk_err;
			$is_reset = $error == 0 || $error == ECONNRESET || $error == EPIPE || $error == ECONNABORTED;
			out(event = $is_reset ? "reset" : "timeout", local = $local, remote = $remote);
		}
	}
}

// These changes of state happen in the process that asks for them.
tracepoint:sock:inet_sock_set_state
/args.protocol == IPPROTO_TCP/
{
	$sk = (struct sock *)args.skaddr;
	$local = local_end($sk);
	$remote = remote_end($sk);
	if (args.newstate == TCP_SYN_SENT) {
		// A connect that fails forgets where it was going.
		@connecting[tid] = ($sk, $remote);
		@open[args.skaddr] = true;
	} else if ((args.newstate == TCP_FIN_WAIT1 || args.newstate == TCP_LAST_ACK) && wanted($local, $remote)) {
		out(event = "close", local = $local, remote = $remote);
	}
	on_abort(@open);
}

// A packet or a timer may end a traced process's connection while any other runs.
tracepoint:sock:inet_sock_set_state
/any_task && has_key(@open, args.skaddr)/
{
	on_abort(@open);
}

// With Fast Open, the first send connects.
tracepoint:syscalls:sys_enter_connect,
tracepoint:syscalls:sys_enter_sendto,
tracepoint:syscalls:sys_enter_sendmsg,
tracepoint:syscalls:sys_enter_sendmmsg
{
	$had = delete(@connecting, tid);
}

tracepoint:syscalls:sys_exit_connect,
tracepoint:syscalls:sys_exit_sendto,
tracepoint:syscalls:sys_exit_sendmsg,
tracepoint:syscalls:sys_exit_sendmmsg
/has_key(@connecting, tid)/
{
	$sk = @connecting[tid].0;
	$local = local_end($sk);
	$remote = @connecting[tid].1;
	delete(@connecting, tid);
	if (wanted($local, $remote)) {
		out(event = "connect", local = $local, remote = $remote, ret = args.ret < 0 ? args.ret : 0);
	}
}

tracepoint:syscalls:sys_exit_accept,
tracepoint:syscalls:sys_exit_accept4
/args.ret >= 0/
{
	$sk = ((struct socket *)curtask.files.fdt.fd[args.ret].private_data).sk;
	if ($sk.sk_protocol == IPPROTO_TCP) {
		@open[(void *)$sk] = true;
		$local = local_end($sk);
		$remote = remote_end($sk);
		if (wanted($local, $remote)) {
			out(event = "accept", local = $local, remote = $remote);
		}
	}
}

end { clear(@connecting); clear(@open) }
