package decode

import (
	"cmp"
	"encoding/binary"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/printfmt"
)

// isSocket reports whether a struct starts with a sock_common, as tcp_sock does four levels down.
func isSocket(t btf.Type) bool { return socketCommon(t) != nil }

func socketCommon(t btf.Type) btf.Type {
	for range 8 {
		members := object.Members(t)
		if len(members) == 0 {
			return nil
		}
		if btf.UnderlyingType(t).TypeName() == "sock_common" {
			return t
		}
		t = members[0].Type
	}
	return nil
}

func appendSocket(dst []byte, part func(int) Value, parts int) []byte {
	family, first := part(0).Int(), 3
	if family == familyInet6 {
		first = 5
	}
	if family != familyInet && family != familyInet6 || first+2 > parts {
		return append(dst, families[family]...)
	}
	local, _ := netip.AddrFromSlice(part(first).raw())
	remote, _ := netip.AddrFromSlice(part(first + 1).raw())
	dst = netip.AddrPortFrom(local, uint16(part(1).Uint())).AppendTo(dst)
	port := bigEndian16(part(2))
	if port == 0 && remote.IsUnspecified() {
		return dst
	}
	return netip.AddrPortFrom(remote, port).AppendTo(append(dst, "->"...))
}

// appendAddress appends a socket address. Its layout is fixed by the system call interface.
func appendAddress(dst, address []byte) (text []byte, complete bool) {
	if len(address) < 2 {
		return dst, false
	}
	if text := printfmt.AppendInetAddress(dst, address); len(text) > len(dst) {
		return text, true
	}
	switch family := le.Uint16(address); family {
	case familyUnix:
		const longestPath = 108
		dst, address = append(dst, "unix:"...), address[2:min(len(address), 2+longestPath)]
		if len(address) > 1 && address[0] == 0 {
			dst, address = append(dst, '@'), address[1:]
		}
		return append(dst, untilNUL(address)...), true
	default:
		return append(dst, families[int64(family)]...), false
	}
}

// bigEndian16 reads a __be16, whether or not the plan says that it is one.
func bigEndian16(v Value) uint16 {
	var word [2]byte
	copy(word[:], v.raw())
	return binary.BigEndian.Uint16(word[:])
}

// socketHealth returns the members that socketRemark needs, beside the common ones.
func socketHealth(t btf.Type) (members []btf.Member) {
	for btf.UnderlyingType(t).TypeName() != "sock" && len(object.Members(t)) > 0 {
		t = object.Members(t)[0].Type
	}
	for _, name := range []string{"sk_protocol", "sk_err"} {
		if member, found := object.FindMember(t, name); found {
			members = append(members, member)
		}
	}
	return members
}

// socketRemark names a TCP socket's state unless it is connected, and any socket's pending error.
func socketRemark(family, state, protocol, pending uint64) string {
	const tcp, established, timeWait, newSynReceived = 6, 1, 6, 12
	isInternet := family == familyInet || family == familyInet6
	name := strings.TrimPrefix(tcpStates[int64(state)], "TCP_")
	if isInternet && (state == timeWait || state == newSynReceived) { // these have only the common members
		return name
	}
	if !isInternet || protocol != tcp || state == established {
		name = ""
	}
	return join(name, errorRemark(pending))
}

func errorRemark(errno uint64) string {
	return pick(errno, "", "error="+cmp.Or(errnoName(int64(errno)), strconv.FormatUint(errno, 10)))
}

func (v Value) isInternetSocket() bool {
	var family uint64
	switch m := v.Type.meaning; {
	case m != nil && m.name == knownSocket:
		family = v.at(m.parts[0].Type, m.parts[0].Offset).Uint()
	case v.Type.row != nil && v.Type.Name == "socket":
		family = parts{v: v}.number("family")
	}
	return family == familyInet || family == familyInet6
}

// socketPointer is the typedef in which the kernel passes the value of an option.
const socketPointer = "sockptr_t"

// socketOptions names the level and the option among a kernel function's bound arguments, and reads the value that is being set.
func (b *Binder) socketOptions(arguments []btf.Member, function string) []btf.Member {
	index := func(name string) int {
		return slices.IndexFunc(arguments, func(m btf.Member) bool { return m.Name == name })
	}
	offset := func(i int) uint32 { return arguments[i].Offset.Bytes() }
	if level, option := index("level"), index("optname"); level >= 0 && option >= 0 {
		names := map[uint64][]printfmt.Name{}
		for _, l := range optionLevels {
			names[l.number] = namesOf(StyleNamed(l.style))
		}
		arguments[option].Type = withFormat(arguments[option].Type, printfmt.Depending(int(offset(level))-int(offset(option)), names))
		arguments[level].Type = note(btf.UnderlyingType(arguments[level].Type), noteStyle, styleLevelName)
	}
	value, length := index("optval"), index("optlen")
	if value < 0 || length < 0 || !isWriter(function) || btf.UnderlyingType(arguments[value].Type).TypeName() != socketPointer {
		return arguments
	}
	all := read(0, b.limits.String)
	all.Offset = 1
	anInt := &btf.Int{Name: "int", Size: 4, Encoding: btf.Signed}
	return append(arguments,
		peekMember(roleFilled, "optval", anInt, count(offset(length), 4), when(opWhen, 4), load(offset(value)), read(0, 4)),
		peekMember(roleFilled, "optval", &btf.Void{}, count(offset(length), 4), load(offset(value)), all))
}

var optionLevels = []struct {
	number uint64
	style  string
}{{0, styleIPOption}, {1, styleSocketOption}, {6, styleTCPOption}, {41, styleIPv6Option}}

func namesOf(s *Style) (names []printfmt.Name) {
	for _, value := range slices.Sorted(maps.Keys(s.choices)) {
		names = append(names, printfmt.Name{Value: uint64(value), Text: s.choices[value]})
	}
	return names
}
