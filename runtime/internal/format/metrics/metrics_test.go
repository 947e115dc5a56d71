package metrics

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/capture"
)

func words(values ...uint64) (data []byte) {
	for _, value := range values {
		data = binary.LittleEndian.AppendUint64(data, value)
	}
	return data
}

// sums serves a map of sums by a number, which holds whatever entries does.
func sums(t testing.TB, keyText string, entries *[]event.Entry) *Exporter {
	key, err := capture.PlanOf(&btf.Int{Name: "u64", Size: 8})
	if err != nil {
		t.Fatal(err)
	}
	m := object.Map{Name: "@m", Keyed: true, KeyTexts: keyText, Aggregation: object.Aggregation{Aggregate: object.Sum, Signed: true}}
	e, err := New(Source{
		Maps: []*event.MapSchema{{Map: m, Key: key}}, Read: func(int, bool) ([]event.Entry, error) { return *entries, nil },
		Losses: func() []*event.Loss { return nil }, Clock: func() event.Clock { return event.Clock{} }, MaxSeries: 1 << 20,
	})
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func TestWhatCanFallIsAGauge(t *testing.T) {
	var entries []event.Entry
	e := sums(t, "$theKey", &entries)
	for _, total := range []int64{10, 6, -3} {
		entries = []event.Entry{{Key: words(7), Value: words(1, uint64(total))}}
		want := fmt.Sprintf("# TYPE ktrace_m gauge\nktrace_m{the_key=\"7\"} %d\n", total)
		if text, err := e.Scrape(); err != nil || !strings.Contains(string(text), want) {
			t.Errorf("there is no %s in\n%s%v", want, text, err)
		}
	}
}

func TestLabelNames(t *testing.T) {
	for text, want := range map[string]string{"comm": "comm", "args->fd": "args_fd", "le": "le_0", "5": "key", `"é"`: "key", "__x": "x", "": "key"} {
		if got := sums(t, text, nil).families[0].labels[0]; got != want {
			t.Errorf("%s is called %s, not %s", text, got, want)
		}
	}
}

func BenchmarkScrape(b *testing.B) {
	for _, series := range []uint64{10_000, 100_000} {
		var entries []event.Entry
		for i := range series {
			entries = append(entries, event.Entry{Key: words(i), Value: words(1, i)})
		}
		e := sums(b, "pid", &entries)
		b.Run(fmt.Sprint(series), func(b *testing.B) {
			for b.Loop() {
				if _, err := e.Scrape(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
