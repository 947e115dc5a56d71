package metrics

import (
	"encoding/binary"
	"fmt"
	"strconv"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/render"
)

// The metrics that ktrace has of its own.
const (
	lostName      = prefix + "_lost_total"
	overflowsName = prefix + "_series_overflows_total"
	fallsName     = prefix + "_series_falls_total"
)

// exposition is the answer to a scrape.
type exposition []byte

func (t *exposition) heading(name, kind, help string) {
	*t = fmt.Appendf(*t, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)
}

// start writes a sample up to its value. The second label is one that needs no escaping, or is empty.
func (t *exposition) start(name, labels, more string) {
	b := append(*t, name...)
	switch {
	case labels != "" && more != "":
		b = append(append(append(append(append(b, '{'), labels...), ','), more...), '}')
	case labels != "" || more != "":
		b = append(append(append(append(b, '{'), labels...), more...), '}')
	}
	*t = append(b, ' ')
}

func (t *exposition) sample(name, labels, more string, value uint64, signed bool) {
	t.start(name, labels, more)
	*t = append(appendNumber(*t, value, signed), '\n')
}

func appendNumber(dst []byte, value uint64, signed bool) []byte {
	if signed {
		return strconv.AppendInt(dst, int64(value), 10)
	}
	return strconv.AppendUint(dst, value, 10)
}

func setWord(e event.Entry, i int, word uint64) { binary.LittleEndian.PutUint64(e.Value[8*i:], word) }

func (t *exposition) family(f *family) {
	if len(f.series) == 0 {
		return
	}
	t.heading(f.name, f.kind, "The script's map "+f.Name+".")
	if f.kind == histogram {
		t.histograms(f)
		return
	}
	for _, s := range f.series {
		value := event.Entry{Value: s.shown}
		number, _ := f.Number(value)
		switch f.Aggregate {
		case object.Stats:
			t.totals(f, s, value.Word(1), value.Word(0))
		case object.Quantiles:
			t.quantiles(f, s, f.Quantiles(value))
			t.totals(f, s, value.Word(f.BucketWords()), number)
		default:
			t.sample(f.name, s.labels, "", number, f.IsSigned())
		}
	}
}

func (t *exposition) totals(f *family, s *series, sum, count uint64) {
	t.sample(f.name+"_sum", s.labels, "", sum, f.Signed)
	t.sample(f.name+"_count", s.labels, "", count, false)
}

func (t *exposition) quantiles(f *family, s *series, q event.Quantiles) {
	for i, value := range []int64{q.P50, q.P90, q.P99, q.P999, int64(q.Max)} {
		label := `quantile="` + [...]string{"0.5", "0.9", "0.99", "0.999", "1"}[i] + `"`
		if isMax := i == 4; q.Count > 0 && (value >= 0 || isMax) {
			t.sample(f.name, s.labels, label, uint64(value), f.Signed)
		} else {
			t.start(f.name, s.labels, label)
			*t = append(*t, "NaN\n"...)
		}
	}
}

// histograms gives every series the same buckets, so that they can be added up: all of an lhist's, and a hist's up to the highest in use.
func (t *exposition) histograms(f *family) {
	used := f.BucketWords() - 1
	if f.Aggregate == object.Hist {
		used = 1
		for _, s := range f.series {
			for i := used; i < f.BucketWords(); i++ {
				if (event.Entry{Value: s.shown}).Word(i) != 0 {
					used = i + 1
				}
			}
		}
	}
	bounds := make([]string, used)
	for i := range bounds {
		bucket := f.Bucket(i)
		bounds[i] = `le="` + string(appendNumber(nil, bucket.High, f.Aggregate == object.LHist || bucket.Below)) + `"`
	}
	name := f.name + "_bucket"
	for _, s := range f.series {
		value := event.Entry{Value: s.shown}
		var below uint64
		for i, bound := range bounds {
			below += value.Word(i)
			t.sample(name, s.labels, bound, below, false)
		}
		count, _ := f.Number(value)
		t.sample(name, s.labels, `le="+Inf"`, count, false)
		t.totals(f, s, value.Word(f.BucketWords()), count)
	}
}

func (t *exposition) shortfalls(families []*family, losses []*event.Loss) {
	t.heading(lostName, counter, "What the results lack, as in ktrace's summary.")
	for _, loss := range losses {
		labels := appendLabel(appendLabel(nil, "kind", loss.Kind), "place", render.Printable(loss.Place))
		t.sample(lostName, string(appendLabel(labels, "subject", render.Printable(loss.Subject))), "", loss.Count, false)
	}
	t.heading(overflowsName, counter, "How often a key was read that has no series of its own, because of max_series.")
	for _, f := range families {
		t.sample(overflowsName, string(appendLabel(nil, "map", f.Name)), "", f.overflows, false)
	}
	t.heading(fallsName, counter, "How often a series was kept from falling, after a delete or a negative value.")
	for _, f := range families {
		t.sample(fallsName, string(appendLabel(nil, "map", f.Name)), "", f.falls, false)
	}
}
