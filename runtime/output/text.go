package output

import (
	"cmp"
	"io"
	"os"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

// textSink prints for people.
type textSink struct {
	buffer
	printer  render.Printer
	ending   bool // the maps at exit have begun
	terminal *os.File
	// window is the last whose time has been printed.
	window windowID
	// spills counts the pieces of large maps that have been written, and failure is the first error in that.
	spills  int
	failure error
}

type windowID struct {
	node string
	end  uint64
}

func newText(w io.Writer, options Options) event.Sink {
	s := newTextSink(w, options)
	s.printer.Spill = s.spill
	return s
}

func newTextSink(w io.Writer, options Options) *textSink {
	return &textSink{
		buffer:   buffer{w: w, buffering: options.Buffering},
		printer:  render.Printer{Names: options.Names, Zone: options.Zone, Width: options.Width, Color: options.Color, Brief: options.Brief},
		terminal: options.terminal,
	}
}

// Write implements event.Sink.
func (s *textSink) Write(e event.Event) error {
	start := len(s.data)
	switch e := e.(type) {
	case *event.Record:
		switch e.Schema.Action {
		case object.Out:
			s.data = s.printer.AppendOut(s.data, e)
		case object.Printf:
			s.data = s.printer.AppendFormatted(s.data, e)
		case object.Print, object.Time, object.Join:
			s.data = s.printer.AppendMessage(s.data, e)
		}
	case *event.Map:
		s.writeMap(e)
	case *event.Output:
		s.writeOutput(e.Text)
	case *event.Clock:
		s.printer.Clock = *e
	}
	if node := s.printer.Clock.Node; node != "" {
		s.data = prefixLines(s.data, start, render.Printable(node)+" ")
	}
	if s.failure != nil {
		return s.failure
	}
	return s.added()
}

// spill keeps a large map from filling memory. A node's lines still lack their prefix, so they stay.
func (s *textSink) spill(text []byte) []byte {
	if len(text) < bufferSize || s.printer.Clock.Node != "" {
		return text
	}
	s.data, s.spills = text, s.spills+1
	s.failure = cmp.Or(s.failure, s.Close())
	return s.data
}

func (s *textSink) renderer() *render.Printer { return &s.printer }

// Flush implements event.Sink.
func (s *textSink) Flush() error {
	if s.terminal != nil {
		width, _ := terminalSize(s.terminal)
		s.printer.Width = cmp.Or(width, s.printer.Width)
	}
	return s.buffer.Flush()
}

func (s *textSink) writeMap(m *event.Map) {
	if id := (windowID{s.printer.Clock.Node, m.Time}); m.Window && id != s.window {
		if s.written || len(s.data) > 0 {
			s.data = append(s.data, '\n')
		}
		s.window, s.ending = id, s.ending || m.Final
		s.data = append(s.printer.Clock.Time(m.Time).In(s.printer.Zone).AppendFormat(s.data, "15:04:05.000"), '\n')
	}
	start := len(s.data)
	// A blank line sets the last maps apart from what came before, such as ^C.
	if m.Final && !s.ending && (s.written || start > 0 || s.printer.Width > 0) {
		s.data = append(s.data, '\n')
	}
	lead, spills := len(s.data), s.spills
	if s.data = s.printer.AppendMap(s.data, m); len(s.data) == lead && s.spills == spills {
		s.data = s.data[:start]
	} else if m.Final {
		s.ending = true
	}
}

// writeOutput passes on what cat or system gave. That can be a traced
// process's own text, such as its command line, so a terminal gets it escaped.
func (s *textSink) writeOutput(text []byte) {
	if s.printer.Width == 0 {
		s.data = append(s.data, text...)
	} else {
		s.data = render.AppendLines(s.data, text)
	}
}
