package decode

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"net/netip"
	"strings"
)

// packetHeader names the part that holds a packet's first bytes from its network header on: enough for IPv4's options and TCP's flags.
const packetHeader, packetHeaderSize = "header", 80

// packet is the meaning of an sk_buff.
func packet(p parts) string {
	if !p.has("len") {
		return ""
	}
	// Some queues use the room of these pointers for their own.
	device := func(part string) string {
		if name := p.word(part); !strings.HasPrefix(name, `"`) {
			return name
		}
		return ""
	}
	flow, name := packetFlow(p), device("dev")
	if name == "" && flow != "" {
		name = device("route")
	}
	return join(flow, fmt.Sprint("len=", p.number("len")), name)
}

// packetFlow returns "" unless the packet has its headers. Until then their place holds what an earlier packet has left.
func packetFlow(p parts) string {
	const ipv4, arp, ipv6 = 0x800, 0x806, 0x86dd
	header, read := p.bytes(packetHeader)
	start, tail := p.number("network_header"), p.number("tail")
	protocol, data := bits.ReverseBytes16(uint16(p.number("protocol"))), p.number("data")-p.number("head")
	// On the way out the protocol is set just after the header has been put in front of the data.
	if !read || start == 0 || start >= tail || data > tail || protocol == 0 && start != data {
		return ""
	}
	header = header[:min(uint64(len(header)), tail-start)]
	switch version := header[0] >> 4; {
	case protocol == arp:
		return "ARP"
	case version == 4 && (protocol == ipv4 || protocol == 0) && header[0]&15 >= 5 && len(header) >= 4*int(header[0]&15):
		rest := header[4*(header[0]&15):]
		if isLaterFragment := binary.BigEndian.Uint16(header[6:])&0x1fff != 0; isLaterFragment {
			rest = nil
		}
		return transport(header[9], header[12:16], header[16:20], rest)
	case version == 6 && (protocol == ipv6 || protocol == 0) && len(header) >= 40:
		return transport(header[6], header[8:24], header[24:40], header[40:])
	}
	return ""
}

func transport(protocol byte, source, destination, header []byte) string {
	const tcp, udp, sctp = 6, 17, 132
	name, known := map[byte]string{1: "ICMP", 2: "IGMP", tcp: "TCP", udp: "UDP", 47: "GRE", 50: "ESP", 58: "ICMPv6", sctp: "SCTP"}[protocol]
	if !known {
		name = fmt.Sprint("proto=", protocol)
	}
	from, _ := netip.AddrFromSlice(source)
	to, _ := netip.AddrFromSlice(destination)
	if protocol != tcp && protocol != udp && protocol != sctp || len(header) < 4 {
		return fmt.Sprintf("%s %v->%v", name, from, to)
	}
	flow := fmt.Sprintf("%s %v->%v", name, netip.AddrPortFrom(from, binary.BigEndian.Uint16(header)), netip.AddrPortFrom(to, binary.BigEndian.Uint16(header[2:])))
	if protocol != tcp || len(header) < 14 {
		return flow
	}
	var flags []byte
	for bit, letter := range []byte("FSRP.UEW") { // as tcpdump has them
		if header[13]>>bit&1 != 0 {
			flags = append(flags, letter)
		}
	}
	return fmt.Sprintf("%s [%s]", flow, flags)
}
