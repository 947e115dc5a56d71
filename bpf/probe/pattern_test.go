package probe

import (
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]Pattern{
		"BEGIN":                        {Kind: Begin},
		"k:vfs_open":                   {Kind: Kprobe, Name: "vfs_open"},
		"label=kprobe:kvm:f+0x10":      {Kind: Kprobe, Target: "kvm", Name: "f", Offset: 16},
		"kprobe:0xffffffff81000000":    {Kind: Kprobe, Address: 0xffffffff81000000},
		"kretfunc:vmlinux:tcp_*":       {Kind: Fexit, Target: "vmlinux", Name: "tcp_*"},
		"fentry:bpf:12:main":           {Kind: Fentry, Target: "bpf", Provider: "12", Name: "main"},
		"t:sched:sched_switch":         {Kind: Tracepoint, Target: "sched", Name: "sched_switch"},
		"tracepoint:*":                 {Kind: Tracepoint, Target: "*", Name: "*"},
		"u:libc:malloc+4":              {Kind: Uprobe, Target: "libc", Name: "malloc", Offset: 4},
		"uprobe:./a:0x1130":            {Kind: Uprobe, Target: "./a", Address: 0x1130},
		`uprobe:"a:b":cpp:"operator+"`: {Kind: Uprobe, Target: "a:b", Name: "operator+", Demangled: true},
		"uprobe:./a:cpp::f":            {Kind: Uprobe, Target: "./a", Name: "cpp::f"},
		"uprobe:./a@b.c:12:3":          {Kind: Uprobe, Target: "./a", Source: SourceLine{"b.c", 12, 3}},
		"k@fs/open.c:12":               {Kind: Kprobe, Source: SourceLine{"fs/open.c", 12, 0}, Debug: DebugValues},
		"kprobe:ext4@file.c:12:3":      {Kind: Kprobe, Target: "ext4", Source: SourceLine{"file.c", 12, 3}, Debug: DebugValues},
		"kprobe:f@*":                   {Kind: Kprobe, Name: "f", EveryLine: true, Debug: DebugValues},
		"u:./node@18/a:f@*":            {Kind: Uprobe, Target: "./node@18/a", Name: "f", EveryLine: true},
		DebugInlined.Mark("kprobe:f"):  {Kind: Kprobe, Name: "f", Debug: DebugInlined},
		"U::tick":                      {Kind: USDT, Target: "*", Name: "tick"},
		"usdt:./a:app:tick":            {Kind: USDT, Target: "./a", Provider: "app", Name: "tick"},
		"interval:s:2":                 {Kind: Interval, Trigger: Trigger{Period: 2 * time.Second}},
		"i:1_500ms":                    {Kind: Interval, Trigger: Trigger{Period: 1500 * time.Millisecond}},
		"interval:1e9":                 {Kind: Interval, Trigger: Trigger{Period: time.Second}},
		"profile:hz:100":               {Kind: Profile, Trigger: Trigger{Period: 10 * time.Millisecond}},
		"software:faults:":             {Kind: Software, Name: "faults"},
		"h:cache-misses:1e6":           {Kind: Hardware, Name: "cache-misses", Trigger: Trigger{Count: 1e6}},
		"self:signal:SIGUSR1":          {Kind: Self, Name: "SIGUSR1", Trigger: Trigger{Signal: syscall.SIGUSR1}},
		"w:init_task.flags:w":          {Kind: Watchpoint, Name: "init_task.flags", Trigger: Trigger{Access: Write}},
		"w:0x1000:8:rw":                {Kind: Watchpoint, Address: 0x1000, Trigger: Trigger{Length: 8, Access: Read | Write}},
		"it:task":                      {Kind: Iter, Name: "task"},
	} {
		got, err := Parse(text)
		want.Text = got.Text
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", text, err, diff)
		}
	}
}

func TestParseExplains(t *testing.T) {
	for text, want := range map[string]string{
		"kprob:f":                 `did you mean "kprobe"`,
		"kprobe":                  "kprobe[:module]:function",
		"kretprobe:f+4":           "takes no offset",
		"kprobe@open.c":           "kprobe[:module]@file:line",
		"kprobe@open.c:0":         "kprobe[:module]@file:line",
		"kretprobe@open.c:1":      "only a kprobe",
		"kretprobe:m@open.c:1":    "only a kprobe",
		"kprobe:f*@*":             "one function",
		"uretprobe:./a:f@*":       "takes no line",
		"fentry:f+4":              "takes no offset",
		"kprobe:f*+4":             "not a wildcard",
		"tracepoint:sched":        "tracepoint:category:event",
		"interval:s:0":            "more than 0",
		"interval:5":              "at least 1 µs",
		"interval:weeks:1":        "no unit of time",
		"interval:d:999999999":    "out of a timer's range",
		"software:falts":          `did you mean "faults"`,
		"hardware:cycles:1e30":    "up to 64 bits",
		"watchpoint:0x10:3:w":     "1, 2, 4 or 8",
		"watchpoint:0x10:8:wx":    "r, w, rw or x",
		"self:signal:SIGKILL":     "SIGUSR1",
		"iter:task*:list":         "one iterator",
		"bench":                   "bench:name",
		`uprobe:"./a:f`:           "not closed",
		"uprobe:./a:ns:f":         "uprobe:program:function",
		"uprobe:./a@b.c:1:column": "file:line",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", text, err, want)
		}
	}
}

func TestParsedTextMeansTheSame(t *testing.T) {
	pieces := rapid.SampledFrom([]string{":", ":", ":", "+", "*", "@", `"`, "f", "cpp", "bpf", "8", "0x10", "s", "rw", "cs", "signal", "USR1"})
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.SampledFrom(append(KindNames(), "k", "U", "END")).Draw(t, "kind") + ":" + strings.Join(rapid.SliceOfN(pieces, 0, 6).Draw(t, "rest"), "")
		first, err := Parse(text)
		if err != nil {
			return
		}
		if second, err := Parse(first.Text); err != nil || second != first {
			t.Fatalf("%q gives %+v, and its text gives %+v, %v", text, first, second, err)
		}
	})
}

func TestMatchAgreesWithRegexp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		glob, name := rapid.StringMatching(`[ab*?]{0,6}`).Draw(t, "glob"), rapid.StringMatching(`[ab*]{0,8}`).Draw(t, "name")
		want := regexp.MustCompile("^" + strings.NewReplacer("*", ".*", "?", ".").Replace(glob) + "$").MatchString(name)
		if Match(glob, name) != want {
			t.Fatalf("Match(%q, %q) is not %t", glob, name, want)
		}
	})
}

func TestExpand(t *testing.T) {
	got := Expand("uprobe:$1:${names}$3", []string{"./a"}, map[string]string{"names": `f, "g(int,int)"`})
	if want := []string{"uprobe:./a:f", `uprobe:./a:"g(int,int)"`}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSyscallNames(t *testing.T) {
	if got := SyscallNames()[syscall.SYS_OPENAT]; got != "openat" {
		t.Errorf("system call %d is %q", syscall.SYS_OPENAT, got)
	}
}
