package metrics

import (
	"math"
	"slices"
	"strconv"

	dto "github.com/prometheus/client_model/go"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
)

// The metrics that ktrace has of its own.
const (
	lostName      = prefix + "_lost_total"
	overflowsName = prefix + "_series_overflows_total"
)

func number(value uint64, signed bool) *float64 {
	if signed {
		return new(float64(int64(value)))
	}
	return new(float64(value))
}

// metrics returns a map as one of Prometheus's families or, if it is a distribution that can fall, as a gauge for each part.
func (f *family) metrics() []*dto.MetricFamily {
	whole := &dto.MetricFamily{Name: &f.name, Type: f.kind.Enum(), Help: new("The script's map " + f.Name + ".")}
	for _, s := range f.series {
		whole.Metric = append(whole.Metric, f.metric(s))
	}
	if f.Shrinks && suffixes[f.kind] != nil {
		return asGauges(whole)
	}
	return []*dto.MetricFamily{whole}
}

func (f *family) metric(s *series) *dto.Metric {
	m, value := &dto.Metric{Label: s.labels}, event.Entry{Value: s.now}
	n, _ := f.Number(value)
	switch total := number(value.Word(f.BucketWords()), f.Signed); {
	case f.kind == histogram:
		m.Histogram = &dto.Histogram{SampleCount: &n, SampleSum: total, Bucket: f.buckets(value)}
	case f.Aggregate == object.Quantiles:
		m.Summary = &dto.Summary{SampleCount: &n, SampleSum: total, Quantile: f.quantiles(f.Quantiles(value))}
	case f.kind == summary:
		m.Summary = &dto.Summary{SampleCount: new(value.Word(0)), SampleSum: number(value.Word(1), f.Signed)}
	case f.kind == counter:
		m.Counter = &dto.Counter{Value: number(n, f.IsSigned())}
	default:
		m.Gauge = &dto.Gauge{Value: number(n, f.IsSigned())}
	}
	return m
}

func (f *family) quantiles(q event.Quantiles) (all []*dto.Quantile) {
	for i, value := range []int64{q.P50, q.P90, q.P99, q.P999, int64(q.Max)} {
		quantile := &dto.Quantile{Quantile: &[]float64{0.5, 0.9, 0.99, 0.999, 1}[i], Value: new(math.NaN())}
		if isMax := i == 4; q.Count > 0 && (value >= 0 || isMax) {
			quantile.Value = number(uint64(value), f.Signed)
		}
		all = append(all, quantile)
	}
	return all
}

// buckets has the empty ones too: Prometheus can add up histograms only if they have the same.
func (f *family) buckets(value event.Entry) []*dto.Bucket {
	all := make([]*dto.Bucket, f.BucketWords())
	var below uint64
	for i := range all {
		bucket := f.Bucket(i)
		below += value.Word(i)
		all[i] = &dto.Bucket{CumulativeCount: new(below), UpperBound: number(bucket.High, f.Aggregate == object.LHist || bucket.Below)}
	}
	all[len(all)-1].UpperBound = new(math.Inf(1))
	return all
}

func asGauges(whole *dto.MetricFamily) (parts []*dto.MetricFamily) {
	for _, suffix := range []string{"", "_bucket", "_sum", "_count"} {
		parts = append(parts, &dto.MetricFamily{Name: new(*whole.Name + suffix), Type: gauge.Enum(), Help: whole.Help})
	}
	add := func(part int, value float64, labels ...[]*dto.LabelPair) {
		parts[part].Metric = append(parts[part].Metric, &dto.Metric{Label: slices.Concat(labels...), Gauge: &dto.Gauge{Value: &value}})
	}
	text := func(bound float64) string { return strconv.FormatFloat(bound, 'g', -1, 64) }
	for _, m := range whole.Metric {
		for _, q := range m.Summary.GetQuantile() {
			add(0, q.GetValue(), m.Label, label("quantile", text(q.GetQuantile())))
		}
		for _, b := range m.Histogram.GetBucket() {
			add(1, float64(b.GetCumulativeCount()), m.Label, label("le", text(b.GetUpperBound())))
		}
		add(2, m.Summary.GetSampleSum()+m.Histogram.GetSampleSum(), m.Label)
		add(3, float64(m.Summary.GetSampleCount()+m.Histogram.GetSampleCount()), m.Label)
	}
	return parts
}

func (e *Exporter) shortfalls() []*dto.MetricFamily {
	count := func(n uint64, labels ...[]*dto.LabelPair) *dto.Metric {
		return &dto.Metric{Label: slices.Concat(labels...), Counter: &dto.Counter{Value: number(n, false)}}
	}
	lost := &dto.MetricFamily{Name: new(lostName), Type: counter.Enum(), Help: new("What the results lack, as in ktrace's summary.")}
	for _, loss := range e.source.Losses() {
		lost.Metric = append(lost.Metric, count(loss.Count, label("kind", loss.Kind), label("place", loss.Place), label("subject", loss.Subject)))
	}
	overflows := &dto.MetricFamily{
		Name: new(overflowsName), Type: counter.Enum(), Help: new("How often a key was read that has no series of its own, because of max_series."),
	}
	for _, f := range e.families {
		if f != nil {
			overflows.Metric = append(overflows.Metric, count(f.overflows, label("map", f.Name)))
		}
	}
	return []*dto.MetricFamily{lost, overflows}
}
