package recording

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
)

func TestFoldedStacksOfARecording(t *testing.T) {
	signed := stackMapSchema()
	signed.Aggregation = object.Aggregation{Aggregate: object.Sum, Signed: true}
	snapshot := func(generation uint32, total int64) event.Event {
		return &event.Map{Schema: signed, Generation: generation, Entries: []event.Entry{{Key: stackBlob(0, 1), Value: words(nil, 1, uint64(total))}}}
	}
	call := makeRecord(recordSchema("kprobe:f"), 0, 1, "a;b\n", 1, 2)
	const f1, f2 = `f1_v0\x1b\xff`, `f2_v0\x1b\xff`
	for name, test := range map[string]struct {
		events  []event.Event
		want    string
		warning string
	}{
		"user code calls the kernel":  {[]event.Event{call, call}, `a\x3bb\n;` + f2 + ";" + f1 + ";" + f2 + "_[k];" + f1 + "_[k] 2\n", ""},
		"a later print replaces":      {[]event.Event{snapshot(0, 5), snapshot(0, 7)}, f1 + "_[k] 7\n", ""},
		"prints between clears add":   {[]event.Event{snapshot(0, 5), snapshot(1, 1), snapshot(1, 7)}, f1 + "_[k] 12\n", ""},
		"negative values are told of": {[]event.Event{snapshot(0, 5), snapshot(1, -1)}, f1 + "_[k] 5\n", "@calls has values below 0"},
	} {
		got := printRecorded(t, "folded", record(t, test.events...))
		if diff := cmp.Diff(test.want, got.Stdout); diff != "" || !strings.Contains(got.Stderr, test.warning) {
			t.Errorf("%s: %s%s", name, diff, got.Stderr)
		}
	}
}
