// Package metrics serves a script's maps in Prometheus's text format.
//
// A series that counts is the sum of two parts: what the generations that clear has
// ended had counted, which is kept here, and what the kernel holds now. One lock covers
// the move from the second part to the first, so a scrape never sees an update twice or not at all.
package metrics

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"sync"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

// Bounds on one map's series. docs/reference/limits.md states them.
const (
	defaultMaxSeries = 10_000
	maxSeriesWords   = 2 << 20
)

// Source is a run.
type Source struct {
	Maps []*event.MapSchema
	// Read returns a map's entries, if asked with those of the generations that have ended and are not retired yet.
	Read   func(index int, withEnded bool) ([]event.Entry, error)
	Losses func() []*event.Loss
	Names  event.Names
	Clock  func() event.Clock
	// MaxSeries is the config variable, or 0.
	MaxSeries int
}

// Exporter is safe for concurrent use.
type Exporter struct {
	source Source

	mu       sync.Mutex
	families []*family // by map; nil for one that is no metric
	// published holds a tool's own.
	published []*dto.MetricFamily
}

// family is one map's series.
type family struct {
	*event.MapSchema
	name   string
	kind   dto.MetricType
	labels []string
	limit  int
	// series is in the order in which they came, and byLabels has the same.
	series   []*series
	byLabels map[string]*series
	// overflows counts each time that a key has had no series.
	overflows uint64
}

type series struct {
	labels []*dto.LabelPair
	// retired is what has left the kernel, and now is that and what the kernel holds.
	retired, now []byte
}

// New says why if the maps cannot be served.
func New(source Source) (*Exporter, error) {
	e := &Exporter{source: source, families: make([]*family, len(source.Maps))}
	owners := map[string]string{lostName: "ktrace itself", overflowsName: "ktrace itself"}
	for i, schema := range source.Maps {
		f := &family{MapSchema: schema, name: metricName(schema), kind: typeOf(schema), labels: labelNames(schema), byLabels: map[string]*series{}}
		if f.kind == noMetric {
			continue
		}
		if hasStack(schema.Key.Root) {
			return nil, &diag.Message{Text: schema.Name + " has a stack in its key, and a stack cannot be a metric's label", Hint: "for stacks, record a profile instead of --listen"}
		}
		for _, suffix := range append([]string{""}, suffixes[f.kind]...) {
			if owner, taken := owners[f.name+suffix]; taken {
				return nil, &diag.Message{Text: fmt.Sprintf("%s and %s would both have the metric %s", schema.Name, owner, f.name+suffix), Hint: "rename the map"}
			}
			owners[f.name+suffix] = schema.Name
		}
		f.limit, e.families[i] = cmp.Or(source.MaxSeries, min(defaultMaxSeries, maxSeriesWords/max(schema.Words(), 1))), f
	}
	return e, nil
}

// Retire calls take, which removes a generation of a map from the kernel and returns it.
func (e *Exporter) Retire(index int, take func() ([]event.Entry, error)) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	entries, err := take()
	if f := e.families[index]; f != nil && accumulates(f.MapSchema) {
		e.gather(f, entries, func(s *series) *[]byte { return &s.retired })
	}
	return err
}

// gather adds each entry to a part of its series.
func (e *Exporter) gather(f *family, entries []event.Entry, part func(*series) *[]byte) {
	scope, clock := event.Scope{Names: e.source.Names, Time: proc.Now()}, e.source.Clock()
	for _, entry := range entries {
		var values []string
		var id string
		for _, part := range render.KeyParts(f.Key.Value(entry.Key))[:len(f.labels)] {
			value := render.Exact(scope, clock, part)
			values, id = append(values, value), id+strconv.Quote(value)
		}
		names, s := f.labels, f.byLabels[id]
		if s == nil && len(f.series) >= f.limit {
			if f.overflows++; !accumulates(f.MapSchema) {
				continue
			}
			names, values, id = []string{overflowLabel}, []string{"true"}, overflowLabel
			s = f.byLabels[id]
		}
		if s == nil {
			s = new(series)
			for i, name := range names {
				s.labels = append(s.labels, label(name, values[i])...)
			}
			f.series, f.byLabels[id] = append(f.series, s), s
		}
		f.add(part(s), entry.Value)
	}
}

func (f *family) add(into *[]byte, value []byte) {
	if len(*into) == 0 || f.Aggregate == object.Plain && !f.Additive {
		*into = append((*into)[:0], value...)
	} else if len(value) > 0 {
		f.Combine(event.Entry{Value: *into}, event.Entry{Value: value})
	}
}

// update brings each series up to date.
func (e *Exporter) update(index int, f *family) error {
	goesOn := accumulates(f.MapSchema)
	entries, err := e.source.Read(index, goesOn)
	if err != nil {
		return err
	}
	if !goesOn { // it has the keys that the map has
		f.series = f.series[:0]
		clear(f.byLabels)
	}
	for _, s := range f.series {
		s.now = append(s.now[:0], s.retired...)
	}
	e.gather(f, entries, func(s *series) *[]byte { return &s.now })
	// A total without keys is 0 before it counts.
	if len(f.series) == 0 && !f.Keyed && goesOn {
		f.series = []*series{{}}
		f.byLabels[""] = f.series[0]
	}
	return nil
}

// Scrape returns every metric.
func (e *Exporter) Scrape() ([]byte, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var all []*dto.MetricFamily
	for index, f := range e.families {
		if f == nil {
			continue
		}
		if err := e.update(index, f); err != nil {
			return nil, err
		}
		all = append(all, f.metrics()...)
	}
	var text bytes.Buffer
	for _, family := range slices.Concat(all, e.published, e.shortfalls()) {
		if len(family.Metric) == 0 {
			continue
		}
		if _, err := expfmt.MetricFamilyToText(&text, family); err != nil {
			return nil, err
		}
	}
	return text.Bytes(), nil
}
