package capture

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/btf/wire"
)

var (
	intType   = &btf.Int{Name: "int", Size: 4, Encoding: btf.Signed}
	ulongType = &btf.Int{Name: "unsigned long", Size: 8}
	charType  = &btf.Int{Name: "char", Size: 1}
)

func planForOut(t *testing.T, owner string, depth int, members ...btf.Member) *decode.Plan {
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
		v := planForOut(t, test.owner, 0, btf.Member{Name: test.member, Type: test.t}).Value(binary.LittleEndian.AppendUint64(nil, uint64(test.value))).Member(0)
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
	if ops, want := written.Ops(), []wire.Op{{Code: wire.OpCounted, Width: 8, Size: 64, Other: 8}}; !slices.Equal(ops, want) {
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
	var codes []wire.OpCode
	for _, op := range planForOut(t, "f", 2, btf.Member{Name: "a", Type: pointer}, btf.Member{Name: "b", Type: pointer}).Ops() {
		codes = append(codes, op.Code)
	}
	want := []wire.OpCode{wire.OpRead, wire.OpRead, wire.OpString, wire.OpString, wire.OpRead, wire.OpRead, wire.OpRead, wire.OpRead, wire.OpString, wire.OpString, wire.OpString, wire.OpString}
	if !slices.Equal(codes, want) {
		t.Errorf("the operations are %v, want %v", codes, want)
	}
}
