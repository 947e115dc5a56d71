package linux

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/internal/printfmt"
	"github.com/ktrace/ktrace/internal/words"
)

// socketPrinter shows a socket's ends. Its members are in the structs that lie at its start, down to sock_common.
func socketPrinter(t *decode.Type) *decode.Printer {
	state := map[string]decode.Member{}
	keep := func(names ...string) {
		for _, name := range names {
			if part, found := findPart(t, name); found {
				state[name] = part
			}
		}
	}
	for ; t.Name != "sock_common" && len(t.Members) > 0; t = t.Members[0].Type {
		keep("sk_protocol", "sk_err")
	}
	keep("skc_family", "skc_state")
	number := func(v decode.Value, name string) uint64 {
		if part, found := state[name]; found {
			return v.At(part).Uint()
		}
		return 0
	}
	paths := []string{"skc_family", "skc_num", "skc_dport", "skc_rcv_saddr", "skc_daddr"}
	if _, hasIPv6 := findParts(t, "skc_v6_rcv_saddr", "skc_v6_daddr"); hasIPv6 {
		paths = append(paths, "skc_v6_rcv_saddr", "skc_v6_daddr")
	}
	printer := printerOf(t, paths, func(v decode.Value, parts []decode.Member, scratch []byte) (m decode.Meaning) {
		m.Data = appendSocket(scratch[:0], v, parts)
		return m
	})
	if printer != nil {
		printer.Identifies = func(v decode.Value) bool { return isInternet(number(v, "skc_family")) }
		printer.Remark = func(v decode.Value) string {
			return socketRemark(number(v, "skc_family"), number(v, "skc_state"), number(v, "sk_protocol"), number(v, "sk_err"))
		}
	}
	return printer
}

func isInternet(family uint64) bool { return family == familyInet || family == familyInet6 }

func appendSocket(dst []byte, v decode.Value, parts []decode.Member) []byte {
	part := func(i int) decode.Value { return v.At(parts[i]) }
	family, first := part(0).Int(), 3
	if family == familyInet6 {
		first = 5
	}
	if !isInternet(uint64(family)) || first+2 > len(parts) {
		return append(dst, families[family]...)
	}
	local, _ := netip.AddrFromSlice(part(first).Raw())
	remote, _ := netip.AddrFromSlice(part(first + 1).Raw())
	dst = netip.AddrPortFrom(local, uint16(part(1).Uint())).AppendTo(dst)
	port := bigEndian16(part(2))
	if port == 0 && remote.IsUnspecified() {
		return dst
	}
	return netip.AddrPortFrom(remote, port).AppendTo(append(dst, "->"...))
}

func addressPrinter(t *decode.Type) *decode.Printer {
	printer := printerOf(t, nil, func(v decode.Value, _ []decode.Member, scratch []byte) (m decode.Meaning) {
		m.Data, m.Complete = appendAddress(scratch[:0], v.Ahead(LongestAddress))
		return m
	})
	if words.Has("sockaddr sockaddr_unsized", t.Name) {
		printer.Longest = LongestAddress
	}
	return printer
}

// appendAddress appends a socket address. Its layout is fixed by the system call interface.
func appendAddress(dst, address []byte) (text []byte, complete bool) {
	if len(address) < 2 {
		return dst, false
	}
	if text := printfmt.AppendInetAddress(dst, address); len(text) > len(dst) {
		return text, true
	}
	switch family := binary.LittleEndian.Uint16(address); family {
	case familyUnix:
		const longestPath = 108
		dst, address = append(dst, "unix:"...), address[2:min(len(address), 2+longestPath)]
		if len(address) > 1 && address[0] == 0 {
			dst, address = append(dst, '@'), address[1:]
		}
		return append(dst, unix.ByteSliceToString(address)...), true
	default:
		return append(dst, families[int64(family)]...), false
	}
}

// bigEndian16 reads a __be16, whether or not the plan says that it is one.
func bigEndian16(v decode.Value) uint16 {
	var word [2]byte
	copy(word[:], v.Raw())
	return binary.BigEndian.Uint16(word[:])
}

// socketRemark names a TCP socket's state unless it is connected, and any socket's pending error.
func socketRemark(family, state, protocol, pending uint64) string {
	const tcp, established, timeWait, newSynReceived = 6, 1, 6, 12
	name := strings.TrimPrefix(tcpStates[int64(state)], "TCP_")
	if isInternet(family) && (state == timeWait || state == newSynReceived) { // these have only the common members
		return name
	}
	if !isInternet(family) || protocol != tcp || state == established {
		name = ""
	}
	return join(name, errorRemark(pending))
}

func errorRemark(errno uint64) string {
	return pick(errno, "", "error="+cmp.Or(errnoName(int64(errno)), strconv.FormatUint(errno, 10)))
}

// SocketPointer is the typedef in which the kernel passes the value of an option.
const SocketPointer = "sockptr_t"

var OptionLevels = []struct {
	Number uint64
	Style  string
}{{0, styleIPOption}, {1, styleSocketOption}, {6, styleTCPOption}, {41, styleIPv6Option}}
