// Package metrics serves a script's maps in Prometheus's text format.
//
// A series that counts is the sum of two parts: what the generations that clear has
// ended had counted, which is kept here, and what the kernel holds now. One lock covers
// the move from the second part to the first, so a scrape never sees an update twice or not at all.
//
// The format is written by hand: Prometheus's library would break the targets for the start (docs/performance.md).
package metrics

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/proc"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/render"
)

// Bounds on one map's series. docs/watching.md states them.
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
}

// family is one map's series.
type family struct {
	*event.MapSchema
	name, kind string
	labels     []string
	limit      int
	// series is in the order in which they came, and byLabels has the same.
	series   []*series
	byLabels map[string]*series
	// overflows counts each time that a key has had no series, and falls each time that a series would have gone down.
	overflows, falls uint64
}

type series struct {
	labels string
	// retired is what has left the kernel, shown what the last scrape gave, and now is being gathered.
	retired, shown, now []byte
}

// New says why if the maps cannot be served.
func New(source Source) (*Exporter, error) {
	e := &Exporter{source: source, families: make([]*family, len(source.Maps))}
	owners := map[string]string{lostName: "ktrace itself", overflowsName: "ktrace itself", fallsName: "ktrace itself"}
	for i, schema := range source.Maps {
		f := &family{MapSchema: schema, name: metricName(schema), kind: typeOf(schema), labels: labelNames(schema), byLabels: map[string]*series{}}
		if f.kind == "" {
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
	if f := e.families[index]; f != nil && f.kind != gauge {
		e.gather(f, entries, func(s *series) *[]byte { return &s.retired })
	}
	return err
}

// gather adds each entry to a part of its series.
func (e *Exporter) gather(f *family, entries []event.Entry, part func(*series) *[]byte) {
	scope, clock := event.Scope{Names: e.source.Names, Time: proc.Now()}, e.source.Clock()
	var labels []byte
	for _, entry := range entries {
		labels = labels[:0]
		for i, value := range render.KeyParts(f.Key.Value(entry.Key))[:len(f.labels)] {
			labels = appendLabel(labels, f.labels[i], render.Exact(scope, clock, value))
		}
		s := f.byLabels[string(labels)]
		if s == nil && len(f.series) >= f.limit {
			if f.overflows++; f.kind == gauge {
				continue
			}
			labels = appendLabel(labels[:0], overflowLabel, "true")
			s = f.byLabels[string(labels)]
		}
		if s == nil {
			s = &series{labels: string(labels)}
			f.series, f.byLabels[s.labels] = append(f.series, s), s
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

// update brings each series' shown up to date.
func (e *Exporter) update(index int, f *family) error {
	entries, err := e.source.Read(index, f.kind != gauge)
	if err != nil {
		return err
	}
	if f.kind == gauge { // it has the keys that the map has
		f.series = f.series[:0]
		clear(f.byLabels)
	}
	for _, s := range f.series {
		s.now = append(s.now[:0], s.retired...)
	}
	e.gather(f, entries, func(s *series) *[]byte { return &s.now })
	for _, s := range f.series {
		if f.holdUp(s) {
			f.falls++
		}
		s.shown, s.now = s.now, s.shown
	}
	// A counter without keys is 0 before it counts.
	if len(f.series) == 0 && !f.Keyed && f.kind != gauge {
		f.series = []*series{{}}
		f.byLabels[""] = f.series[0]
	}
	return nil
}

// holdUp keeps a series from falling, as it would when its key is deleted or a sum is given a negative value.
func (f *family) holdUp(s *series) (fell bool) {
	if len(s.shown) == 0 {
		return false
	}
	for _, part := range []*[]byte{&s.now, &s.retired} {
		*part = append(*part, make([]byte, len(s.shown)-len(*part))...)
	}
	shown, now, retired := event.Entry{Value: s.shown}, event.Entry{Value: s.now}, event.Entry{Value: s.retired}
	// These words count. The next is the total, which only a counter may not let fall by itself.
	total := max(f.BucketWords(), 1)
	for i := range min(total+1, f.Words()) {
		drop := shown.Word(i) - now.Word(i)
		if int64(drop) > 0 && (i < total || f.kind == counter) || i == total && fell {
			setWord(now, i, shown.Word(i))
			setWord(retired, i, retired.Word(i)+drop)
			fell = true
		}
	}
	return fell
}

// Scrape returns every metric.
func (e *Exporter) Scrape() ([]byte, error) {
	var text exposition
	e.mu.Lock()
	defer e.mu.Unlock()
	for index, f := range e.families {
		if f == nil {
			continue
		}
		if err := e.update(index, f); err != nil {
			return nil, err
		}
		text.family(f)
	}
	text.shortfalls(slices.DeleteFunc(slices.Clone(e.families), func(f *family) bool { return f == nil }), e.source.Losses())
	return text, nil
}
