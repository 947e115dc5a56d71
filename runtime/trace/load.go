package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/cilium/ebpf"
	"golang.org/x/sync/errgroup"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/system/container"
	"github.com/ktrace/ktrace/runtime/internal/kernel/host"
	"github.com/ktrace/ktrace/runtime/internal/names"
	"github.com/ktrace/ktrace/runtime/internal/stack"
)

// settings is what an object and its options come to. It never changes.
type settings struct {
	Options
	manifest *object.Manifest
	config   object.Config
	// cpus counts the possible CPUs.
	cpus int
}

// resolveSettings gives Named a value for every option, and sets the Finder.
func resolveSettings(manifest *object.Manifest, options Options) (s *settings, err error) {
	if err := options.check(manifest); err != nil {
		return nil, err
	}
	s = &settings{Options: options, manifest: manifest}
	if s.Named, err = resolveNamed(manifest.Options, options.Named); err != nil {
		return nil, err
	}
	if s.config, err = object.ResolveConfig(manifest.Config, options.Getenv); err != nil {
		return nil, err
	}
	if s.config.KernelUretprobe && !options.Unsafe {
		return nil, errors.New("kernel_uretprobe replaces return addresses, which ends some programs: allow that with --unsafe")
	}
	s.config.Mechanism = cmp.Or(options.Mechanism, s.config.Mechanism)
	s.config.PrintMapsOnExit = s.config.PrintMapsOnExit && options.Trials == ""
	if err := host.CheckPrivileges(); err != nil {
		return nil, err
	}
	if err := host.CheckKernel(); err != nil {
		return nil, err
	}
	if s.cpus, err = ebpf.PossibleCPU(); err != nil {
		return nil, fmt.Errorf("count the CPUs (is /sys mounted?): %w", err)
	}
	if s.Finder == nil {
		s.Finder = options.NewFinder()
	}
	return s, nil
}

// closers is what a run has opened, in that order.
type closers []io.Closer

func (c *closers) add(closer io.Closer) { *c = append(*c, closer) }

func (c *closers) close() (err error) {
	for _, closer := range slices.Backward(*c) {
		err = errors.Join(err, closer.Close())
	}
	*c = nil
	return err
}

// load makes the parts of a run, and gives each the others that it uses.
func (t *Tracer) load(ctx context.Context, obj *object.Object, s *settings) error {
	target, err := startTarget(&s.Options, &t.closers)
	if err != nil {
		return err
	}
	if err := s.checkAssumptions(); err != nil {
		return err
	}
	containers, err := openContainers(s, &t.closers)
	if err != nil {
		return err
	}
	if t.probes, err = findProbes(s, target.childPID()); err != nil {
		return err
	}

	spec := privateSpec(obj.Spec)
	schemas, err := bindSchemas(s, obj, spec, t.probes.sites)
	if err != nil {
		return err
	}
	if err := t.probes.plan.Prepare(spec); err != nil {
		return err
	}
	slots := t.probes.scratchSlots(spec, s.cpus)
	sizeSupportMaps(spec, s.cpus, slots, t.probes.sites)
	if err := s.setConstants(spec, slots, target.childPID()); err != nil {
		return err
	}
	if t.names, err = openNames(s, spec, target, t.probes, schemas, containers); err != nil {
		return err
	}
	t.closers.add(t.names)
	if t.maps, err = createMaps(s, spec, schemas.maps, t.probes.allocates(), &t.closers); err != nil {
		return err
	}
	snapshots, err := newSnapshots(s.manifest, schemas, t.maps)
	if err != nil {
		return err
	}

	// The kernel clears the rings' pages, and the unwind tables are built, while it verifies the programs.
	rings := &rings{burstCPU: lastAllowedCPU()}
	globals := t.maps.globals
	var work errgroup.Group
	work.Go(func() error {
		return rings.open(s, t.probes, t.maps, snapshots.preview, func(behind bool) {
			t.stop.ifExited(globals)
			t.names.SetHurry(behind)
		})
	})
	work.Go(func() error {
		return t.names.Start(t.maps.created, func() ([]string, []int) { return expectedCode(s, t.probes.sites) })
	})
	err = t.probes.attach(ctx, spec, t.maps.created, t.names.BranchSample(), &t.closers)
	err = errors.Join(err, work.Wait())
	if rings.Reader != nil {
		t.closers.add(rings.Reader)
	}
	if err != nil {
		return err
	}

	packets, err := openPcapFiles(s.manifest, &t.closers)
	if err != nil {
		return err
	}
	t.losses = &losses{
		manifest: s.manifest, missingKeys: s.MissingKeys, probes: t.probes, maps: t.maps, snapshots: snapshots, reader: rings.Reader, names: t.names,
	}
	if err := t.losses.cgroups.watch(s, containers, t.maps.created[object.MapFollowed], t.names.Warn, &t.closers); err != nil {
		return err
	}
	exporter, err := t.serveMetrics(s)
	if err != nil {
		return err
	}
	t.controller = &controller{
		options: &s.Options, target: target, probes: t.probes, globals: globals, fence: &t.maps.fence, rings: rings, snapshots: snapshots,
		stop: t.stop, abandoned: make(chan struct{}), windows: make(chan window, 1),
	}
	t.delivery = &delivery{
		snapshotWanted: make(chan uint64, 1),
		packets:        packets, settings: s, reader: rings.Reader, schemas: schemas, maps: t.maps, snapshots: snapshots, names: t.names, losses: t.losses,
		upkeep: nameUpkeep{names: t.names, reader: rings.Reader, maps: t.maps}, unwatch: t.probes.attached.Unwatch, stop: t.stop, metrics: exporter,
	}
	return target.markFollowed(&s.Options, t.maps.created[object.MapFollowed])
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

func openNames(s *settings, spec *ebpf.CollectionSpec, target *target, probes *probes, schemas *schemas, containers *container.Tracker) (*names.Live, error) {
	options := stack.Options{
		Use: probes.stackUse(), Mode: s.Stacks, Vmlinux: s.Vmlinux, DebugDirs: s.DebugDirs,
		Demangle: s.config.Demangle, DebugInfo: s.config.ShowDebugInfo, Kernel: s.Finder.Kernel(), Log: s.Log, Status: s.Status,
	}
	onlyCommand := target.child != nil && probes.captureOnlyInCommand()
	if schemas.captureUserFunctions() {
		options.Use, onlyCommand = options.Use|object.UsesUserAddresses, false
	}
	if s.Follow || s.solePID() != 0 || onlyCommand {
		options.PID = target.pid
	}
	live, err := names.Open(options, containers)
	if err != nil {
		return nil, err
	}
	if err := live.Configure(spec); err != nil {
		return nil, errors.Join(err, live.Close())
	}
	if s.Warn != nil {
		for _, message := range live.TakeMessages() {
			s.warn(&diag.Message{Text: message.Text})
		}
	}
	return live, nil
}
