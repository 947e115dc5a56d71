package exits

import (
	"slices"
	"syscall"
	"testing"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
)

func TestDeliveryIsMatchedOnlyIfSure(t *testing.T) {
	const realTime, thread = 40, 7
	// A send claims a pid, which is 0 from outside the receiver's namespace, and which sigqueue can forge.
	type send struct {
		thread, by uint32
		claims     int32
	}
	for name, c := range map[string]struct {
		number            syscall.Signal
		sends             []send
		claim             int32
		by                uint32
		hasStack, inDoubt bool
	}{
		"the latest of a standard signal":  {number: syscall.SIGTERM, sends: []send{{0, 1, 0}, {0, 2, 0}}, by: 2, hasStack: true},
		"by the label":                     {number: realTime, sends: []send{{0, 1, 1}, {0, 2, 2}, {0, 3, 3}}, claim: 2, by: 2, hasStack: true},
		"not another thread's":             {number: syscall.SIGTERM, sends: []send{{thread + 1, 1, 0}, {0, 2, 0}}, by: 2, hasStack: true},
		"one sender twice":                 {number: realTime, sends: []send{{0, 1, 1}, {0, 1, 1}}, claim: 1, by: 1},
		"two senders with one label":       {number: realTime, sends: []send{{0, 1, 0}, {0, 2, 0}}, inDoubt: true},
		"to the thread and to the process": {number: syscall.SIGTERM, sends: []send{{thread, 1, 0}, {0, 2, 0}}, inDoubt: true},
		"a sending that was lost":          {number: syscall.SIGTERM, sends: []send{{0, 1, 1}}, claim: 2},
		"more than there is room for":      {number: realTime, sends: slices.Repeat([]send{{0, 1, 0}}, maxPending+1), inDoubt: true},
	} {
		var p process
		for _, s := range c.sends {
			p.send(queue{c.number, s.thread}, &sending{by: identity{pid: s.by}, label: label{pid: s.claims}, user: []byte{1}}, false)
		}
		got := p.deliver(queue{c.number, thread}, &delivery{label: label{pid: c.claim}})
		var sent sending
		if got.sending != nil {
			sent = *got.sending
		}
		if sent.by.pid != c.by || (sent.user != nil) != c.hasStack || got.isInDoubt != c.inDoubt {
			t.Errorf("%s: got the sender %d, the stack %v and doubt %v", name, sent.by.pid, sent.user, got.isInDoubt)
		}
	}
}

func TestLostCgroupGivesNoLimit(t *testing.T) {
	chain := []cgroup{{level: 0, name: "app", limit: 8, hasRunOut: true}, {level: 1, name: "pod", limit: 9, hasRunOut: true}, {level: 2, isRoot: true}}
	if got, want := limitsOf(chain), []limit{{"/pod/app", 8, 0}, {"/pod", 9, 0}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for lost := range chain {
		rest := slices.Delete(slices.Clone(chain), lost, lost+1)
		if got := limitsOf(rest); got != nil || cgroupOf(rest) != "" {
			t.Errorf("without level %d, got %v in %q", lost, got, cgroupOf(rest))
		}
	}
}

// The guest's tests leave this out, since it would fill all their memory.
func TestSystemOutOfMemory(t *testing.T) {
	var stack []event.Frame
	for _, name := range []string{"oom_kill_process", "out_of_memory", "__alloc_pages_slowpath.constprop.0", "__alloc_pages"} {
		stack = append(stack, event.Frame{Symbol: name})
	}
	if got := kernelsCause(syscall.SIGKILL, &sending{code: codeKernel}, stack); got != byNoMemory {
		t.Errorf("got %s", got)
	}
	if got := kernelsCause(syscall.SIGKILL, &sending{code: codeKernel}, make([]event.Frame, 4)); got != byKernel {
		t.Errorf("without the kernel's symbols, got %s", got)
	}
}

func TestDamagedFindings(t *testing.T) {
	r := newReport(analysis.View{})
	for _, data := range []string{`{`, `{"kind":"fatal"}`} {
		if _, err := r.Add(nil, &event.Finding{Data: []byte(data)}); err == nil {
			t.Errorf("%s is accepted", data)
		}
	}
	// A flight recorder may have dropped the findings before an exit.
	var text []byte
	for _, data := range []string{`{"kind":"sender"}`, `{"kind":"exit","status":9}`} {
		text, _ = r.Add(text, &event.Finding{PID: 1, Comm: "a", Data: []byte(data)})
	}
	if want := "00:00:00.000 a/1 SIGKILL from a sender that was not seen (age 0s)\n"; string(text) != want {
		t.Errorf("got %q, want %q", text, want)
	}
}
