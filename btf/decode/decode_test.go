package decode

import (
	"encoding/binary"
	"math/big"
	"slices"
	"testing"

	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/bpf/object"
)

var (
	intType   = &btf.Int{Name: "int", Size: 4, Encoding: btf.Signed}
	ulongType = &btf.Int{Name: "unsigned long", Size: 8}
	charType  = &btf.Int{Name: "char", Size: 1}
)

func planForOut(t *testing.T, owner string, depth int, members ...btf.Member) *Plan {
	t.Helper()
	for i := range members {
		members[i].Offset = btf.Bits(64 * i)
	}
	b := NewBinder(&object.Object{}, nil, Limits{String: 64})
	bound, err := b.members(members, owner, context{out: true, kernel: true, depth: depth}, true)
	plan, err := b.plan(&btf.Struct{Size: uint32(8 * len(members)), Members: bound}, err)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func TestBitfields(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := rapid.SliceOfN(rapid.Byte(), 16, 16).Draw(t, "data")
		offset, width := rapid.UintRange(0, 64).Draw(t, "offset"), rapid.UintRange(1, 64).Draw(t, "width")
		integer := &btf.Int{Size: 8, Encoding: rapid.SampledFrom([]btf.IntEncoding{btf.Signed, btf.Unsigned}).Draw(t, "sign")}
		plan, err := new(planner).plan(&btf.Struct{Size: 16, Members: []btf.Member{{Name: "x", Type: integer, Offset: btf.Bits(offset), BitfieldSize: btf.Bits(width)}}})
		if err != nil {
			t.Fatal(err)
		}
		got := plan.Value(data).Member(0).Uint()

		slices.Reverse(data)
		all := new(big.Int).SetBytes(data)
		var want uint64
		for i := range uint(64) {
			if i < width || integer.Encoding == btf.Signed {
				want |= uint64(all.Bit(int(offset+min(i, width-1)))) << i
			}
		}
		if got != want {
			t.Fatalf("got %#x, want %#x", got, want)
		}
	})
}

func TestStyles(t *testing.T) {
	mode := &btf.Typedef{Name: "umode_t", Type: &btf.Int{Name: "unsigned short", Size: 2}}
	for _, test := range []struct {
		owner, member string
		t             btf.Type
		value         int64
		want          string
	}{
		{"openat", "dfd", intType, -100, "AT_FDCWD"},
		{"openat", "dfd", intType, 3, "3"},
		{"openat", "flags", intType, 0o2000000, "O_RDONLY|O_CLOEXEC"},
		{"file", "f_flags", intType, 0o4010102 | 1<<30, "O_RDWR|O_SYNC|O_CREAT|0x40000000"},
		{"openat", "mode", mode, 0, "0"},
		{"inode", "i_mode", mode, 0o100644, "S_IFREG|0644"},
		{"mmap", "prot", ulongType, 0, "0 (PROT_NONE)"},
		{"mmap", "prot", ulongType, 5, "0x5 (PROT_READ|PROT_EXEC)"},
		{"mmap", "flags", ulongType, 0x100022, "MAP_PRIVATE|MAP_ANONYMOUS|MAP_FIXED_NOREPLACE"},
		{"mmap", "ret", ulongType, 0x7000, "0x7000"},
		{"mmap", "ret", ulongType, -12, "-ENOMEM"},
		{"clone", "clone_flags", ulongType, 0x1200011, "SIGCHLD|CLONE_CHILD_CLEARTID|CLONE_CHILD_SETTID"},
		{"mmap", "fd", ulongType, 0xffffffff, "-1"},
		{"mmap", "fd", ulongType, -1, "-1"},
		{"fcntl", "cmd", intType, unix.F_DUPFD_CLOEXEC, "F_DUPFD_CLOEXEC"},
		{"fcntl", "cmd", intType, unix.F_OFD_SETLKW, "F_OFD_SETLKW"},
		{"futex", "op", intType, 129, "FUTEX_WAKE|FUTEX_PRIVATE_FLAG"},
		{"madvise", "behavior", intType, unix.MADV_COLLAPSE, "MADV_COLLAPSE"},
		{"clock_gettime", "which_clock", intType, unix.CLOCK_TAI, "CLOCK_TAI"},
		{"prlimit64", "resource", intType, unix.RLIMIT_RTTIME, "RLIMIT_RTTIME"},
		{"wait4", "options", intType, unix.WNOHANG | unix.WALL, "WNOHANG|__WALL"},
		{"sendto", "flags", intType, unix.MSG_NOSIGNAL | unix.MSG_FASTOPEN, "MSG_NOSIGNAL|MSG_FASTOPEN"},
		{"rseq", "sig", intType, 9, "0x9"},
		{"kill", "sig", intType, 9, "SIGKILL"},
		{"anything", "sig", intType, 9, "9 (SIGKILL)"},
		{"kill", "sig", intType, 0, "0"},
		{"read", "retval", intType, -512, "-512 (ERESTARTSYS)"},
		{"read", "retval", intType, -4000, "-4000"},
		{"socket", "family", intType, 40, "AF_VSOCK"},
		{"sk_buff", "protocol", &btf.Typedef{Name: "__be16", Type: mode.Type}, 0xdd86, "0x86dd"},
		{"inode", "i_rdev", &btf.Typedef{Name: "dev_t", Type: intType}, 7<<20 | 300, "7,300"},
		{"iphdr", "saddr", &btf.Typedef{Name: "__be32", Type: intType}, 0x0100007f, "127.0.0.1"},
		{"linux_binprm", "p", ulongType, 0x7ffc95111890, "0x7ffc95111890"},
		{"linux_binprm", "p", ulongType, 4096, "4096"},
		{"anything", "flags", intType, -1, "0xffffffff"},
	} {
		v := planForOut(t, test.owner, 0, btf.Member{Name: test.member, Type: test.t}).Value(le.AppendUint64(nil, uint64(test.value))).Member(0)
		if v.Type.Style == nil {
			t.Errorf("%s of %s has no style", test.member, test.owner)
		} else if got, _ := v.Type.Style.Append(nil, v); string(got) != test.want {
			t.Errorf("%s of %s is %s, want %s", test.member, test.owner, got, test.want)
		}
	}
}

func TestOnlyFullBuffersAreRead(t *testing.T) {
	count := btf.Member{Name: "count", Type: ulongType}
	written := planForOut(t, "write", 1, btf.Member{Name: "buf", Type: &btf.Pointer{Target: &btf.Const{Type: charType}}}, count)
	if ops, want := written.Ops(), []Op{{Code: opCounted, Width: 8, Size: 64, Other: 8}}; !slices.Equal(ops, want) {
		t.Errorf("write runs %+v", ops)
	}
	if ops := planForOut(t, "read", 1, btf.Member{Name: "buf", Type: &btf.Pointer{Target: charType}}, count).Ops(); len(ops) > 0 {
		t.Errorf("read runs %+v", ops)
	}
}

func TestNearerValuesAreCapturedFirst(t *testing.T) {
	node := &btf.Struct{Name: "node", Size: 24}
	pointer := &btf.Pointer{Target: node}
	node.Members = []btf.Member{{Name: "left", Type: pointer}, {Name: "right", Type: pointer, Offset: 64}, {Name: "name", Type: &btf.Pointer{Target: charType}, Offset: 128}}
	var codes []opCode
	for _, op := range planForOut(t, "f", 2, btf.Member{Name: "a", Type: pointer}, btf.Member{Name: "b", Type: pointer}).Ops() {
		codes = append(codes, op.Code)
	}
	want := []opCode{opRead, opRead, opString, opString, opRead, opRead, opRead, opRead, opString, opString, opString, opString}
	if !slices.Equal(codes, want) {
		t.Errorf("the operations are %v, want %v", codes, want)
	}
}

func TestTypesThatWouldNeverEndAreRefused(t *testing.T) {
	itself := &btf.Struct{Size: 8}
	itself.Members = []btf.Member{{Name: "a", Type: itself}}
	var doubling btf.Type = intType
	for range 60 {
		doubling = &btf.Union{Size: 4, Members: []btf.Member{{Name: "a", Type: doubling}, {Name: "b", Type: doubling}}}
	}
	followed := &btf.Pointer{Target: intType}
	twoWays := &btf.Union{Size: 8, Members: []btf.Member{{Name: "a", Type: followed}, {Name: "b", Type: followed}}}
	for name, bound := range map[string]btf.Type{"itself": itself, "doubling": doubling, "two ways": twoWays} {
		data, err := (&Plan{bound: bound}).Marshal()
		if err != nil {
			t.Fatal(name, err)
		}
		if _, err := Unmarshal(data); err == nil {
			t.Errorf("%s is accepted", name)
		}
	}
}

func TestMendingMovesLaterPointers(t *testing.T) {
	text := &btf.Pointer{Target: charType}
	holder := &btf.Struct{Name: "holder", Size: 8, Members: []btf.Member{{Name: "text", Type: text}}}
	header := slices.Repeat([]btf.Member{{Type: ulongType}}, object.HeaderSize/8)
	plan := planForOut(t, "f", 1, append(header, btf.Member{Name: "cold", Type: text}, btf.Member{Name: "holder", Type: &btf.Pointer{Target: holder}})...)
	rapid.Check(t, func(t *rapid.T) {
		file := rapid.SliceOfN(rapid.ByteRange(1, 255), 0, 80).Draw(t, "file")
		record := le.AppendUint64(le.AppendUint64(make([]byte, object.HeaderSize), 0x1000), 0x2000)
		first := len(record)
		add := func(from int, code opCode, mark uint8, data []byte) (start int) {
			record = append(le.AppendUint64(record, makeHeader(int32(from), len(data), code, mark)), data...)
			return len(record) - len(data)
		}
		origin, _ := binary.Append(nil, le, Origin{Address: 0x1000, Size: 64})
		add(object.HeaderSize, opString, chunkFault, origin)
		add(add(object.HeaderSize+8, opRead, chunkWhole, le.AppendUint64(nil, 0x3000)), opString, chunkWhole, []byte("resident"))
		record = le.AppendUint16(le.AppendUint16(le.AppendUint32(record, trailerMagic), uint16(first)), 1)

		if unread := Mend(record, func(*Origin, int) []byte { return nil }); !slices.Equal(unread, record) || Faults(unread) != 1 {
			t.Fatal("a file that cannot be read changes the record")
		}
		mended := Mend(record, func(_ *Origin, size int) []byte { return append(slices.Clone(file), 0)[:min(size, len(file)+1)] })
		cold := plan.Value(mended).Member(0).Bytes()
		if string(cold.Data) != string(file[:min(len(file), 63)]) || (cold.State == Cut) != (len(file) > 63) || Faults(mended) != 0 {
			t.Fatalf("got %+v", cold)
		}
		if target, _ := plan.Value(mended).Member(1).Follow(); string(target.Member(0).Bytes().Data) != "resident" {
			t.Fatal("the string behind the next pointer is lost")
		}
	})
}
