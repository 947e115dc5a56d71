package probe

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/internal/binary/location"
)

var (
	long   = &btf.Int{Name: "long", Size: 8, Encoding: btf.Signed}
	word32 = &btf.Int{Name: "int", Size: 4, Encoding: btf.Signed}
	double = &btf.Float{Name: "double", Size: 8}
)

func structOf(members ...btf.Type) *btf.Struct {
	s := &btf.Struct{}
	for _, member := range members {
		size, _ := btf.Sizeof(member)
		s.Members = append(s.Members, btf.Member{Type: member, Offset: btf.Bits(s.Size * 8)})
		s.Size += uint32(size)
	}
	return s
}

// places gives each argument as rN for a register, sN for a stack word, or - if it is unavailable.
func places(layOut func(*btf.FuncProto) *Signature, result btf.Type, params ...btf.Type) string {
	proto := &btf.FuncProto{Return: result}
	for _, param := range params {
		proto.Params = append(proto.Params, btf.FuncParam{Type: param})
	}
	signature := layOut(proto)
	var all []string
	for i := range params {
		member, placed := signature.Arg(fmt.Sprint("arg", i))
		switch word := member.Offset.Bytes() / 8; {
		case !placed:
			all = append(all, "-")
		case signature.IsLocated(member):
			all = append(all, "steps")
		case word < AreaRegisters:
			all = append(all, fmt.Sprint("r", word))
		default:
			all = append(all, fmt.Sprint("s", word-AreaRegisters))
		}
	}
	return strings.Join(all, " ")
}

func TestCallingConventions(t *testing.T) {
	pair, triple, mixed := structOf(long, long), structOf(long, long, long), structOf(long, double)
	wide := &btf.Int{Size: 16}
	for _, test := range []struct {
		name         string
		result       btf.Type
		params       []btf.Type
		amd64, arm64 string
	}{
		{"many", long, []btf.Type{long, long, long, long, long, long, word32, long, long}, "r0 r1 r2 r3 r4 r5 s0 s1 s2", "r0 r1 r2 r3 r4 r5 r6 r7 s0"},
		{"pair", long, []btf.Type{word32, pair, word32}, "r0 r1 r3", "r0 r1 r3"},
		{"small struct", long, []btf.Type{structOf(word32, word32), long}, "r0 r1", "r0 r1"},
		{"pair that does not fit", long, []btf.Type{pair, pair, long, pair, long, pair, long}, "r0 r2 r4 s0 r5 s2 s4", "r0 r2 r4 r5 r7 s0 s2"},
		{"large struct", long, []btf.Type{triple, long}, "s0 r0", "r0 r1"},
		{"large result", triple, []btf.Type{long}, "r1", "r0"},
		{"floats", long, []btf.Type{double, long, structOf(double, double), long}, "- r0 - r1", "- r0 - r1"},
		{"mixed struct", long, []btf.Type{mixed, long}, "- r1", "r0 r2"},
		{"128 bits", long, []btf.Type{long, wide}, "r0 r1", "r0 r2"},
		{"empty struct", long, []btf.Type{structOf(), long}, "r0 r0", "r0 r0"},
	} {
		if got := places(AMD64.Call, test.result, test.params...); got != test.amd64 {
			t.Errorf("%s on amd64: got %s, want %s", test.name, got, test.amd64)
		}
		if got := places(ARM64.Call, test.result, test.params...); got != test.arm64 {
			t.Errorf("%s on arm64: got %s, want %s", test.name, got, test.arm64)
		}
	}
}

func TestOtherLanguages(t *testing.T) {
	pair, triple := structOf(long, long), structOf(long, long, long)
	if got, want := places(goCall, long, triple, structOf(word32, word32), double, long), "r0 steps - r5"; got != want {
		t.Errorf("Go: got %s, want %s", got, want)
	}
	if got, want := places(AMD64.RustCall, long, pair, long, triple, long), "r0 r2 - -"; got != want {
		t.Errorf("Rust: got %s, want %s", got, want)
	}
}

func TestResultOutsideOneRegister(t *testing.T) {
	for _, result := range []btf.Type{double, structOf(long, long), structOf(long, long, long)} {
		for _, arch := range []*Arch{AMD64, ARM64} {
			if got := arch.Call(&btf.FuncProto{Return: result}).Return; got != nil {
				t.Errorf("%s: %v is taken to be in one register", arch.Name, got)
			}
		}
	}
}

func goCall(proto *btf.FuncProto) *Signature {
	var params []location.Variable
	for _, param := range proto.Params {
		params = append(params, location.Variable{Name: param.Name, Type: param.Type})
	}
	AMD64.LocateGo(params, nil, true)
	return Layout{Arch: AMD64, Registers: AMD64.GoArguments[:AreaRegisters], AtEntry: true}.Arguments(params)
}
