package tracefs

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ktypes"
)

func fieldsOf(signature *probe.Signature) (lines []string) {
	for _, member := range signature.Args.Members {
		lines = append(lines, fmt.Sprintf("%d %s: %s", member.Offset.Bytes(), ktypes.Declare(member.Type, member.Name), object.Shape(member.Type)))
	}
	return lines
}

func tracefsWithBTF(t *testing.T) *FS {
	t.Helper()
	k := ktypes.New()
	if err := k.Check(); err != nil {
		t.Skip(err)
	}
	return New(k)
}

func TestFormat(t *testing.T) {
	k := tracefsWithBTF(t)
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
	k := tracefsWithBTF(t)
	if _, err := k.Dir(); err != nil && os.Getenv("KTRACE_GUEST") == "" {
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

func TestDamagedFieldsAreRefused(t *testing.T) {
	for _, numbers := range []string{"8; 4; 1;", "size:4; offset:8; signed:1;", "offset:8; size:4; signed:1", "offset:65536; size:4; signed:1;"} {
		if fields, err := parseFormat("field:int n; " + numbers); err == nil {
			t.Errorf("%q gives %+v", numbers, fields)
		}
	}
}
