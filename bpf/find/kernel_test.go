package find

import (
	"maps"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ktypes"
)

func TestListKernelProbes(t *testing.T) {
	if err := ktypes.New().Check(); err != nil {
		t.Skip(err)
	}
	for search, want := range map[string]string{
		"kr:vfs_open":               "kretprobe:vfs_open|const struct path * path|struct file * file|int retval",
		"kprobe:vfs_opne":           `did you mean "vfs_open"`,
		"kprobe:no_such_module:f":   `no module "no_such_module" is loaded`,
		"t:syscalls:*_enter_openat": "tracepoint:syscalls:sys_enter_openat|int __syscall_nr|int dfd|const char * filename|int flags|umode_t mode",
		"t:sched:sched_swich":       `did you mean "sched:sched_switch"`,
		"rt:sched_process_fork":     "rawtracepoint:vmlinux:sched_process_fork|struct task_struct * parent|struct task_struct * child",
		"iter:task_file":            "iter:task_file|struct task_struct * task|u32 fd|struct file * file",
		"software":                  "software:cpu-clock:|software:cpu-migrations:",
		"self:*":                    "self:signal:SIGHUP|self:signal:SIGUSR1",
		"profile":                   "profile:hz:|profile:ms:",
		"*ref-cycles*":              "hardware:ref-cycles:",
		"enum pid_type":             "enum pid_type {|\tPIDTYPE_PID = 0,",
		"struct task_strcut":        `did you mean "task_struct"`,
	} {
		if got := listing("unused", search); !strings.Contains(got, want) {
			t.Errorf("%s:\ngot  %s\nwant %s", search, got, want)
		}
	}
}

func TestWildcardFindsASyscallUnderItsOtherName(t *testing.T) {
	handler := probe.Host().SyscallPrefix + "sys_"
	listed, homonyms := matching(probe.Pattern{Name: handler + "*"}, []function{
		{ktypes.Core, "__do_sys_getppid"}, {ktypes.Core, handler + "fstat"}, {ktypes.Core, "__do_sys_fstat"}, {"m", handler + "fstat"},
	})
	want := map[function]string{
		{ktypes.Core, handler + "getppid"}: "__do_sys_getppid",
		{ktypes.Core, handler + "fstat"}:   handler + "fstat",
		{"m", handler + "fstat"}:           handler + "fstat",
	}
	if !maps.Equal(listed, want) || homonyms[handler+"fstat"] != 2 {
		t.Errorf("got %v and %v", listed, homonyms)
	}
}
