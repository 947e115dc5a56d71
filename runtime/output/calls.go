package output

import (
	"cmp"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis/calls"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

// Limits of the calls format. docs/reference/limits.md states them.
const (
	// A call is shown as unfinished when it has been held back through two ticks.
	heldTick       = 400 * time.Millisecond
	maxOpenCalls   = 1 << 16
	maxHeldBytes   = 32 << 20
	deepestIndent  = 256
	openCallWeight = maxHeldBytes / maxOpenCalls
)

const usualHeading = len("10:42:07.318 systemd-journal/1234567/1234567")

// callsSink prints a call with nothing inside it as one line, so it holds each entry back until something follows it.
type callsSink struct {
	mu    sync.Mutex // ticks come from a timer
	text  *textSink
	timer *time.Timer // nil for stored events
	err   error

	sites  map[*event.Schema]callSite
	tracks map[calls.Track]calls.Stack[*openCall]
	// held has the entries that are not printed yet, each the innermost of its track.
	held     map[calls.Track]*openCall
	weight   int
	lastTick uint64 // by the records' clock
	times    selfTimes
}

type callSite struct {
	calls.Point
	edge calls.Edge
	name string
}

type openCall struct {
	name              string
	heading, listings []byte
	arguments         []render.Argument
	start, inner      uint64
	depth, weight     int
	aged              bool
}

func newCalls(w io.Writer, options Options) event.Sink {
	options.Brief = true
	s := &callsSink{
		text: newTextSink(w, options), sites: map[*event.Schema]callSite{},
		tracks: map[calls.Track]calls.Stack[*openCall]{}, held: map[calls.Track]*openCall{},
	}
	if !options.Stored {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.timer = time.AfterFunc(heldTick, s.tickWhileIdle)
	}
	return s
}

// pointOf tells which end of which call a schema's records are.
func pointOf(schema *event.Schema) (calls.Point, calls.Edge) {
	call, edge := calls.Classify(render.Printable(schema.Probe))
	if schema.Unpaired || schema.Action == object.Warnf || schema.Action == object.Errorf {
		edge = calls.Instant
	}
	return calls.Point{Call: call, Statement: schema.Record, NoTailCalls: schema.NoTailCalls}, edge
}

func (s *callsSink) site(schema *event.Schema) callSite {
	site, known := s.sites[schema]
	if !known {
		site.Point, site.edge = pointOf(schema)
		if site.name = render.Printable(render.ShortName(schema)); site.edge != calls.Instant && !schema.Kind.Traits().Function {
			site.name = site.Name
		}
		s.sites[schema] = site
	}
	return site
}

// Write implements event.Sink.
func (s *callsSink) Write(e event.Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, isRecord := e.(*event.Record)
	if m, isMap := e.(*event.Map); isMap && m.Final {
		s.forget()
	}
	if !isRecord || r.Schema.Kind.Traits().Shape == probe.None || r.Schema.Action == object.Warnf || r.Schema.Action == object.Errorf {
		if isRecord && r.Schema.Kind == probe.End {
			s.forget()
		}
		return cmp.Or(s.err, s.text.Write(e))
	}
	if r.Time() > s.lastTick+uint64(heldTick) {
		s.lastTick = r.Time()
		s.tick()
	}
	if s.weight > maxHeldBytes {
		s.forget()
	}
	site, track := s.site(r.Schema), calls.TrackOf(r)
	_, site.Position = r.Call()
	call := &openCall{name: site.name, heading: s.text.printer.AppendBriefHeading(make([]byte, 0, usualHeading), r), start: r.Time()}
	call.arguments, call.listings = s.text.printer.Arguments(r)
	switch open := s.tracks[track]; {
	case site.Place == probe.SyscallCategory && (site.name == "exit" || site.name == "exit_group"): // they never return
		s.show(track, "")
		call.depth = len(open)
		s.end(s.appendCall(s.begin(call), call.name, call.arguments), call.listings)
	case site.edge == calls.Entry && !open.Repeats(site.Point):
		s.enter(track, site.Point, call)
	case site.edge == calls.Return:
		s.leave(track, site.Point, call)
	default:
		s.show(track, "")
		call.depth = len(open)
		s.printOther(call, r.Schema.Action == object.Out)
	}
	return cmp.Or(s.err, s.text.added())
}

func (s *callsSink) enter(track calls.Track, point calls.Point, call *openCall) {
	open := s.abandon(track, s.tracks[track].Alive(point))
	s.show(track, "")
	call.depth, call.weight = len(open), openCallWeight+len(call.listings)
	for _, argument := range call.arguments {
		call.weight += len(argument.Text)
	}
	s.weight += call.weight
	s.tracks[track], s.held[track] = append(open, calls.Open[*openCall]{Point: point, Kept: call}), call
}

func (s *callsSink) leave(track calls.Track, point calls.Point, exit *openCall) {
	i := s.tracks[track].Find(point)
	if i < 0 {
		s.show(track, "")
		exit.depth = len(s.tracks[track])
		s.printReturn(nil, exit, false)
		return
	}
	open := s.abandon(track, i+1)
	entry := open[i].Kept
	exit.depth = entry.depth
	s.printReturn(entry, exit, s.held[track] == entry)
	took := exit.start - min(entry.start, exit.start)
	s.times.add(entry.name, took-min(entry.inner, took), i > 0)
	if i > 0 {
		open[i-1].Kept.inner += took
	}
	s.pop(track)
}

func (s *callsSink) pop(track calls.Track) {
	open := s.tracks[track]
	s.weight -= open[len(open)-1].Kept.weight
	delete(s.held, track)
	if s.tracks[track] = slices.Delete(open, len(open)-1, len(open)); len(open) == 1 {
		delete(s.tracks, track)
	}
}

// abandon ends all but the first calls of a track as gaps, and returns those.
func (s *callsSink) abandon(track calls.Track, kept int) calls.Stack[*openCall] {
	for open := s.tracks[track]; len(open) > kept; open = s.tracks[track] {
		call := open[len(open)-1].Kept
		s.printGap(call, s.held[track] == call)
		s.pop(track)
	}
	return s.tracks[track]
}

// show prints a track's entry, if it is held back, as the start of a tree.
func (s *callsSink) show(track calls.Track, remark string) {
	if call := s.held[track]; call != nil {
		delete(s.held, track)
		line := append(s.appendCall(s.begin(call), call.name, call.arguments), " {"...)
		if remark != "" {
			line = s.text.printer.AppendRemark(line, remark)
		}
		s.end(line, call.listings)
	}
}

func (s *callsSink) heldInOrder() []calls.Track {
	return slices.SortedFunc(maps.Keys(s.held), func(a, b calls.Track) int {
		return cmp.Or(cmp.Compare(s.held[a].start, s.held[b].start), a.Compare(b))
	})
}

func (s *callsSink) tick() {
	for _, track := range s.heldInOrder() {
		if call := s.held[track]; call.aged {
			s.show(track, "unfinished")
		} else {
			call.aged = true
		}
	}
	if s.timer != nil {
		s.timer.Reset(heldTick)
	}
}

func (s *callsSink) tickWhileIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tracks != nil {
		s.tick()
		s.err = cmp.Or(s.err, s.text.Flush())
	}
}

// forget gives up on every open call.
func (s *callsSink) forget() {
	for _, track := range s.heldInOrder() {
		s.show(track, "unfinished")
	}
	clear(s.tracks)
	s.weight = 0
}

// Flush implements event.Sink.
func (s *callsSink) Flush() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.err, s.text.Flush())
}

// Close implements event.Sink.
func (s *callsSink) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		s.timer.Stop()
	}
	s.forget()
	s.tracks, s.text.data = nil, s.times.append(s.text.data)
	return cmp.Or(s.err, s.text.Close())
}
