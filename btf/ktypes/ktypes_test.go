package ktypes

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf/btf"
	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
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
			for _, member := range object.Members(inner) {
				if member.Name == "" {
					check(member.Type)
					continue
				}
				want, _ := object.FindMember(decoded, member.Name)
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
	for _, member := range object.Members(t) {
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
	member, _ := object.FindMember(task, "mm")
	if want, _ := k.Offset("task_struct", "mm"); member.Offset.Bytes() != want || object.Shape(member.Type) != "void *" {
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

func fieldsOf(signature *probe.Signature) (lines []string) {
	for _, member := range signature.Args.Members {
		lines = append(lines, fmt.Sprintf("%d %s: %s", member.Offset.Bytes(), Declare(member.Type, member.Name), object.Shape(member.Type)))
	}
	return lines
}

func TestFormat(t *testing.T) {
	k := kernelWithBTF(t)
	fields, err := parseFormat(`format:
	field:int common_pid;	offset:4;	size:4;	signed:1;

	field:int dfd;	offset:16;	size:8;	signed:0;
	field:const char *const * argv;	offset:24;	size:8;	signed:0;
	field:char comm[TASK_COMM_LEN];	offset:32;	size:16;	signed:0;
	field:__data_loc char[] name;	offset:48;	size:4;	signed:0;
	field:unknown_t small;	offset:52;	size:2;	signed:1;
	field:unsigned char address[sizeof(struct sockaddr_in6)];	offset:54;	size:28;	signed:0;
`)
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		"16 u64 dfd: uint64", "24 const char **argv: char * *", "32 char comm[16]: a string",
		"48 __data_loc char name[]: a string", "52 s16 small: int16", "54 unsigned char address[28]: uint8[28]",
	}
	if diff := cmp.Diff(want, fieldsOf(k.recordOf(Event{"other", "e"}, fields))); diff != "" {
		t.Error(diff)
	}
	if got := fieldsOf(k.recordOf(Event{probe.SyscallCategory, "e"}, fields))[0]; got != "16 int dfd: int32" {
		t.Errorf("a system call's argument is %s", got)
	}
}

func TestKernelGuessesAgreeWithTracefs(t *testing.T) {
	k := kernelWithBTF(t)
	if _, err := k.Tracefs(); err != nil && os.Getenv("KTRACE_GUEST") == "" {
		t.Skip(err)
	}
	for _, name := range []string{"syscalls:sys_enter_openat", "syscalls:sys_exit_read", "sched:sched_wakeup", "sched:sched_process_exec"} {
		category, name, _ := strings.Cut(name, ":")
		want, err := k.recordSignature(Event{category, name})
		if err != nil {
			t.Fatal(err)
		}
		got := k.likelySignature(Event{category, name})
		for _, member := range want.Args.Members {
			if object.SiteShape(got, member.Name) != object.Shape(member.Type) {
				t.Errorf("%s.%s is guessed to be %s", name, member.Name, object.SiteShape(got, member.Name))
			}
		}
	}
}

func TestDefine(t *testing.T) {
	char := &btf.Int{Name: "char", Size: 1}
	callback := &btf.Pointer{Target: &btf.FuncProto{Return: char, Params: []btf.FuncParam{{Type: &btf.Pointer{Target: &btf.Void{}}}}}}
	got := Define(&btf.Struct{Name: "s", Members: []btf.Member{
		{Name: "names", Type: arrayOf(&btf.Pointer{Target: &btf.Const{Type: char}}, 2)},
		{Type: &btf.Union{Members: []btf.Member{{Name: "run", Type: callback}, {Name: "bit", Type: char, BitfieldSize: 1}}}},
	}})
	want := "struct s {\n\tconst char *names[2];\n\tunion {\n\t\tchar (*run)(void *);\n\t\tchar bit: 1;\n\t};\n};"
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
