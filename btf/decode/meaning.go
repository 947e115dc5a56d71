package decode

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
)

// The meanings that a struct can have. Recordings keep these names.
const (
	knownFile     = "file"
	knownPath     = "path"
	knownDentry   = "dentry"
	knownFilename = "filename"
	knownTask     = "task"
	knownSocket   = "sock"
	knownAddress  = "sockaddr"
	knownInet6    = "in6_addr"
	// knownRow is that of a struct which has a row.
	knownRow = "row"
)

const (
	familyUnix  = 1
	familyInet  = 2
	familyInet6 = 10

	// longestAddress is the size of struct sockaddr_storage.
	longestAddress = 128
)

// knownAs returns the meaning of a struct, or "".
func knownAs(t *btf.Struct, c context) string {
	switch r := rowOf(t.Name); {
	case r != nil && r.anywhere && (c.out || t.Name == "time.Time"):
		return knownRow
	case !c.out:
		return ""
	case hasWord("sockaddr sockaddr_unsized sockaddr_in sockaddr_in6 sockaddr_un sockaddr_storage __kernel_sockaddr_storage", t.Name):
		return knownAddress
	case t.Name == knownInet6:
		return knownInet6
	case !c.kernel:
		return ""
	case t.Name == "task_struct" && (!c.brief || !c.peeks):
		return knownTask
	case r != nil:
		return knownRow
	case isSocket(t):
		return knownSocket
	case c.reads() && hasWord("file path dentry filename", t.Name):
		return t.Name
	}
	return ""
}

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

func isRow(known string) bool { return known == knownRow }

// carriesMeaning reports whether a member would only repeat the meaning of its owner.
func carriesMeaning(owner string, member btf.Member) bool {
	return owner == "file" && member.Name == "f_path" || member.Offset == 0 && strings.HasSuffix(owner, "sock")
}

// meaning says where a well-known struct has the members that its meaning is made of.
type meaning struct {
	name  string
	parts []Member
}

// meaningOf returns nil if the struct lacks a member that the meaning needs.
func meaningOf(name string, t *Type) *meaning {
	m := &meaning{name: name}
	var needed, optional []string
	switch name {
	case knownFile:
		needed = []string{"f_path.dentry", "f_path.mnt"}
	case knownPath:
		needed = []string{"dentry", "mnt"}
	case knownFilename:
		needed = []string{"name"}
	case knownTask:
		needed = []string{"comm", "pid"}
	case knownSocket:
		for t.Name != "sock_common" && len(t.Members) > 0 {
			t = t.Members[0].Type
		}
		needed = []string{"skc_family", "skc_num", "skc_dport", "skc_rcv_saddr", "skc_daddr"}
		optional = []string{"skc_v6_rcv_saddr", "skc_v6_daddr"}
	case knownAddress, knownInet6, knownDentry, knownRow:
	default:
		return nil
	}
	for i, path := range append(needed, optional...) {
		part, found := findPart(t, path)
		if !found && i < len(needed) {
			return nil
		}
		if found {
			m.parts = append(m.parts, part)
		}
	}
	return m
}

func findPart(t *Type, path string) (Member, bool) {
	part := Member{Type: t}
	for name := range strings.SplitSeq(path, ".") {
		members := part.Type.Members
		i := slices.IndexFunc(members, func(m Member) bool { return m.Name == name })
		if i < 0 {
			return Member{}, false
		}
		part = Member{Name: name, Offset: part.Offset + members[i].Offset, Type: members[i].Type}
	}
	return part, true
}

// operation returns what has to be captured for the meaning, with offsets from the start of the struct.
func (m *meaning) operation() (Op, bool) {
	if m != nil && (m.name == knownFile || m.name == knownPath) {
		return Op{Code: opPath, Offset: uint16(m.parts[0].Offset), Other: int32(m.parts[1].Offset)}, true
	}
	return Op{}, false
}

// Meaning is what a well-known struct stands for. Its text can hold any byte.
type Meaning struct {
	// Data is the text. A Cut path has lost its start.
	Bytes
	// Path is set on a file's name, which is shown in quotes.
	Path bool
	// Complete is set when the struct's members have nothing to add.
	Complete bool
	// Safe is set if the text has several words, in which all that was traced is quoted already.
	Safe bool
}

// Summary is Meaning, with the names of functions. With guess it also goes by the name of a struct that an older ktrace gave no meaning.
func (v Value) Summary(scratch []byte, name Namer, guess bool) (Meaning, bool) {
	m := v.Type.meaning
	if r := v.Type.row; r != nil && (m != nil && m.name == knownRow || m == nil && guess) {
		text := r.format(parts{v, name})
		return Meaning{Bytes: Bytes{Data: append(scratch[:0], text...)}, Safe: true}, text != ""
	}
	if m == nil || m.name == knownRow {
		return Meaning{}, false
	}
	return v.Meaning(scratch)
}

// Meaning returns the meaning of a Struct, if it has one. Its text may be built in scratch.
func (v Value) Meaning(scratch []byte) (Meaning, bool) {
	m := v.Type.meaning
	if m == nil {
		return Meaning{}, false
	}
	if m.name == knownRow {
		return v.Summary(scratch, nil, false)
	}
	part := func(i int) Value { return v.at(m.parts[i].Type, m.parts[i].Offset) }
	for i := range m.parts {
		if !part(i).Present() {
			return Meaning{}, false
		}
	}
	var result Meaning
	switch m.name {
	case knownFile, knownPath:
		return v.capturedPath(part(0).off, opPath)
	case knownDentry:
		return v.capturedPath(v.source(), opDentry)
	case knownFilename:
		result = Meaning{Bytes: part(0).Bytes(), Path: true}
	case knownTask:
		text := append(append(scratch[:0], part(0).Bytes().Data...), '/')
		result.Data = strconv.AppendInt(text, part(1).Int(), 10)
	case knownSocket:
		result.Data = appendSocket(scratch[:0], part, len(m.parts))
	case knownInet6:
		address, _ := netip.AddrFromSlice(v.raw()) // one that was cut has no text
		result.Data, result.Complete = address.AppendTo(scratch[:0]), address.IsValid()
	case knownAddress:
		result.Data, result.Complete = appendAddress(scratch[:0], v.record()[v.off:min(v.end, v.off+longestAddress)])
	}
	return result, len(result.Data) > 0
}

func (v Value) capturedPath(from int32, code opCode) (Meaning, bool) {
	c := v.find(from, code)
	if !c.found() || c.mark() == chunkFault {
		return Meaning{}, false
	}
	return Meaning{Bytes: c.content(v.record()), Path: true}, true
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
	port := uint16(part(2).Uint())
	if port == 0 && remote.IsUnspecified() {
		return dst
	}
	return netip.AddrPortFrom(remote, port<<8|port>>8).AppendTo(append(dst, "->"...))
}

// appendAddress appends a socket address. Its layout is fixed by the system call interface.
func appendAddress(dst, address []byte) (text []byte, complete bool) {
	if len(address) < 2 {
		return dst, false
	}
	switch family := le.Uint16(address); {
	case family == familyInet && len(address) >= 8:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(address[4:8])), binary.BigEndian.Uint16(address[2:])).AppendTo(dst), true
	case family == familyInet6 && len(address) >= 24:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(address[8:24])), binary.BigEndian.Uint16(address[2:])).AppendTo(dst), true
	case family == familyUnix:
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
