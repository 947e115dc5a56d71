package output

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/format/profile"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

func newFolded(w io.Writer, options Options) event.Sink {
	return newSamples(w, options, (*profile.Profile).WriteFolded)
}

func newFlame(w io.Writer, options Options) event.Sink {
	s := newSamples(w, options, (*profile.Profile).WriteFlame)
	s.total.BreakDown(options.Run.Started)
	return s
}

func newPprof(w io.Writer, options Options) event.Sink {
	return newSamples(w, options, (*profile.Profile).WritePprof)
}

func newTop(w io.Writer, options Options) event.Sink {
	const terminalRows = 40
	return newSamples(w, options, func(p *profile.Profile, w io.Writer) error {
		if options.terminal != nil {
			return p.WriteTop(w, terminalRows, options.Width)
		}
		return p.WriteTop(w, 0, 0)
	})
}

// Base is a sink that keeps the stacks of a run, for another to be compared with.
type Base struct {
	event.Sink
	stacks *profile.Profile
}

// NewBase returns one that is empty.
func NewBase(options Options) *Base {
	if options.Stderr == nil {
		options.Stderr = io.Discard
	}
	kept := newSamples(io.Discard, options, func(*profile.Profile, io.Writer) error { return nil })
	kept.total.BreakDown(options.Run.Started)
	return &Base{newStatus(kept, options), &kept.total}
}

var errNoStacks = errors.New("there are no stacks to show: this format needs records with a stack, as from out(kstack, ustack), " +
	"or a map with a stack in its key and a number above 0 as its value, as from @[kstack, ustack] = count()")

// samples gathers the stacks of records and maps into a profile, which it writes at the end.
type samples struct {
	out    io.Writer
	names  event.Names
	write  func(*profile.Profile, io.Writer) error
	status event.Sink // for warnings of its own
	run    Run
	base   *Base
	merges bool
	// tool is the one whose findings have come, if any.
	tool string
	runSummary

	total profile.Profile
	// latest holds each map's newest snapshot, on each node. One of the same generation
	// includes it, and so replaces it; one of another generation adds to it.
	latest map[string]snapshot
	warned map[string]bool

	labels, user, kernel []profile.Frame // of the stack in hand, outermost first
	text                 []byte
}

type snapshot struct {
	generation uint32
	stacks     *profile.Profile
	// Its stacks came between these times. The first is zero if it is not known.
	from, to time.Time
}

func (s *samples) merge(latest snapshot) { s.total.MergeWindow(latest.stacks, latest.from, latest.to) }

func newSamples(w io.Writer, options Options, write func(*profile.Profile, io.Writer) error) *samples {
	s := &samples{out: w, names: options.Names, write: write, run: options.Run, base: options.Base, merges: options.Merge, latest: map[string]snapshot{}, warned: map[string]bool{}}
	s.status = newStatus(s, options)
	return s
}

func (s *samples) Write(e event.Event) error {
	s.observe(e)
	switch e := e.(type) {
	case *event.Record:
		s.addRecord(e)
	case *event.Finding:
		s.addFinding(e)
	case *event.Map:
		s.addMap(e)
	}
	return nil
}

func (s *samples) Flush() error { return nil }

func (s *samples) Close() error {
	for _, name := range slices.Sorted(maps.Keys(s.latest)) {
		s.merge(s.latest[name])
	}
	if s.total.Empty() && s.tool != "" {
		return fmt.Errorf("there are no stacks to show: the tool %s has found none", render.Printable(s.tool))
	}
	if s.total.Empty() {
		return errNoStacks
	}
	s.total.Title, s.total.Host, s.total.Notes = cmp.Or(render.Printable(s.run.Command), s.subject()), render.Printable(s.run.Host), s.notes
	s.total.Start, s.total.Duration = s.span()
	if early := s.total.Start.Sub(s.run.Started); len(s.latest) > 0 && !s.run.Started.IsZero() && early > 0 { // a map counts from the start
		s.total.Start, s.total.Duration = s.run.Started, s.total.Duration+early
	}
	if s.base != nil {
		if err := s.total.CompareWith(s.base.stacks); err != nil {
			return err
		}
	}
	return s.write(&s.total, s.out)
}

// beginStack makes the node the root, if the nodes are kept apart.
func (s *samples) beginStack() {
	s.labels, s.user, s.kernel = s.labels[:0], s.user[:0], s.kernel[:0]
	if s.clock.Node != "" && !s.merges {
		s.labels = append(s.labels, profile.Frame{Name: render.Printable(s.clock.Node)})
	}
}

func (s *samples) thread(pid, tid uint32, name string) profile.Thread {
	return profile.Thread{Node: render.Printable(s.clock.Node), PID: pid, TID: tid, Name: render.Printable(name)}
}

func (s *samples) addRecord(r *event.Record) {
	for _, m := range r.Maps {
		s.addMap(m)
	}
	scope, found := r.Scope(s.names), false
	s.beginStack()
	r.Fields().Walk(func(v decode.Value) {
		if v.Type.Kind == decode.Stack {
			s.addFrames(scope, v)
			found = true
		}
	})
	if found {
		thread := s.thread(r.PID(), r.TID(), string(r.Actor()))
		if r.Context() != event.InTask {
			thread.PID, thread.TID = 0, 0 // the work is not that of the task that was interrupted
		}
		s.labels = append(s.labels, profile.Frame{Name: thread.Name})
		s.total.AddFrom(thread, s.clock.Time(r.Time()), profile.Measure{Name: "records", Unit: "events"}, s.stack(), 1)
	}
}

func (s *samples) addFinding(f *event.Finding) {
	if s.tool = f.Tool; f.Sample == nil || f.Sample.Weight <= 0 {
		return
	}
	s.beginStack()
	for _, label := range f.Sample.Labels {
		s.labels = append(s.labels, profile.Frame{Name: render.Printable(string(label))})
	}
	kernel, user := f.Stacks(s.names)
	s.addStack(kernel, true)
	s.addStack(user, false)
	measure := profile.Measure{Name: render.Printable(f.Sample.Measure), Unit: render.Printable(f.Sample.Unit)}
	s.total.AddFrom(s.thread(f.PID, f.TID, string(f.Comm)), s.clock.Time(f.Time), measure, s.stack(), f.Sample.Weight)
}

func (s *samples) addMap(m *event.Map) {
	if !holdsStack(m.Schema.Key.Root) {
		return
	}
	name := render.Printable(m.Schema.Name)
	id := name + " " + s.clock.Node
	now := snapshot{generation: m.Generation, stacks: s.total.NewWindow(), to: s.clock.Time(m.Time)}
	switch earlier, ok := s.latest[id]; {
	case ok && earlier.generation != m.Generation:
		s.merge(earlier)
		now.from = earlier.to
	case ok:
		now.from = earlier.from
	case m.Generation == 0:
		now.from = s.run.Started
	}
	scope, signed, unit := m.Scope(s.names), m.Schema.IsSigned(), unitOf(m)
	for _, row := range m.Rows(s.names) {
		number, _ := m.Schema.Number(row)
		weight := int64(event.Divide(number, m.Div, signed))
		if weight < 0 && !s.warned[name] {
			s.warned[name] = true
			// It ends in Write, which never fails.
			_ = s.status.Write(&event.Message{Level: event.Warning, Text: name + " has values below 0 or above 2^63, which a profile cannot show; their stacks are left out"})
		}
		if weight > 0 {
			s.beginStack()
			roots := len(s.labels)
			s.addKey(scope, m.Schema.Key.Value(row.Key))
			thread := s.thread(0, 0, "")
			thread.Name = joinNames(s.labels[roots:])
			now.stacks.AddFrom(thread, time.Time{}, profile.Measure{Name: name, Unit: unit}, s.stack(), weight)
		}
	}
	if s.latest[id] = now; m.Final { // no later one replaces it
		s.merge(now)
		s.latest[id] = snapshot{stacks: s.total.NewWindow()}
	}
}

func joinNames(labels []profile.Frame) string {
	names := make([]string, len(labels))
	for i, label := range labels {
		names[i] = label.Name
	}
	return strings.Join(names, ", ")
}

// units holds the last words of maps' names that say what their values are.
var units = map[string]string{
	"ns": "nanoseconds", "nsecs": "nanoseconds", "us": "microseconds", "usecs": "microseconds", "ms": "milliseconds", "msecs": "milliseconds",
	"bytes": "bytes", "samples": "samples",
}

func unitOf(m *event.Map) string {
	name := m.Schema.Name
	switch unit := units[name[strings.LastIndexAny(name, "@_")+1:]]; {
	case m.Schema.Aggregate == object.Count && unit != "samples":
		return "events"
	case unit == "" || m.Div > 1:
		return "units"
	default:
		return unit
	}
}

func holdsStack(t *decode.Type) bool {
	return t.Kind == decode.Stack || t.Symbolic && slices.ContainsFunc(t.Members, func(m decode.Member) bool { return holdsStack(m.Type) })
}

// addKey makes frames of a key's stacks, and labels of its other parts.
func (s *samples) addKey(scope event.Scope, key decode.Value) {
	switch {
	case key.Type.Kind == decode.Stack:
		s.addFrames(scope, key)
	case holdsStack(key.Type):
		for i := range key.Type.Members {
			s.addKey(scope, key.Member(i))
		}
	default:
		s.text = render.Label(s.text[:0], scope, key)
		s.labels = append(s.labels, profile.Frame{Name: strings.ReplaceAll(string(s.text), "\n", " ")})
	}
}

func (s *samples) addFrames(scope event.Scope, stack decode.Value) {
	s.addStack(scope.Stack(stack), stack.Type.Tag == typetag.Kstack)
}

func (s *samples) addStack(stack *event.Stack, isKernels bool) {
	frames, origin := &s.user, profile.User
	if isKernels {
		frames, origin = &s.kernel, profile.Kernel
	}
	for _, f := range slices.Backward(withoutTracer(stack.Frames)) {
		if f.Glue {
			continue
		}
		frame := profile.Frame{
			Origin: origin, Name: render.Printable(frameName(&f)), Address: f.Address, Object: render.Printable(f.Object),
			BuildID: render.Printable(f.BuildID), File: render.Printable(f.File), Line: f.Line, Inlined: f.Inlined, Language: render.Printable(f.Language),
		}
		if f.Marker != "" {
			frame.Origin = profile.Label
		}
		if origin == profile.User && f.FileOffset != 0 {
			frame.Address = f.FileOffset // the same in every run of the program
		}
		*frames = append(*frames, frame)
	}
}

// withoutTracer drops the innermost frames that are there only because of the probe, which would get all of a profile's own time.
func withoutTracer(frames []event.Frame) []event.Frame {
	isTracer := func(name string) bool {
		return strings.HasPrefix(name, "bpf_prog_") && strings.Contains(name, "_kt_") ||
			slices.ContainsFunc(tracerPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	}
	first := 0
	for i := 0; i < len(frames) && frames[i].Kernel; i++ {
		if frames[i].Inlined {
			continue
		}
		if !isTracer(frames[i].Symbol) {
			break
		}
		first = i + 1
	}
	return frames[first:]
}

// tracerPrefixes start the names of the functions that lead from a tracepoint to a program, and on to its stack.
var tracerPrefixes = []string{
	"bpf_get_stack", "__bpf_get_stack", "bpf_trace_run", "__bpf_trace_", "__traceiter_", "trace_call_bpf", "perf_trace_", "perf_call_bpf_", "perf_syscall_",
}

// stack joins the parts in the order of the calls: user code calls the kernel.
func (s *samples) stack() []profile.Frame {
	s.labels = append(append(s.labels, s.user...), s.kernel...)
	if len(s.labels) == 0 {
		return []profile.Frame{{Name: "[empty stack]"}}
	}
	return s.labels
}

func frameName(f *event.Frame) string {
	switch {
	case f.Marker != "":
		return f.Marker
	case f.Symbol != "":
		return f.Symbol
	case f.Object != "" && f.FileOffset != 0:
		return fmt.Sprintf("%s+%#x", path.Base(f.Object), cmp.Or(f.FunctionOffset, f.FileOffset))
	}
	return fmt.Sprintf("%#x", f.Address)
}
