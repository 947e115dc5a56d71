// Package trace runs a compiled script.
//
//	tracer, err := trace.Load(ctx, object, trace.Options{Command: []string{"ls"}, Follow: true})
//	if err != nil {
//		return err
//	}
//	defer tracer.Close()
//	for e, err := range tracer.Events(ctx) {
//		…
//	}
//
// Load does all that can fail, and leaves every probe attached but dormant. One
// shared word then turns them on together, and later off together, so no result
// depends on the order in which probes were attached or detached.
package trace

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/kernel/child"
	"github.com/ktrace/ktrace/runtime/internal/names"
)

// Tracer is a script that is loaded into the kernel. It runs once. While it does,
// every other method but Close may be called from any goroutine.
type Tracer struct {
	probes     *probes
	maps       *scriptMaps
	names      *names.Live
	losses     *losses
	controller *controller
	delivery   *delivery

	address string // of the metrics
	started atomic.Bool
	stop    *stopSignal
	closers closers
}

// A stopSignal ends a run. Any part may raise it, any number of times.
type stopSignal struct {
	once   sync.Once
	raised chan struct{}
	// asked is when Stop was called, or 0.
	asked atomic.Uint64
}

func (s *stopSignal) raise() { s.once.Do(func() { close(s.raised) }) }

// ifExited looks for an exit(), which sends no record so that no full ring can lose it.
func (s *stopSignal) ifExited(g *globals) {
	if g.exited() {
		s.raise()
	}
}

// Load loads an object and attaches its probes, which do nothing until Run or
// Events. If it fails, nothing is left in the kernel and no command has run.
func Load(ctx context.Context, obj *object.Object, options Options) (*Tracer, error) {
	s, err := resolveSettings(obj.Manifest, options)
	if err != nil {
		return nil, err
	}
	t := &Tracer{stop: &stopSignal{raised: make(chan struct{})}}
	if err := t.load(ctx, obj, s); err != nil {
		_ = t.Close() // the cause matters, not the tidying
		return nil, err
	}
	return t, nil
}

// Names gives names to the addresses in this tracer's events.
func (t *Tracer) Names() event.Names { return t.names }

// Programs describes the BPF programs that have been seen in the kernel so far, oldest first. Each call looks for new ones.
func (t *Tracer) Programs() []*event.Program { return t.names.Programs() }

// Losses returns each way in which the results so far fall short. It is empty if they are exact.
func (t *Tracer) Losses() []*event.Loss { return t.losses.list() }

// Probes returns the number of probes that are attached.
func (t *Tracer) Probes() int { return t.probes.attached.Count() }

// AsOutput calls write, for a sink that writes in the background. What that makes the kernel do
// is counted, and causes no record. Such calls take turns.
func (t *Tracer) AsOutput(write func()) {
	g := t.maps.globals
	g.background.Lock()
	defer g.background.Unlock()
	defer g.markWriter(backgroundWriter)()
	write()
}

// Stop ends the run as exit() would. It does not wait: Run returns when the last event is delivered.
// Commands of system() that still wait a second later are dropped, and counted.
func (t *Tracer) Stop() {
	t.stop.asked.CompareAndSwap(0, proc.Now())
	t.stop.raise()
}

// ExitCode returns what the script passed to exit, or 0.
func (t *Tracer) ExitCode() int { return int(t.maps.globals.exitCode.Load()) }

// CommandStatus returns the status that a shell would give for the command, if that ended before the run did, and otherwise 0. Call it when Run has returned.
func (t *Tracer) CommandStatus() int {
	const signalled = 128
	command := t.controller.endedCommand()
	if command == nil {
		return 0
	}
	status, _ := command.Result() // Run has reported that
	if status.Signaled() {
		return signalled + int(status.Signal())
	}
	return status.ExitStatus()
}

// ReadMap returns the script's map of that name, such as "@bytes", as it is now. It works until Close.
func (t *Tracer) ReadMap(name string) (*event.Map, error) {
	names := make([]string, len(t.maps.declared))
	for i, m := range t.maps.declared {
		names[i] = m.Name
	}
	index := slices.Index(names, name)
	if index < 0 {
		return nil, &diag.Message{Text: "the script has no map " + name, Hint: diag.Suggest(name, slices.Values(names), 3)}
	}
	return t.maps.current(index)
}

// CommandPatience is how long Close lets the command clean up before it kills it.
const CommandPatience = child.Patience

// EndCommand asks the command to end, if Run has not, and waits until it has. If ctx is done first it kills the command,
// and reports that. Call it when Run has returned, to wait for another time than Close would.
func (t *Tracer) EndCommand(ctx context.Context) (killed bool) {
	command := t.controller.target.child
	return command != nil && command.Terminate(ctx)
}

// Close detaches the probes, ends the command and frees everything. Call it when Run has returned.
func (t *Tracer) Close() error {
	t.Stop()
	t.started.Store(true)
	return t.closers.close()
}
