package timeline

import (
	"bytes"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/runtime/internal/analysis/calls"
)

type traceEvent struct {
	Ph, Name string
	TID      uint32
	Ts, Dur  float64
	Args     json.RawMessage
}

func at(ns uint64, tid uint32, probe string) Event {
	call, edge := calls.Classify(probe)
	return Event{Time: ns, PID: 1, TID: tid, Comm: "a\"b", Probe: probe, Track: calls.Track{TID: tid}, Point: calls.Point{Call: call}, Edge: edge, Values: fmt.Appendf(nil, `{"n":%d}`, ns)}
}

func write(t rapid.TB, events ...Event) []traceEvent {
	var out bytes.Buffer
	w := NewWriter(&out)
	for _, e := range events {
		if err := w.Add(e); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close("title", nil); err != nil {
		t.Fatal(err)
	}
	if w.heldBytes != 0 {
		t.Fatalf("%d bytes are still held", w.heldBytes)
	}
	var trace struct{ TraceEvents []traceEvent }
	if err := json.Unmarshal(out.Bytes(), &trace); err != nil {
		t.Fatalf("%v in\n%s", err, &out)
	}
	return trace.TraceEvents
}

func TestPairs(t *testing.T) {
	var got []string
	for _, e := range write(t,
		at(500, 1, "kretprobe:early"),
		at(1000, 1, "tracepoint:syscalls:sys_enter_read"),
		at(1500, 2, "tracepoint:syscalls:sys_exit_read"),
		at(2000, 1, "kprobe:vfs_read"),
		at(2100, 1, "uprobe:/bin/x:ns::missed"),
		at(2507, 1, "fexit:vmlinux:vfs_read"),
		at(3000, 1, "tracepoint:syscalls:sys_exit_read"),
		at(4000, 1, "kprobe:unfinished"),
	) {
		got = append(got, fmt.Sprintf("%s %d %s %g+%g %s", e.Ph, e.TID, e.Name, e.Ts, e.Dur, e.Args))
	}
	want := []string{
		`M 1 thread_name 0.5+0 {"name":"a\"b"}`,
		`M 1 process_name 0.5+0 {"name":"a\"b"}`,
		`i 1 kretprobe:early 0.5+0 {"n":500}`,
		`M 2 thread_name 1.5+0 {"name":"a\"b"}`,
		`i 2 tracepoint:syscalls:sys_exit_read 1.5+0 {"n":1500}`,
		`i 1 uprobe:/bin/x:ns::missed 2.1+0 {"n":2100}`,
		`X 1 vfs_read 2+0.507 {"entry":{"n":2000},"return":{"n":2507}}`,
		`X 1 read 1+2 {"entry":{"n":1000},"return":{"n":3000}}`,
		`i 1 kprobe:unfinished 4+0 {"n":4000}`,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestUnfinishedEntriesOfOneMomentComeInThreadOrder(t *testing.T) {
	var entries []Event
	var want, got []uint32
	for i := range uint32(20) {
		entries, want = append(entries, at(1000, 20-i, "kprobe:f")), append(want, 1+i)
	}
	for _, e := range write(t, entries...) {
		if e.Ph == "i" {
			got = append(got, e.TID)
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestEveryEventShowsOnceAndSlicesNest(t *testing.T) {
	probes := rapid.SampledFrom([]string{"kprobe:f", "kretprobe:f", "kprobe:g", "kretprobe:g", "profile:hz:99"})
	rapid.Check(t, func(t *rapid.T) {
		var events []Event
		for i, probe := range rapid.SliceOf(probes).Draw(t, "probes") {
			events = append(events, at(1000*uint64(i), rapid.Uint32Range(1, 2).Draw(t, "tid"), probe))
		}
		trace, shown := write(t, events...), 0
		for _, a := range trace {
			shown += map[string]int{"i": 1, "X": 2}[a.Ph]
			for _, b := range trace {
				if a.TID == b.TID && a.Ts < b.Ts && b.Ts < a.Ts+a.Dur && a.Ts+a.Dur < b.Ts+b.Dur {
					t.Fatalf("%v overlaps %v", a, b)
				}
			}
		}
		if shown != len(events) {
			t.Fatalf("%d of %d events show", shown, len(events))
		}
	})
}

func TestEntriesWithoutReturnsAreNotHoarded(t *testing.T) {
	w := NewWriter(new(bytes.Buffer))
	for i := range uint64(5 * maxOpenCalls) {
		if err := w.Add(at(i, 1, "kprobe:f")); err != nil {
			t.Fatal(err)
		}
	}
	if open := len(w.open[calls.Track{TID: 1}]); open > maxOpenCalls {
		t.Errorf("%d entries are held", open)
	}
}
