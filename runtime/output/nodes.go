package output

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

// prefixLines puts a text before each line from start on that is not empty.
func prefixLines(data []byte, start int, prefix string) []byte {
	added := bytes.Clone(data[start:])
	data = data[:start]
	for line := range bytes.Lines(added) {
		if len(line) > 1 || line[0] != '\n' {
			data = append(data, prefix...)
		}
		data = append(data, line...)
	}
	return data
}

// oneNode is the sink of a format that pairs events by their thread and their boot time.
type oneNode struct {
	event.Sink
	format, current, first string
}

func (s *oneNode) Write(e event.Event) error {
	switch e := e.(type) {
	case *event.Clock:
		s.current = e.Node
	case *event.Record:
		if s.first = cmp.Or(s.first, s.current); s.first != s.current {
			return fmt.Errorf("the %s format shows one machine: choose one with --node, such as %q", s.format, s.first)
		}
	}
	return s.Sink.Write(e)
}

// A mapPrinter is a sink that can print a map by other names than the stream's.
type mapPrinter interface {
	event.Sink
	renderer() *render.Printer
}

// merger prints each map that adds up once for all nodes.
//
// The nodes print at their own times. A round lasts until one of them prints a map again, so
// each snapshot is in exactly one total, and a node that is slow or has failed holds nothing up.
type merger struct {
	mapPrinter
	warn  func(text string)
	names event.Names
	clock event.Clock
	// round and final hold totals by the map's name.
	round, final map[string]*total
	warned       map[string]bool
}

type total struct {
	event.Total
	clock event.Clock // of the first snapshot
	nodes map[string]bool
}

func newMerger(next mapPrinter, options Options) *merger {
	status := newStatus(next, options)
	warn := func(text string) { _ = status.Write(&event.Message{Level: event.Warning, Text: text}) } // the next write fails too
	return &merger{mapPrinter: next, warn: warn, names: options.Names, round: map[string]*total{}, final: map[string]*total{}, warned: map[string]bool{}}
}

func (s *merger) Write(e event.Event) error {
	if clock, isClock := e.(*event.Clock); isClock {
		s.clock = *clock
	}
	m, isMap := e.(*event.Map)
	if !isMap {
		return s.mapPrinter.Write(e)
	}
	totals, name := s.round, m.Schema.Name
	if m.Final {
		totals = s.final
	} else if t := totals[name]; t != nil && t.nodes[s.clock.Node] {
		if err := s.print(totals); err != nil {
			return err
		}
	}
	why := "its values do not add up, or its keys are times"
	if m.Schema.Adds() {
		if totals[name] == nil {
			totals[name] = &total{clock: s.clock, nodes: map[string]bool{}}
		}
		if t := totals[name]; t.Add(m, s.names) {
			t.nodes[s.clock.Node] = true
			return nil
		}
		why = "the nodes' types for it differ"
	}
	if !s.warned[name] {
		s.warned[name] = true
		s.warn(fmt.Sprintf("%s is shown by node, since %s", name, why))
	}
	return s.mapPrinter.Write(e)
}

func (s *merger) print(totals map[string]*total) error {
	p := s.renderer()
	defer func(names event.Names, clock event.Clock) { p.Names, p.Clock, p.Merged = names, clock, false }(p.Names, p.Clock)
	for _, name := range slices.Sorted(maps.Keys(totals)) {
		t := totals[name]
		if t.Overflowed {
			s.warn("a total of " + name + " is wrong, since the nodes' sum does not fit 64 bits")
		}
		var sum *event.Map
		sum, p.Names = t.Sum()
		p.Clock, p.Merged = event.Clock{Boot: t.clock.Boot, TAI: t.clock.TAI}, true
		if err := s.mapPrinter.Write(sum); err != nil {
			return err
		}
	}
	clear(totals)
	return nil
}

func (s *merger) Close() error {
	return cmp.Or(s.print(s.round), s.print(s.final), s.mapPrinter.Close())
}
