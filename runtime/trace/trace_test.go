package trace_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/lang"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/kernel/host"
	"github.com/ktrace/ktrace/runtime/trace"
)

// The script sees the test's own calls of getsid.
const script = `
tracepoint:syscalls:sys_enter_getsid {
	@calls = count();
	print(100 / (args.pid - 5000000));
}
end { print(-1); exit(3); }`

func call(divisor int) { _, _ = unix.Getsid(5000000 + divisor) }

func load(t *testing.T, obj *object.Object) *trace.Tracer {
	t.Helper()
	tracer, err := trace.Load(t.Context(), obj, trace.Options{PIDs: []int{os.Getpid()}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { closeTracer(t, tracer) })
	return tracer
}

func closeTracer(t *testing.T, tracer *trace.Tracer) {
	t.Helper()
	if err := tracer.Close(); err != nil {
		t.Error(err)
	}
}

func calls(t *testing.T, tracer *trace.Tracer) (count uint64) {
	t.Helper()
	m, err := tracer.ReadMap("@calls")
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range m.Rows(tracer.Names()) {
		count, _ = m.Schema.Number(row)
	}
	return count
}

// One object serves every run, so each also checks that the ones before left it as it was.
func TestKernelAPI(t *testing.T) {
	if err := host.CheckPrivileges(); err != nil {
		t.Skip(err)
	}
	compiled, err := lang.Compile(t.Context(), lang.Script{Name: "test.kt", Text: script}, lang.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]func(*testing.T, *object.Object){
		"cancel": testCancel, "break": testBreak, "failing sink": testFailingSink,
	} {
		t.Run(name, func(t *testing.T) { test(t, compiled.Object) })
	}
}

func testCancel(t *testing.T, obj *object.Object) {
	tracer := load(t, obj)
	call(1) // the probes are dormant
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var printed []int64
	var losses []string
	for e, err := range tracer.Events(ctx) {
		switch e := e.(type) {
		case nil:
			t.Fatal(err)
		case *event.Attached:
			call(2)
			call(4)
			if n := calls(t, tracer); n != 2 {
				t.Errorf("@calls is %d during the run, want 2", n)
			}
		case *event.Record:
			if printed = append(printed, e.Fields().Member(0).Int()); len(printed) == 2 {
				call(0)
				cancel()
			}
		case *event.Loss:
			losses = append(losses, e.Kind+" "+e.Place)
		}
	}
	call(1) // and off again
	if len(printed) != 4 || printed[0] != 50 || printed[1] != 25 || printed[3] != -1 {
		t.Errorf("printed %v, want 50, 25, a division by zero and the end block's -1", printed)
	}
	if !slices.ContainsFunc(losses, func(loss string) bool { return strings.HasPrefix(loss, "division_by_zero test.kt:4:") }) {
		t.Errorf("the losses %q lack the division", losses)
	}
	if n := calls(t, tracer); n != 3 {
		t.Errorf("@calls is %d after the run, want 3", n)
	}
	if _, err := tracer.ReadMap("@call"); err == nil || !strings.Contains(err.Error(), `did you mean "@calls"`) {
		t.Errorf("an unknown map gave %v", err)
	}
	if err := tracer.Run(t.Context(), failingSink{}); err == nil || errors.Is(err, errSink) {
		t.Errorf("a second run gave %v", err)
	}
	closeTracer(t, tracer)
	if tracer.ExitCode() != 3 || len(tracer.Losses()) != len(losses) {
		t.Errorf("after Close the exit code is %d and the losses are %v", tracer.ExitCode(), tracer.Losses())
	}
}

func testBreak(t *testing.T, obj *object.Object) {
	tracer := load(t, obj)
	for e, err := range tracer.Events(t.Context()) {
		if err != nil {
			t.Fatal(err)
		}
		if _, isRecord := e.(*event.Record); isRecord {
			break
		}
		call(1)
	}
	call(1)
	if n := calls(t, tracer); n != 1 || tracer.ExitCode() != 0 {
		t.Errorf("@calls is %d and the exit code %d, want 1 call and no end block", n, tracer.ExitCode())
	}
}

var errSink = errors.New("the sink has failed")

// failingSink fails at the word that the probes are on.
type failingSink struct{}

func (failingSink) Write(e event.Event) error {
	if _, attached := e.(*event.Attached); attached {
		return errSink
	}
	return nil
}
func (failingSink) Flush() error { return nil }
func (failingSink) Close() error { return nil }

func testFailingSink(t *testing.T, obj *object.Object) {
	tracer := load(t, obj)
	if err := tracer.Run(t.Context(), failingSink{}); !errors.Is(err, errSink) {
		t.Errorf("the run gave %v", err)
	}
	if call(1); calls(t, tracer) != 0 {
		t.Error("a probe fired after the run had failed")
	}
}
