package output

import (
	"errors"
	"io"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis/calls"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
	"github.com/ktrace/ktrace/runtime/internal/format/timeline"
)

var errNoRecords = errors.New("there are no records to show: a timeline needs probes that call out() or printf(), " +
	"and slices need both ends of a call, as in kprobe:vfs_read { out(args) } kretprobe:vfs_read { out(retval) }")

// perfetto puts each record on its thread's track.
type perfetto struct {
	timeline *timeline.Writer
	printer  render.Printer
	runSummary

	probes       map[*event.Schema]timeline.Event // the part that is the same for all of a schema's records
	comm         []byte                           // the last seen, which is printed as shown
	shown        string
	values, text []byte
}

func newPerfetto(w io.Writer, options Options) event.Sink {
	return &perfetto{timeline: timeline.NewWriter(w), printer: render.Printer{Names: options.Names, Zone: options.Zone}, probes: map[*event.Schema]timeline.Event{}}
}

func (p *perfetto) Write(e event.Event) error {
	p.observe(e)
	if f, isFinding := e.(*event.Finding); isFinding {
		return p.addSlices(f.Slices)
	}
	r, ok := e.(*event.Record)
	if !ok {
		return nil
	}
	point, known := p.probes[r.Schema]
	if !known {
		point.Probe = render.Printable(r.Schema.Probe)
		point.Point, point.Edge = pointOf(r.Schema)
		p.probes[r.Schema] = point
	}
	if actor := r.Actor(); string(p.comm) != string(actor) {
		p.comm, p.shown = append(p.comm[:0], actor...), render.Printable(string(actor))
	}
	p.printer.Clock = p.clock
	if r.Schema.Action == object.Out {
		p.values = p.printer.AppendFields(p.values[:0], r)
	} else {
		p.text = p.printer.AppendMessage(p.text[:0], r)
		p.values = append(render.AppendJSONString(append(p.values[:0], `{"text":`...), p.text), '}')
	}
	point.Time, point.Comm, point.Values = r.Time(), p.shown, p.values
	point.PID, point.TID = calls.Thread(r)
	_, point.Position = r.Call()
	// A goroutine changes threads, so it has a track of its own.
	if point.Track = calls.TrackOf(r); point.Track.Goroutine != 0 {
		const goroutines = 3 << 29
		point.TID, point.Comm = goroutines|uint32(point.Track.Goroutine>>6)%(1<<29), "goroutine"
	}
	return p.timeline.Add(point)
}

func (p *perfetto) addSlices(slices []event.Slice) (err error) {
	at := func(t event.Thread, time uint64) *timeline.Event {
		return &timeline.Event{Time: time, PID: t.PID, TID: t.TID, Comm: render.Printable(string(t.Comm))}
	}
	for _, s := range slices {
		if s.End > s.Start {
			err = p.timeline.AddSlice(render.Printable(string(s.Name)), at(s.On, s.Start), s.End)
		}
		if s.EndedBy != nil && s.End > 0 { // both ends lie just within their slices
			err = p.timeline.AddArrow(at(*s.EndedBy, s.End-1), at(s.On, s.End-1))
		}
	}
	return err
}

func (p *perfetto) Flush() error { return nil }

func (p *perfetto) Close() error {
	if p.timeline.Empty() {
		return errNoRecords
	}
	return p.timeline.Close(p.title(), p.notes)
}
