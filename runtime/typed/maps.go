package typed

import (
	"fmt"
	"reflect"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
)

// Entry is one key of a map, with its value.
type Entry[K, V any] struct {
	Key   K
	Value V
	Gaps  []Gap
}

// Stats is the value of stats().
type Stats[T int64 | uint64] struct {
	Count          uint64
	Average, Total T
}

// ReadMap returns the entries of the script's map of that name, such as
// "@bytes", in the order that ktrace prints them. If the map holds stacks or
// symbols, call it from the goroutine that ranges over the records, or after that.
func ReadMap[K, V any](t *Tracer, name string) ([]Entry[K, V], error) {
	snapshot, err := t.ReadMap(name)
	if err != nil {
		return nil, err
	}
	return entries[K, V](snapshot, t.Names())
}

// ReadScalar returns the value of a map without keys, or zero if it has none.
func ReadScalar[V any](t *Tracer, name string) (value V, err error) {
	all, err := ReadMap[any, V](t, name)
	if err != nil || len(all) == 0 {
		return value, err
	}
	if gaps := all[0].Gaps; len(gaps) > 0 {
		err = fmt.Errorf("%s is %s", gaps[0].Field, gaps[0].Reason)
	}
	return all[0].Value, err
}

func entries[K, V any](m *event.Map, names event.Names) ([]Entry[K, V], error) {
	f := newFiller()
	f.scope, f.path = m.Scope(names), []string{m.Schema.Name}
	rows := m.Rows(names)
	all := make([]Entry[K, V], len(rows))
	for i, row := range rows {
		entry := &all[i]
		err := f.fillPart(reflect.ValueOf(&entry.Key).Elem(), "key", m.Schema.Key.Value(row.Key))
		switch {
		case err != nil:
		case m.Schema.Aggregate == object.Plain:
			err = f.fillPart(reflect.ValueOf(&entry.Value).Elem(), "value", m.Schema.Value.Value(row.Value))
		default:
			var fits bool
			if entry.Value, fits = aggregate(m.Schema, row).(V); !fits {
				err = fmt.Errorf("%s holds %s, not %T", m.Schema.Name, AggregateType(m.Schema), entry.Value)
			}
		}
		if err != nil {
			return nil, err
		}
		entry.Gaps, f.gaps = f.gaps, nil
	}
	return all, nil
}

// AggregateType returns the Go type of an aggregate's values, and nil for a plain map.
func AggregateType(s *event.MapSchema) reflect.Type {
	if s.Aggregate == object.Plain {
		return nil
	}
	return reflect.TypeOf(aggregate(s, event.Entry{}))
}

func aggregate(s *event.MapSchema, row event.Entry) any {
	n, _ := s.Number(row) // a time series has none, and needs none
	switch {
	case s.Aggregate == object.Hist || s.Aggregate == object.LHist:
		return s.Buckets(nil, row)
	case s.Aggregate == object.Quantiles:
		return s.Quantiles(row)
	case s.Aggregate == object.TSeries:
		return s.Points(row)
	case s.Aggregate == object.Stats && s.IsSigned():
		return Stats[int64]{row.Word(0), int64(n), int64(row.Word(1))}
	case s.Aggregate == object.Stats:
		return Stats[uint64]{row.Word(0), n, row.Word(1)}
	case s.IsSigned():
		return int64(n)
	}
	return n
}
