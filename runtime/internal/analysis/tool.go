// Package analysis is the seam by which a tool has Go code beside its script.
//
// A script asks for such code in its config, so a copy of the script, an executable that
// ktrace build makes of it, and a node of ktrace kube all get it too. The code may change the
// script's options before it is loaded, may look at the system while it runs, and may take its records.
// What it works out goes into the event stream as findings, so a recording keeps them, and its report prints them.
package analysis

import (
	"time"

	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/format/metrics"
	"github.com/ktrace/ktrace/runtime/internal/names"
)

// Tool is the Go code of a tool. Each function may be nil.
type Tool struct {
	// Name is the value of the config variable tool that asks for it. Its findings have it too.
	Name string
	// Wanted reports whether another config variable asks for it.
	Wanted func(*object.Config) bool

	// Prepare runs before the probes are looked for.
	Prepare func(*Setup) error
	// Begin runs once the probes are on, and End once they are off and the end blocks have run.
	Begin, End func(*Run) error
	// Analyse returns what takes the records of the script's calls of out, in place of the output.
	Analyse func(*Run) Analyser
	// Report returns the printer of its findings.
	Report func(View) Report
}

// Setup is a run that is about to be loaded.
type Setup struct {
	Manifest *object.Manifest
	Config   *object.Config
	// Named has the value of each of the script's options. Prepare may change them.
	Named  map[string]string
	Finder *find.Finder
	// Status takes a line for the user. With Verbose it should leave nothing out.
	Status  func(line string)
	Verbose bool
	// Processes lists those that the run is about now. It is nil if that is the whole system.
	Processes func() []int
	// Follow is set if it is about their descendants too.
	Follow bool
	// Command is the process of -c, or 0, and Program what it will run.
	Command int
	Program string
	// HasWindows is set if the maps are printed and cleared at intervals.
	HasWindows bool
	// Pauses is for Prepare to set, if the tool switches the uprobes. They then stay out of their programs until the run begins.
	Pauses bool
	// Omitted is for Prepare to set, to the script's probes that this run does without, as they are written.
	Omitted []string
}

// Run is one that has been loaded.
type Run struct {
	*Setup
	Names *names.Live
	// Began is the boot time from which all probes have been on.
	Began uint64
	// Write puts an event into the stream.
	Write func(event.Event) error
	// Count counts one result towards the run's limit, and reports whether it is within that.
	Count func() bool
	// Lost returns how many records the probes have failed to send so far.
	Lost func() uint64
	// Map reads one of the script's maps.
	Map func(name string) (*event.Map, error)
	// Publish replaces the tool's own metrics. It is nil unless the run serves any.
	Publish func([]metrics.Gauge)

	// These, and Map, may be used from any goroutine.
	Uprobes Switch
	// Stopped is closed when the run is to end.
	Stopped <-chan struct{}
}

// A Switch takes probes out of their programs, and puts them back. Neither happens to all at one instant.
type Switch interface {
	Pause() error
	Resume()
}

// An Analyser is made once the probes are on. No recording has the records that it takes.
type Analyser interface {
	// Take is given the records in the order of their times.
	Take(*event.Record) error
	// Stacks visits the user stacks that it still means to name.
	Stacks(visit func(blob []byte))
	// End comes after the last record.
	End() error
}

// View says how a report is shown.
type View struct {
	// Names answers only for the finding in hand.
	Names event.Names
	// Clock has the node, which JSON must name.
	Clock       event.Clock
	Zone        *time.Location
	JSON, Brief bool
}

// A Report prints one machine's findings. What it appends must be safe to print.
type Report interface {
	// Add fails only on a finding that is damaged.
	Add(dst []byte, f *event.Finding) ([]byte, error)
	// End appends what is left.
	End(dst []byte) []byte
}
