// Package output prints a stream of events in one of several formats. Data goes
// to the writer; status, warnings and losses go to standard error, whatever the format.
package output

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/format/zone"
)

// Buffering says when text and JSON are written out.
type Buffering int

// The ways to buffer, which -B chooses among.
const (
	// BufferBatch writes whenever the stream is flushed, that is, when no event is waiting.
	BufferBatch Buffering = iota
	// BufferNone writes after every event.
	BufferNone
	// BufferFull writes only when the buffer is full, and at the end.
	BufferFull
)

// Options say how to print.
type Options struct {
	Names event.Names
	// Stderr takes what is not data. Nil discards it.
	Stderr io.Writer
	// Quiet leaves out status lines, and NoWarnings warnings. Losses are always told.
	Quiet, NoWarnings bool
	// Width is the terminal's, at which out's values wrap as a tree. 0 keeps a record on one line.
	Width int
	Color bool
	// Brief is the brief view of text.
	Brief bool
	// Zone is the time zone of text. Nil is the local one.
	Zone      *time.Location
	Buffering Buffering
	// Top makes text redraw the terminal with the largest keys of each window. It needs FitTerminal.
	Top bool
	// Merge adds up the maps and the stacks of a stream's nodes, which are otherwise shown apart.
	Merge bool
	// Stored says that the events come from a file, so a pause between them is not time that a call took.
	Stored bool
	// Run is what a profile says of where it comes from. It may be empty.
	Run Run
	// Base, once it is closed, is what the formats that can compare do so with.
	Base *Base

	terminal *os.File
}

// Run describes a trace.
type Run struct {
	// Command is the one that made it, as one would type it.
	Command string
	Host    string
	Started time.Time
}

// Format is one row of the table of formats.
type Format struct {
	Name    string
	Summary string
	// Binary is set on a format that is no use on a terminal.
	Binary bool
	// Compares is set on a format that shows the difference from Options.Base.
	Compares bool

	open func(io.Writer, Options) event.Sink
	// printsRemarks is set if warnf and errorf are data in this format.
	printsRemarks bool
	// printsFindings is set if a tool's report can have this format.
	printsFindings bool
	// isForOneNode is set if it cannot show several machines.
	isForOneNode bool
}

// Formats lists the formats.
func Formats() []Format {
	return []Format{
		{Name: "text", Summary: "for people", open: newText, printsFindings: true},
		{Name: "json", Summary: "one JSON object a line", open: newJSON, printsRemarks: true, printsFindings: true},
		{Name: "calls", Summary: "each call with its result, as a tree", open: newCalls, isForOneNode: true},
		{Name: "folded", Summary: "one line a stack, for flame graph tools", open: newFolded},
		{Name: "flame", Summary: "a flame graph, as one HTML page", Compares: true, open: newFlame},
		{Name: "top", Summary: "a table of the functions in stacks", Compares: true, open: newTop},
		{Name: "pprof", Summary: "a profile for pprof", Binary: true, open: newPprof},
		{Name: "perfetto", Summary: "a timeline in the Chrome trace format", open: newPerfetto, isForOneNode: true},
	}
}

// New returns a sink that prints in the named format.
func New(format string, w io.Writer, options Options) (event.Sink, error) {
	if options.Stderr == nil {
		options.Stderr = io.Discard
	}
	if options.Zone == nil {
		if options.Zone = zone.Local(); zone.Unknown() != "" && !options.NoWarnings {
			fmt.Fprintf(options.Stderr, "ktrace: warning: TZ=%q is neither a zone that this machine knows nor a rule, so times are in UTC\n", zone.Unknown())
		}
	}
	var names []string
	for _, f := range Formats() {
		if f.Name == format {
			return f.newSink(w, options)
		}
		names = append(names, f.Name)
	}
	return nil, fmt.Errorf("there is no output format %q: use one of %s", format, strings.Join(names, ", "))
}

func (f Format) newSink(w io.Writer, options Options) (event.Sink, error) {
	if options.Top && (f.Name != "text" || options.terminal == nil) {
		return nil, errors.New("--top draws text on a terminal: elsewhere use --interval")
	} else if options.Top {
		f.open = newScreen
	}
	sink := f.open(w, options)
	if printer, printsMaps := sink.(mapPrinter); printsMaps && options.Merge {
		sink = newMerger(printer, options)
	}
	if f.printsFindings && !options.Top {
		sink = newReports(sink, w, f.Name == "json", options)
	}
	if f.isForOneNode {
		sink = &oneNode{Sink: sink, format: f.Name}
	}
	status := newStatus(sink, options)
	status.remarksAreData = f.printsRemarks
	return status, nil
}
