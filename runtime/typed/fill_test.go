package typed

import (
	"reflect"
	"strings"
	"testing"

	"github.com/cilium/ebpf/btf"
	"github.com/google/go-cmp/cmp"

	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/internal/capture"
)

// file is as if generated on a kernel with other members, in another order.
type file struct {
	Mode  Enum     `ktrace:"mode"`
	Error int16    `ktrace:"error"`
	Pair  []uint16 `ktrace:"pair"`
	Wider uint64   `ktrace:"wider"`
	Gone  uint32   `ktrace:"gone"`
}

func fileValue(t *testing.T, name string) decode.Value {
	t.Helper()
	half := &btf.Int{Name: "unsigned short", Size: 2}
	plan, err := capture.PlanOf(&btf.Struct{Size: 12, Members: []btf.Member{
		{Name: "error", Type: &btf.Int{Name: "short", Size: 2, Encoding: btf.Signed}},
		{Name: "wider", Type: half, Offset: 16},
		{Name: "pair", Type: &btf.Array{Type: half, Index: half, Nelems: 2}, Offset: 32},
		{Name: "mode", Type: &btf.Enum{Size: 4, Values: []btf.EnumValue{{Name: "WRITE", Value: 2}}}, Offset: 64},
	}})
	if err != nil {
		t.Fatal(err)
	}
	v := plan.Value([]byte{0xfe, 0xff, 9, 0, 3, 0, 4, 0, 2, 0, 0, 0})
	v.Type.Name = name // only a struct from C has one
	return v
}

func TestMembersGoByNameAndTheRestAreGaps(t *testing.T) {
	var got file
	f := newFiller()
	if err := f.fillPart(reflect.ValueOf(&got).Elem(), "f", fileValue(t, "file")); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(file{Mode: Enum{"WRITE", 2}, Error: -2, Pair: []uint16{3, 4}}, got); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
	if diff := cmp.Diff([]Gap{{Field: "f.wider", Reason: Absent}, {Field: "f.gone", Reason: Absent}}, f.gaps); diff != "" {
		t.Errorf("the gaps (-want +got)\n%s", diff)
	}
}

func TestTheScriptsOwnValueMustFit(t *testing.T) {
	err := newFiller().fillPart(reflect.ValueOf(&file{}).Elem(), "f", fileValue(t, ""))
	if err == nil || !strings.Contains(err.Error(), "no f.wider of the type") {
		t.Errorf("got %v", err)
	}
}
