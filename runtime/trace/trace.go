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
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf"
	"golang.org/x/sync/errgroup"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/child"
	"github.com/ktrace/ktrace/runtime/internal/host"
	scriptmaps "github.com/ktrace/ktrace/runtime/internal/maps"
	"github.com/ktrace/ktrace/runtime/internal/ring"
)

// Tracer is a script that is loaded into the kernel. It runs once. Stop,
// ReadMap and Losses may be called from any goroutine while it does.
type Tracer struct {
	manifest *object.Manifest
	options  Options
	config   object.Config
	named    map[string]string
	finder   *find.Finder

	// The command or process, if there is one.
	child        *child.Child
	target       int
	targetExited <-chan struct{}

	probes    *probes
	schemas   *schemas
	names     *names
	globals   *globals
	faults    faults
	fence     scriptmaps.Fence
	store     *scriptmaps.Store
	snapshots *snapshots
	reader    *ring.Reader
	// burstCPU has the large ring, and is where the programs run that need it. It is -1 if none does.
	burstCPU int
	// mapSizes holds the most keys that each of the script's maps takes.
	mapSizes []uint32
	// late counts the records that were delivered after a later one.
	late atomic.Uint64

	started  atomic.Bool
	stopOnce sync.Once
	stopping chan struct{}
	closers  []io.Closer
}

// Load loads an object and attaches its probes, which do nothing until Run or
// Events. If it fails, nothing is left in the kernel and no command has run.
func Load(ctx context.Context, obj *object.Object, options Options) (*Tracer, error) {
	t := &Tracer{manifest: obj.Manifest, options: options, finder: options.Finder, stopping: make(chan struct{})}
	if err := t.load(ctx, obj); err != nil {
		_ = t.Close() // the cause matters, not the tidying
		return nil, err
	}
	return t, nil
}

func (t *Tracer) load(ctx context.Context, obj *object.Object) (err error) {
	if err := t.options.check(t.manifest); err != nil {
		return err
	}
	if t.named, err = resolveNamed(t.manifest.Options, t.options.Named); err != nil {
		return err
	}
	if t.config, err = object.ResolveConfig(t.manifest.Config, t.options.Getenv); err != nil {
		return err
	}
	t.config.Mechanism = cmp.Or(t.options.Mechanism, t.config.Mechanism)
	if err := host.CheckPrivileges(); err != nil {
		return err
	}
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		return fmt.Errorf("count the CPUs (is /sys mounted?): %w", err)
	}
	if err := t.startTarget(); err != nil {
		return err
	}
	if t.finder == nil {
		t.finder = t.options.NewFinder()
	}
	if err := t.checkAssumptions(); err != nil {
		return err
	}
	if t.probes, err = t.findProbes(); err != nil {
		return err
	}

	spec := privateSpec(obj.Spec)
	if t.schemas, err = t.bindSchemas(obj, spec); err != nil {
		return err
	}
	if t.snapshots, err = t.newSnapshots(); err != nil {
		return err
	}
	t.sizeMaps(spec, cpus)
	if err := t.setConstants(spec, cpus); err != nil {
		return err
	}
	if t.names, err = t.openNames(spec); err != nil {
		return err
	}
	created, err := t.createMaps(spec)
	if err != nil {
		return err
	}

	// The kernel clears the rings' pages while it verifies the programs.
	var work errgroup.Group
	work.Go(func() error { return t.openRings(created) })
	err = t.attachProbes(ctx, spec, created)
	if err = errors.Join(err, work.Wait()); t.reader != nil {
		t.onClose(t.reader)
	}
	if err != nil {
		return err
	}
	return t.markFollowed(created)
}

// privateSpec copies the parts of a spec that a run changes. The programs stay shared.
func privateSpec(shared *ebpf.CollectionSpec) *ebpf.CollectionSpec {
	spec := *shared
	spec.Maps, spec.Variables = maps.Clone(spec.Maps), maps.Clone(spec.Variables)
	for name, m := range spec.Maps {
		private := *m
		private.Contents = slices.Clone(m.Contents)
		spec.Maps[name] = &private
	}
	for name, v := range spec.Variables {
		private := *v
		private.Value = slices.Clone(v.Value)
		spec.Variables[name] = &private
	}
	return &spec
}

// Names gives names to the addresses in this tracer's events. Use it only in
// the goroutine that takes the events, or when the run is over.
func (t *Tracer) Names() event.Names { return t.names }

// Probes returns the number of probes that are attached.
func (t *Tracer) Probes() int { return t.probes.attached.Count() }

// Stop ends the run as exit() would. It does not wait: Run returns when the last event is delivered.
func (t *Tracer) Stop() { t.stopOnce.Do(func() { close(t.stopping) }) }

// stopIfExited looks for an exit(), which sends no record so that no full ring can lose it.
func (t *Tracer) stopIfExited() {
	if t.globals.exited() {
		t.Stop()
	}
}

// ExitCode returns what the script passed to exit, or 0.
func (t *Tracer) ExitCode() int { return int(t.globals.exitCode.Load()) }

// ReadMap returns the script's map of that name, such as "@bytes", as it is now. It works until Close.
func (t *Tracer) ReadMap(name string) (*event.Map, error) {
	names := make([]string, len(t.manifest.Maps))
	for i, m := range t.manifest.Maps {
		names[i] = m.Name
	}
	index := slices.Index(names, name)
	if index < 0 {
		return nil, &diag.Message{Text: "the script has no map " + name, Hint: diag.Suggest(name, slices.Values(names), 3)}
	}
	return t.currentMap(index)
}

func (t *Tracer) currentMap(index int) (*event.Map, error) {
	generation := t.globals.generation(index)
	entries, err := t.store.Read(index, generation, 0)
	if err != nil {
		return nil, err
	}
	return &event.Map{Schema: t.schemas.maps[index], Time: ring.Now(), Generation: generation, Entries: entries}, nil
}

func (t *Tracer) onClose(c io.Closer) { t.closers = append(t.closers, c) }

// Close detaches the probes, ends the command and frees everything. Call it when Run has returned.
func (t *Tracer) Close() (err error) {
	t.Stop()
	t.started.Store(true)
	for _, c := range slices.Backward(t.closers) {
		err = errors.Join(err, c.Close())
	}
	t.closers = nil
	return err
}
