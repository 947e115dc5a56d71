package linux

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strings"
)

// PacketHeader names the part that holds a packet's first bytes from its network header on: enough for options, extension headers and TCP's flags.
const PacketHeader, PacketHeaderSize = "header", 160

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
	header, read := p.bytes(PacketHeader)
	start, tail := p.number("network_header"), p.number("tail")
	data := p.number("data") - p.number("head")
	var protocol uint16
	if part, found := p.get("protocol"); found {
		protocol = bigEndian16(part)
	}
	// On the way out the protocol is set just after the header has been put in front of the data.
	if !read || start == 0 || start >= tail || data > tail || protocol == 0 && start != data {
		return ""
	}
	header = header[:min(uint64(len(header)), tail-start)]
	switch version := header[0] >> 4; {
	case protocol == arp:
		return "ARP"
	case version == 4 && (protocol == ipv4 || protocol == 0) && header[0]&15 >= 5 && len(header) >= 4*int(header[0]&15):
		const more, offset = 0x2000, 0x1fff
		fragment := binary.BigEndian.Uint16(header[6:])
		d := datagram{protocol: header[9], source: header[12:16], destination: header[16:20], payload: header[4*(header[0]&15):]}
		d.setFragment(8*(fragment&offset), fragment&more != 0)
		return d.String()
	case version == 6 && (protocol == ipv6 || protocol == 0) && len(header) >= 40:
		d := datagram{protocol: header[6], source: header[8:24], destination: header[24:40], payload: header[40:]}
		d.skipExtensions()
		return d.String()
	}
	return ""
}

// A datagram is what an IP header says.
type datagram struct {
	protocol                     byte
	source, destination, payload []byte
	remarks                      []string
}

func (d *datagram) setFragment(offset uint16, more bool) {
	switch {
	case offset != 0:
		d.payload, d.remarks = nil, append(d.remarks, fmt.Sprint("fragment=", offset))
	case more:
		d.remarks = append(d.remarks, "fragment=0")
	}
}

// skipExtensions goes past IPv6's extension headers, as far as they were captured.
func (d *datagram) skipExtensions() {
	const hopByHop, routing, fragment, authentication, options = 0, 43, 44, 51, 60
	for len(d.payload) >= 8 {
		header, kind := d.payload, d.protocol
		size := 8 * (int(header[1]) + 1)
		switch kind {
		case hopByHop, routing, options:
		case authentication:
			size = 4 * (int(header[1]) + 2)
		case fragment:
			size = 8
		default:
			return
		}
		d.protocol, d.payload = header[0], header[min(size, len(header)):]
		if word := binary.BigEndian.Uint16(header[2:]); kind == fragment {
			d.setFragment(word&^7, word&1 != 0)
		} else {
			d.remarks = append(d.remarks, map[byte]string{hopByHop: "hop-by-hop", routing: "routing", authentication: "AH", options: "options"}[kind])
		}
	}
}

func (d *datagram) String() string {
	const icmp, tcp, udp, icmp6, sctp = 1, 6, 17, 58, 132
	name, known := map[byte]string{icmp: "ICMP", 2: "IGMP", tcp: "TCP", udp: "UDP", 47: "GRE", 50: "ESP", icmp6: "ICMPv6", sctp: "SCTP"}[d.protocol]
	if !known {
		name = fmt.Sprint("proto=", d.protocol)
	}
	from, _ := netip.AddrFromSlice(d.source)
	to, _ := netip.AddrFromSlice(d.destination)
	flow, kind, header := fmt.Sprintf("%v->%v", from, to), "", d.payload
	if (d.protocol == tcp || d.protocol == udp || d.protocol == sctp) && len(header) >= 4 {
		flow = fmt.Sprintf("%v->%v", netip.AddrPortFrom(from, binary.BigEndian.Uint16(header)), netip.AddrPortFrom(to, binary.BigEndian.Uint16(header[2:])))
	}
	switch {
	case d.protocol == tcp && len(header) >= 14:
		kind = tcpFlags(header[13])
	case d.protocol == icmp && len(header) >= 2:
		kind = icmpKind(icmpTypes, header[0], header[1])
	case d.protocol == icmp6 && len(header) >= 2:
		kind = icmpKind(icmp6Types, header[0], header[1])
	}
	return join(append([]string{name, flow, kind}, d.remarks...)...)
}

// tcpFlags has tcpdump's letters.
func tcpFlags(set byte) string {
	var flags []byte
	for bit, letter := range []byte("FSRP.UEW") {
		if set>>bit&1 != 0 {
			flags = append(flags, letter)
		}
	}
	return fmt.Sprintf("[%s]", flags)
}

// Each type has the names of its codes, from 0 on.
var (
	icmpTypes = map[byte]string{
		0: "echo-reply", 8: "echo-request", 9: "router-advertisement", 10: "router-solicitation", 12: "parameter-problem",
		13: "timestamp-request", 14: "timestamp-reply", 5: "network-redirect host-redirect", 11: "ttl-exceeded reassembly-timeout",
		3: "network-unreachable host-unreachable protocol-unreachable port-unreachable fragmentation-needed source-route-failed " +
			"network-unknown host-unknown host-isolated network-prohibited host-prohibited network-tos-unreachable host-tos-unreachable prohibited",
	}
	icmp6Types = map[byte]string{
		1: "no-route prohibited beyond-scope address-unreachable port-unreachable failed-policy reject-route", 2: "packet-too-big",
		3: "ttl-exceeded reassembly-timeout", 4: "bad-header unknown-header unknown-option", 128: "echo-request", 129: "echo-reply",
		130: "listener-query", 131: "listener-report", 132: "listener-done", 133: "router-solicitation", 134: "router-advertisement",
		135: "neighbor-solicitation", 136: "neighbor-advertisement", 137: "redirect", 143: "listener-report-v2",
	}
)

func icmpKind(types map[byte]string, kind, code byte) string {
	if names := strings.Fields(types[kind]); int(code) < len(names) {
		return names[code]
	}
	return fmt.Sprintf("type=%d code=%d", kind, code)
}
