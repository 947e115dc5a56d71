package output

import (
	"bytes"
	"fmt"
	"io"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

// statusSink tells on standard error what is not data, and passes every event on.
type statusSink struct {
	event.Sink
	options Options
	printer render.Printer
	// remarksAreData is set where the sink itself prints warnf and errorf.
	remarksAreData bool
}

// NewStatus returns a sink that passes every event on to next, and writes
// status, messages, losses, warnf and errorf to options.Stderr.
func NewStatus(next event.Sink, options Options) event.Sink { return newStatus(next, options) }

func newStatus(next event.Sink, options Options) *statusSink {
	if options.Stderr == nil {
		options.Stderr = io.Discard
	}
	return &statusSink{Sink: next, options: options, printer: render.Printer{Names: options.Names, Zone: options.Zone}}
}

// Write implements event.Sink.
func (s *statusSink) Write(e event.Event) error {
	if r, isRecord := e.(*event.Record); isRecord && r.Schema.Action != object.Errorf && r.Schema.Action != object.Warnf {
		return s.Sink.Write(e)
	}
	if line := s.describe(e); line != nil {
		if node := s.printer.Clock.Node; node != "" {
			line = prefixLines(line, 0, render.Printable(node)+" ")
		}
		// Data that came first is shown first. A standard error that fails leaves no way to say so.
		err := s.Flush()
		_, _ = s.options.Stderr.Write(line)
		if err != nil {
			return err
		}
	}
	return s.Sink.Write(e)
}

func (s *statusSink) describe(e event.Event) []byte {
	switch e := e.(type) {
	case *event.Record:
		return s.describeRemark(e)
	case *event.Clock:
		s.printer.Clock = *e
	case *event.Attached:
		if s.options.Quiet {
			return nil
		}
		if e.Probes == 1 {
			return []byte("Attached 1 probe\n")
		}
		return fmt.Appendf(nil, "Attached %d probes\n", e.Probes)
	case *event.Message:
		if e.Level == event.Note && s.options.Quiet || e.Level == event.Warning && s.options.NoWarnings {
			return nil
		}
		if e.Level == event.Relayed {
			return append(render.AppendEscaped(nil, e.Text), '\n')
		}
		return diagnostic(e.Place, e.Level, e.Text, e.Hint)
	case *event.Loss:
		return diagnostic(e.Place, event.Warning, e.Text, e.Remedy)
	}
	return nil
}

// describeRemark returns the line of a warnf or an errorf, in bpftrace's shape.
func (s *statusSink) describeRemark(r *event.Record) []byte {
	level := "ERROR"
	if r.Schema.Action == object.Warnf {
		level = "WARNING"
	}
	if s.remarksAreData || r.Schema.Action == object.Warnf && s.options.NoWarnings {
		return nil
	}
	place := r.Schema.Place
	line := fmt.Appendf(render.AppendEscaped(nil, place.File), ":%d:%d-%d: %s: ", place.Line, place.Column, place.EndColumn, level)
	line = append(bytes.TrimSuffix(s.printer.AppendMessage(line, r), []byte("\n")), '\n')
	if place.Source == "" {
		return line
	}
	line = append(render.AppendEscaped(line, place.Source), '\n')
	for i, character := range []rune(place.Source) {
		switch column := i + 1; {
		case column >= place.EndColumn:
		case column >= place.Column:
			line = append(line, '~')
		case character == '\t':
			line = append(line, '\t')
		default:
			line = append(line, ' ')
		}
	}
	return append(line, '\n')
}

func diagnostic(place string, level event.Level, text, hint string) []byte {
	if place == "" {
		place = "ktrace"
	}
	line := fmt.Sprintf("%s: %s: %s\n", place, level, text)
	if hint != "" {
		line += "    " + hint + "\n"
	}
	return render.AppendLines(nil, line)
}
