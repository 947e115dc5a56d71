package output

import (
	"bytes"
	"io"
	"strconv"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

// jsonSink prints one JSON object a line. All but out's records and the losses have bpftrace's shapes.
type jsonSink struct {
	buffer
	printer    render.Printer
	message    []byte
	noWarnings bool
}

func newJSON(w io.Writer, options Options) event.Sink {
	return &jsonSink{
		buffer:     buffer{w: w, buffering: options.Buffering},
		printer:    render.Printer{Names: options.Names, Zone: options.Zone, Escaping: render.Unicode},
		noWarnings: options.NoWarnings,
	}
}

// Write implements event.Sink.
func (s *jsonSink) Write(e event.Event) error {
	start := len(s.data)
	switch e := e.(type) {
	case *event.Record:
		s.writeRecord(e)
	case *event.Map:
		s.data = s.printer.AppendMapJSON(s.data, e)
	case *event.Output:
		if e.Action == object.System {
			s.open("syscall")
		} else {
			s.open("cat")
		}
		s.data = render.AppendJSONString(append(s.data, `, "data": `...), e.Text)
		s.close()
	case *event.Loss:
		s.writeLoss(e)
	case *event.Clock:
		s.printer.Clock = *e
	}
	if node := s.printer.Clock.Node; node != "" && len(s.data) > start {
		s.data = s.data[:len(s.data)-len("}\n")]
		s.text("node", node)
		s.close()
	}
	return s.added()
}

func (s *jsonSink) renderer() *render.Printer { return &s.printer }

func (s *jsonSink) open(kind string) {
	s.data = append(append(append(s.data, `{"type": "`...), kind...), '"')
}

func (s *jsonSink) close() { s.data = append(s.data, "}\n"...) }

func (s *jsonSink) key(name string) {
	s.data = append(append(append(s.data, `, "`...), name...), `": `...)
}

func (s *jsonSink) text(name, value string) {
	if value != "" {
		s.key(name)
		s.data = render.AppendJSONString(s.data, value)
	}
}

func (s *jsonSink) number(name string, value uint64) {
	s.key(name)
	s.data = strconv.AppendUint(s.data, value, 10)
}

func (s *jsonSink) writeRecord(r *event.Record) {
	switch action := r.Schema.Action; action {
	case object.Out:
		s.data = s.printer.AppendOutJSON(s.data, r)
	case object.Print:
		s.open("value")
		s.key("data")
		s.data = s.printer.AppendValueJSON(s.data, r)
		s.close()
	case object.Printf, object.Time, object.Join:
		if s.message = s.printer.AppendMessage(s.message[:0], r); action == object.Join {
			s.message = bytes.TrimSuffix(s.message, []byte("\n"))
		}
		s.open(string(action))
		s.key("data")
		s.data = render.AppendJSONText(s.data, s.message)
		s.close()
	case object.Warnf, object.Errorf:
		if action == object.Warnf && s.noWarnings {
			return
		}
		s.message = s.printer.AppendMessage(s.message[:0], r)
		s.open(string(action))
		s.key("msg")
		s.data = render.AppendJSONText(s.data, s.message)
		s.text("filename", r.Schema.Place.File)
		s.number("line", uint64(r.Schema.Place.Line))
		s.number("col", uint64(r.Schema.Place.Column))
		s.close()
	}
}

func (s *jsonSink) writeLoss(loss *event.Loss) {
	if loss.Kind == string(object.RingFull) {
		s.open("lost_events")
		s.data = append(strconv.AppendUint(append(s.data, `, "data": {"events": `...), loss.Count, 10), '}')
	} else {
		s.open("loss")
	}
	s.text("kind", loss.Kind)
	s.number("count", loss.Count)
	s.text("place", loss.Place)
	s.text("subject", loss.Subject)
	s.text("msg", loss.Text)
	s.text("remedy", loss.Remedy)
	s.close()
}
