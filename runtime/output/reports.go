package output

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
	"github.com/ktrace/ktrace/runtime/internal/tools"
)

// reports is a sink that has each tool's own code print its findings, and passes the other events on.
type reports struct {
	event.Sink
	buffer buffer
	view   analysis.View
	// open has a report for each tool on each node.
	open []openReport
}

type openReport struct {
	analysis.Report
	tool, node string
}

func newReports(next event.Sink, w io.Writer, isJSON bool, options Options) *reports {
	view := analysis.View{Names: options.Names, JSON: isJSON, Brief: options.Brief, Zone: options.Zone}
	return &reports{Sink: next, buffer: buffer{w: w, buffering: options.Buffering}, view: view}
}

// Write implements event.Sink.
func (r *reports) Write(e event.Event) error {
	switch e := e.(type) {
	case *event.Finding:
		return r.add(e)
	case *event.Clock:
		r.view.Clock = *e
	}
	if len(r.buffer.data) > 0 {
		return cmp.Or(r.buffer.Close(), r.Sink.Write(e))
	}
	return r.Sink.Write(e)
}

func (r *reports) add(f *event.Finding) (err error) {
	node := r.view.Clock.Node
	i := slices.IndexFunc(r.open, func(o openReport) bool { return o.tool == f.Tool && o.node == node })
	if i < 0 {
		tool, known := tools.Named(f.Tool)
		if !known || tool.Report == nil {
			return fmt.Errorf("these are the findings of a tool %q, which this ktrace lacks: upgrade it", f.Tool)
		}
		i, r.open = len(r.open), append(r.open, openReport{tool.Report(r.view), f.Tool, node})
	}
	start := len(r.buffer.data)
	if start == 0 { // what came before it is shown first
		err = r.Sink.Flush()
	}
	text, problem := r.open[i].Add(r.buffer.data, f)
	if problem != nil {
		return fmt.Errorf("a finding of the tool %s is damaged: %w", f.Tool, problem)
	}
	return cmp.Or(err, r.keep(text, start, node))
}

// keep takes the buffer as a report has left it.
func (r *reports) keep(text []byte, start int, node string) error {
	if r.buffer.data = text; node != "" && !r.view.JSON {
		r.buffer.data = prefixLines(text, start, render.Printable(node)+" ")
	}
	return r.buffer.added()
}

// Flush implements event.Sink.
func (r *reports) Flush() error { return cmp.Or(r.buffer.Flush(), r.Sink.Flush()) }

// Close implements event.Sink.
func (r *reports) Close() error {
	err := r.Sink.Close()
	for _, report := range r.open {
		err = cmp.Or(err, r.keep(report.End(r.buffer.data), len(r.buffer.data), report.node))
	}
	return cmp.Or(err, r.buffer.Close())
}
