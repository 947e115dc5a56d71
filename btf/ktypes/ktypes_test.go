package ktypes

import (
	"fmt"
	"slices"
	"testing"

	"github.com/cilium/ebpf/btf"
	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/btf/ctypes"
)

func kernelWithBTF(t *testing.T) *Kernel {
	t.Helper()
	k := New()
	if err := k.Check(); err != nil {
		t.Skip(err)
	}
	return k
}

func TestRawScanAgreesWithTheDecoder(t *testing.T) {
	k := kernelWithBTF(t)
	for _, name := range []string{"task_struct", "sk_buff", "page", "file"} {
		decoded, err := k.Type("struct", name)
		if err != nil {
			t.Fatal(err)
		}
		if size, _ := k.Size(name); size != decoded.(*btf.Struct).Size {
			t.Errorf("struct %s has size %d", name, size)
		}
		var check func(btf.Type)
		check = func(inner btf.Type) {
			for _, member := range ctypes.Members(inner) {
				if member.Name == "" {
					check(member.Type)
					continue
				}
				want, _ := ctypes.FindMember(decoded, member.Name)
				if got, ok := k.Offset(name, member.Name); !ok || got != want.Offset.Bytes() {
					t.Errorf("%s.%s is at %d, want %d", name, member.Name, got, want.Offset.Bytes())
				}
			}
		}
		check(decoded)
	}
	if enum, value, ok := k.Enumerator("PIDTYPE_TGID"); !ok || enum.Name != "pid_type" || value != 1 {
		t.Errorf("PIDTYPE_TGID is %d in %v", value, enum)
	}
	if _, ok := k.Offset("task_struct", "no_such_member"); ok || k.HasFunc("no_such_function") || !k.HasFunc("vfs_read") {
		t.Error("a name is found that is not there, or the other way round")
	}
}

// outline describes a type, and names the types that it refers to.
func outline(t btf.Type) string {
	text := fmt.Sprintf("%1v", t)
	switch t := t.(type) {
	case *btf.Enum:
		text += fmt.Sprint(t.Signed, t.Values)
	case *btf.FuncProto:
		text += fmt.Sprint(t.Params)
	}
	for _, member := range ctypes.Members(t) {
		text += fmt.Sprintf(" %s %v %d %d", member.Name, member.Type, member.Offset, member.BitfieldSize)
	}
	return text
}

func TestTypesAgreeWithTheLibrary(t *testing.T) {
	k := kernelWithBTF(t)
	spec, err := btf.LoadKernelSpec()
	if err != nil {
		t.Fatal(err)
	}
	core, _ := readCore()
	const step = 7 // a sample, for speed
	for id := core.firstID; int(id) <= len(core.starts); id += step {
		want, err := spec.TypeByID(btf.TypeID(id))
		if err != nil {
			t.Fatal(err)
		}
		if r := core.record(id); r.is(searchedKinds) && r.nameOffset() != 0 && !slices.Contains(core.find(searchedKinds, want.TypeName()), id) {
			t.Fatalf("%v is not found by its name", want)
		}
		if core.record(id).is(1<<kindFunc | 1<<kindVar | 1<<kindSection | 1<<kindDeclTag) {
			continue
		}
		if diff := cmp.Diff(outline(want), outline(k.decoder.decode(core, id))); diff != "" {
			t.Fatalf("type %d:\n%s", id, diff)
		}
	}
}

func TestLayoutsStopAtPointers(t *testing.T) {
	k := kernelWithBTF(t)
	spec, err := k.Layouts([]string{"task_struct", "no_such_type"})
	if err != nil {
		t.Fatal(err)
	}
	var task *btf.Struct
	if err := spec.TypeByName("task_struct", &task); err != nil {
		t.Fatal(err)
	}
	member, _ := ctypes.FindMember(task, "mm")
	if want, _ := k.Offset("task_struct", "mm"); member.Offset.Bytes() != want || CName(member.Type) != "void *" {
		t.Errorf("task_struct.mm is %v, and should be a bare pointer at %d", member, want)
	}
}

func TestDamagedBTFIsHarmless(t *testing.T) {
	number := &btf.Typedef{Name: "number", Type: &btf.Enum{Name: "e", Size: 4, Values: []btf.EnumValue{{Name: "A"}}}}
	builder, err := btf.NewBuilder([]btf.Type{&btf.Struct{Name: "s", Size: 4, Members: []btf.Member{{Name: "m", Type: number}}}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	whole, err := builder.Marshal(nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		data := append([]byte(nil), whole...)
		for range 3 {
			data[rapid.IntRange(0, len(data)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
		}
		if raw, err := parseRaw(Core, data, nil); err == nil {
			for id := range uint32(5) {
				raw.offset(id, []string{"m"})
				new(decoder).decode(raw, id)
			}
			raw.enumWith("A")
			raw.index()
		}
	})
}

func TestDefine(t *testing.T) {
	char := &btf.Int{Name: "char", Size: 1}
	callback := &btf.Pointer{Target: &btf.FuncProto{Return: char, Params: []btf.FuncParam{{Type: &btf.Pointer{Target: &btf.Void{}}}}}}
	got := Define(&btf.Struct{Name: "s", Members: []btf.Member{
		{Name: "names", Type: &btf.Array{Type: &btf.Pointer{Target: &btf.Const{Type: char}}, Nelems: 2}},
		{Type: &btf.Union{Members: []btf.Member{{Name: "run", Type: callback}, {Name: "bit", Type: char, BitfieldSize: 1}}}},
	}})
	want := "struct s {\n\tconst char *names[2];\n\tunion {\n\t\tchar (*run)(void *);\n\t\tchar bit: 1;\n\t};\n};"
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
