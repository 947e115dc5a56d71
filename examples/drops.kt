#!/usr/bin/env ktrace
// drops: each packet that the kernel drops, with the reason and the function that dropped it
//
//   ktrace tool drops
//   ktrace tool drops --host=10.0.0.2 --port=443

config = { view = brief }

// Whether the address at a place is the one that is asked for. An IPv4 one is the end of its IPv6 form.
macro is_host($address, $size) {
	$host = pton(getopt("host", "", "show only the packets from or to this address"));
	$is_ipv4 = $host[10] == 255 && *(uint64 *)&$host == 0;
	$is_ipv4 == ($size == 4) && memcmp((uint8 *)$address, (uint8 *)&$host + 16 - $size, $size) == 0
}

macro wanted($skb) {
	$any_host = getopt("host", "") == "";
	$port = getopt("port", 0, "show only the TCP and UDP packets from or to this port");
	$wanted = $any_host && $port == 0;
	$ip = (uint8 *)$skb.head + $skb.network_header;
	$ipv4 = bswap($skb.protocol) == 0x800;
	if (!$wanted && $skb.network_header != 0 && ($ipv4 || bswap($skb.protocol) == 0x86dd)) {
		$size = $ipv4 ? 4 : 16;
		$source = (uint64)$ip + ($ipv4 ? 12 : 8);
		$destination = $source + $size;
		$protocol = $ip[$ipv4 ? 9 : 6];
		$ports = (uint16 *)($ip + ($ipv4 ? 4 * ($ip[0] & 15) : 40));
		$wanted = ($any_host || is_host($source, $size) || is_host($destination, $size)) &&
			($port == 0 || ($protocol == IPPROTO_TCP || $protocol == IPPROTO_UDP) && (bswap($ports[0]) == $port || bswap($ports[1]) == $port));
	}
	$wanted
}

tracepoint:skb:kfree_skb
{
	$skb = (struct sk_buff *)args.skbaddr;
	if (wanted($skb)) {
		// A packet on its way out has a socket, and may have no device yet.
		$net = $skb.sk != 0 ? $skb.sk.__sk_common.skc_net.net : $skb.dev != 0 ? $skb.dev.nd_net.net : (struct net *)0;
		out(packet = $skb, reason = args.reason, location = args.location, netns = $net);
	}
}
