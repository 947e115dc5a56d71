package output

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/format/profile"
)

// pageCells returns the thread, the time and the weight of each cell of a page, for a run that started 10 s after boot.
func pageCells(t *testing.T, events ...event.Event) (cells []string) {
	t.Helper()
	_, text, _ := strings.Cut(printed(t, "flame", Options{Run: Run{Started: time.Unix(10, 0)}}, events...), `id="data">`)
	var data struct {
		Threads []profile.Thread
		Graphs  []struct{ Cells, Slots []time.Duration }
	}
	must(t, json.NewDecoder(strings.NewReader(text)).Decode(&data))
	g := data.Graphs[0]
	for c := g.Cells; len(c) > 0; c = c[5:] {
		var slot []time.Duration
		if c[2] >= 0 {
			slot = g.Slots[2*c[2]:][:2]
		}
		cells = append(cells, fmt.Sprint(data.Threads[c[1]], slot, int64(c[4])))
	}
	return cells
}

func TestFlameHasThreadsAndTimes(t *testing.T) {
	record := func(at time.Duration, context event.Context) *event.Record {
		r := recordOf(t, object.Out, "", stackOf("", 0x1004))
		binary.LittleEndian.PutUint64(r.Data[wire.HeaderTime:], uint64(at))
		binary.LittleEndian.PutUint32(r.Data[wire.HeaderSite:], uint32(context)<<wire.ContextShift)
		return r
	}
	printedAt := func(second int, generation uint32, count uint64) *event.Map {
		m := mapOf(t, object.Aggregation{Aggregate: object.Count}, tuple(str("cat"), signed(7), stackOf("", 0x1004)), counts(count))
		m.Time, m.Generation = uint64(time.Duration(second)*time.Second), generation
		return m
	}
	for name, test := range map[string]struct {
		events []event.Event
		want   []string
	}{
		"records": {
			[]event.Event{record(11*time.Second, event.InTask), record(11004*time.Millisecond, event.InTask), record(14*time.Second, event.InSoftIRQ)},
			[]string{"{ 4121 4122 cat} [1s 1.01s] 2", "{ 0 0 [softirq/cpu1]} [4s 4.01s] 1"},
		},
		"a map that is never cleared": {
			[]event.Event{printedAt(11, 0, 1), printedAt(12, 0, 5)},
			[]string{"{ 0 0 cat, 7} [] 5"},
		},
		"windows": {
			[]event.Event{printedAt(11, 0, 1), printedAt(12, 1, 2), printedAt(13, 1, 3), printedAt(14, 2, 4)},
			[]string{"{ 0 0 cat, 7} [0s 1s] 1", "{ 0 0 cat, 7} [1s 3s] 3", "{ 0 0 cat, 7} [3s 4s] 4"},
		},
		"the last windows of a longer run": {
			[]event.Event{printedAt(50, 19, 1), printedAt(52, 20, 2)},
			[]string{"{ 0 0 cat, 7} [38s 40s] 1", "{ 0 0 cat, 7} [40s 42s] 2"},
		},
		"windows of two machines overlap": {
			[]event.Event{&event.Clock{Node: "a"}, printedAt(12, 0, 1), printedAt(14, 1, 2), &event.Clock{Node: "b"}, printedAt(13, 0, 3)},
			[]string{"{a 0 0 cat, 7} [] 1", "{a 0 0 cat, 7} [] 2", "{b 0 0 cat, 7} [] 3"},
		},
	} {
		if diff := cmp.Diff(test.want, pageCells(t, test.events...)); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}
