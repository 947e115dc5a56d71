#!/usr/bin/env ktrace
// tcp: the TCP connections that processes make, accept and close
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

// These changes of state happen in the process that asks for them. The others come with packets.
tracepoint:sock:inet_sock_set_state
/args.protocol == IPPROTO_TCP/
{
	$sk = (struct sock *)args.skaddr;
	$local = local_end($sk);
	$remote = remote_end($sk);
	if (args.newstate == TCP_SYN_SENT) {
		// A connect that fails forgets where it was going.
		@connecting[tid] = ($sk, $remote);
	} else if ((args.newstate == TCP_FIN_WAIT1 || args.newstate == TCP_LAST_ACK) && wanted($local, $remote)) {
		out(event = "close", local = $local, remote = $remote);
	}
}

tracepoint:syscalls:sys_enter_connect
{
	$had = delete(@connecting, tid);
}

tracepoint:syscalls:sys_exit_connect
/has_key(@connecting, tid)/
{
	$sk = @connecting[tid].0;
	$local = local_end($sk);
	$remote = @connecting[tid].1;
	delete(@connecting, tid);
	if (wanted($local, $remote)) {
		out(event = "connect", local = $local, remote = $remote, ret = args.ret);
	}
}

tracepoint:syscalls:sys_exit_accept,
tracepoint:syscalls:sys_exit_accept4
/args.ret >= 0/
{
	$sk = ((struct socket *)curtask.files.fdt.fd[args.ret].private_data).sk;
	if ($sk.sk_protocol == IPPROTO_TCP) {
		$local = local_end($sk);
		$remote = remote_end($sk);
		if (wanted($local, $remote)) {
			out(event = "accept", local = $local, remote = $remote);
		}
	}
}

end { clear(@connecting) }
