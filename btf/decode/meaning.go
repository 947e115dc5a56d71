package decode

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf/btf"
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

// isIdentified reports whether a struct's meaning tells it from the others of its kind, or it has no identity to speak of.
func isIdentified(t *btf.Struct, c context) bool {
	known := knownAs(t, c)
	return known != "" && known != knownSocket && (!isRow(known) || !rowOf(t.Name).anonymous)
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
	// state has the members that its remark is made of, by name.
	state map[string]Member
}

// keepState looks for some of those members in a struct that lies at the start.
func (m *meaning) keepState(t *Type, names ...string) {
	for _, name := range names {
		if part, found := findPart(t, name); found {
			m.state[name] = part
		}
	}
}

// Remark returns what is unusual in the state of a Struct, where its meaning does not say.
func (v Value) Remark() string {
	m := v.Type.meaning
	if m == nil || len(m.state) == 0 {
		return ""
	}
	number := func(name string) uint64 {
		if part, found := m.state[name]; found {
			return v.at(part.Type, part.Offset).Uint()
		}
		return 0
	}
	if m.name == knownDentry {
		return pick(number("d_inode"), "negative", "")
	}
	return socketRemark(number("skc_family"), number("skc_state"), number("sk_protocol"), number("sk_err"))
}

// meaningOf returns nil if the struct lacks a member that the meaning needs.
func meaningOf(name string, t *Type) *meaning {
	m := &meaning{name: name, state: map[string]Member{}}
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
			m.keepState(t, "sk_protocol", "sk_err")
			t = t.Members[0].Type
		}
		m.keepState(t, "skc_family", "skc_state")
		needed = []string{"skc_family", "skc_num", "skc_dport", "skc_rcv_saddr", "skc_daddr"}
		optional = []string{"skc_v6_rcv_saddr", "skc_v6_daddr"}
	case knownDentry:
		m.keepState(t, "d_inode")
	case knownAddress, knownInet6, knownRow:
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
