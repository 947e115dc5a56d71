package recording

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/output"
)

// mergeFiles calls sample, if it is not nil, now and then.
func mergeFiles(files [][]byte, format string, out io.Writer, sample func()) error {
	nodes := make([]Node, len(files))
	for i, file := range files {
		reader, err := NewReader(bytes.NewReader(file))
		if err != nil {
			return err
		}
		nodes[i] = Node{fmt.Sprint("n", i), reader}
	}
	var fleet Fleet
	sink, err := output.New(format, out, output.Options{Names: fleet.Names(), Merge: true})
	if err != nil {
		return err
	}
	return cmp.Or(fleet.Replay(&sampling{Sink: sink, sample: sample}, nodes, Filter{}), sink.Close())
}

type sampling struct {
	event.Sink
	sample func()
	events int
}

func (s *sampling) Write(e event.Event) error {
	if s.events++; s.sample != nil && s.events%100_000 == 0 {
		s.sample()
	}
	return s.Sink.Write(e)
}

// An address has another name in each second, so equal keys of two nodes may or may not be one stack.
func TestFleetAddsUpByNameAndKeepsTimeOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := map[string]uint64{}
		var files [][]byte
		for range rapid.IntRange(1, 4).Draw(t, "nodes") {
			events := []event.Event{&event.Clock{Boot: rapid.Int64Range(0, 5000).Draw(t, "boot")}}
			for _, time := range slices.Sorted(slices.Values(rapid.SliceOfN(rapid.Uint64Range(0, 5000), 0, 5).Draw(t, "times"))) {
				events = append(events, makeRecord(recordSchema("kprobe:f"), time, 1, "app", 7))
			}
			for generation := range uint32(3) {
				m := &event.Map{Schema: stackMapSchema(), Time: 6000, Generation: generation, Final: generation == 2}
				for _, address := range rapid.SliceOfDistinct(rapid.Uint64Range(4, 6), rapid.ID).Draw(t, "addresses") {
					version, count := rapid.Uint64Range(0, 1).Draw(t, "version"), rapid.Uint64Range(1, 9).Draw(t, "count")
					m.Entries = append(m.Entries, event.Entry{Key: stackBlob(1000*version, address), Value: words(nil, count)})
					want[fmt.Sprintf("f%d_v%d", address, version)] += count
				}
				events = append(events, m)
			}
			files = append(files, record(t, events...))
		}
		var text, json strings.Builder
		if err := cmp.Or(mergeFiles(files, "text", &text, nil), mergeFiles(files, "json", &json, nil)); err != nil {
			t.Fatal(err)
		}
		for _, entry := range strings.Split(text.String(), "@calls[\n")[1:] {
			var count uint64
			name, rest, _ := strings.Cut(strings.TrimSpace(entry), `\`)
			if _, err := fmt.Sscanf(rest[strings.Index(rest, "]: "):], "]: %d", &count); err != nil {
				t.Fatal(err)
			}
			want[name] -= count
		}
		for name, left := range want {
			if left != 0 {
				t.Fatalf("%s is off by %d in\n%s", name, int64(left), &text)
			}
		}
		var times []string
		for line := range strings.Lines(json.String()) {
			if rest, isRecord := strings.CutPrefix(line, `{"type":"record","time":"`); isRecord {
				times = append(times, rest[:strings.IndexByte(rest, '"')])
			}
		}
		if !slices.IsSorted(times) {
			t.Fatal(times)
		}
	})
}

// BenchmarkFleet merges 500 recordings at two lengths. The memory that is in use should not follow the length.
func BenchmarkFleet(b *testing.B) {
	for _, records := range []uint64{5_000, 20_000} {
		schema, m := recordSchema("kprobe:f"), &event.Map{Schema: stackMapSchema(), Final: true}
		var events []event.Event
		for i := range records {
			events = append(events, makeRecord(schema, i%1000, 1, "app", 10+i%100))
		}
		for i := range uint64(1000) {
			m.Entries = append(m.Entries, event.Entry{Key: stackBlob(0, 10+i), Value: words(nil, 1)})
		}
		files := slices.Repeat([][]byte{record(b, append(events, m)...)}, 500)
		b.Run(fmt.Sprint(records, " records each"), func(b *testing.B) {
			var peak uint64
			for b.Loop() {
				err := mergeFiles(files, "text", io.Discard, func() {
					var stats runtime.MemStats
					runtime.GC()
					runtime.ReadMemStats(&stats)
					peak = max(peak, stats.HeapAlloc)
				})
				if err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(peak)/1e6, "peak-MB")
		})
	}
}
