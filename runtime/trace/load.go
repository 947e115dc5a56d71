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
	"github.com/ktrace/ktrace/runtime/internal/format/metrics"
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

// A loader makes the parts of a run. Each stage returns what the later ones need, so the types hold their order.
type loader struct {
	*settings
	opened *closers
	stop   *stopSignal
}

// planned is a run of which nothing is in the kernel yet.
type planned struct {
	target     *target
	containers *container.Tracker
	tools      *runTools
	probes     *probes
	spec       *ebpf.CollectionSpec
	schemas    *schemas
}

// created is a run that has its maps.
type created struct {
	planned
	names     *names.Live
	maps      *scriptMaps
	snapshots *snapshots
}

// attached is a run whose probes are in place, and dormant.
type attached struct {
	created
	rings *rings
}

func (t *Tracer) load(ctx context.Context, obj *object.Object, s *settings) error {
	l := loader{s, &t.closers, t.stop}
	plan, err := l.plan(obj)
	if err != nil {
		return err
	}
	withMaps, err := l.create(plan)
	if err != nil {
		return err
	}
	run, err := l.attach(ctx, withMaps)
	if err != nil {
		return err
	}
	t.probes, t.maps, t.names = run.probes, run.maps, run.names
	if t.losses, err = l.watchLosses(run); err != nil {
		return err
	}
	exporter, err := t.serveMetrics(s)
	if err != nil {
		return err
	}
	if t.delivery, err = l.newDelivery(run, t.losses, exporter); err != nil {
		return err
	}
	t.controller = l.newController(run)
	return run.target.markFollowed(run.maps.created[object.MapFollowed], s.warn)
}

// plan finds the sites, and fits a copy of the object to them.
func (l loader) plan(obj *object.Object) (p planned, err error) {
	if p.target, err = startTarget(l.Command, l.PIDs, l.Follow, l.opened); err != nil {
		return p, err
	}
	if err := l.checkAssumptions(); err != nil {
		return p, err
	}
	if p.containers, err = openContainers(l.settings, l.opened); err != nil {
		return p, err
	}
	var inContainers func() []int
	if !l.selector().IsEmpty() {
		inContainers = p.containers.Processes
	}
	if p.tools, err = l.prepareTools(p.target, inContainers); err != nil {
		return p, err
	}
	if p.probes, err = findProbes(l.settings, p.target.childPID(), p.tools.run.Setup); err != nil {
		return p, err
	}
	p.spec = privateSpec(obj.Spec)
	if p.schemas, err = bindSchemas(l.settings, obj, p.spec, p.probes.sites); err != nil {
		return p, err
	}
	if err := p.probes.plan.Prepare(p.spec); err != nil {
		return p, err
	}
	slots := p.probes.scratchSlots(p.spec, l.cpus)
	sizeSupportMaps(p.spec, l.cpus, slots, p.probes.sites)
	return p, l.setConstants(p.spec, slots, p.target.childPID())
}

// create opens the names first, since they size some of the maps.
func (l loader) create(p planned) (c created, err error) {
	c.planned = p
	if c.names, err = l.openNames(p); err != nil {
		return c, err
	}
	l.opened.add(c.names)
	if c.maps, err = createMaps(l.settings, p.spec, p.schemas.maps, p.probes.allocates(), l.opened); err != nil {
		return c, err
	}
	c.snapshots, err = newSnapshots(l.manifest, p.schemas, c.maps)
	return c, err
}

// attach has the kernel clear the rings' pages, and builds the unwind tables, while the programs are verified.
func (l loader) attach(ctx context.Context, c created) (attached, error) {
	run := attached{c, &rings{burstCPU: lastAllowedCPU()}}
	var work errgroup.Group
	work.Go(func() error {
		return run.rings.open(l.settings, c.probes, c.maps, c.snapshots.preview, func(behind bool) {
			l.stop.ifExited(c.maps.globals)
			c.names.SetHurry(behind)
		})
	})
	work.Go(func() error {
		return c.names.Start(c.maps.created, func() ([]string, []int) { return expectedCode(l.settings, c.probes.sites) })
	})
	err := c.probes.attach(ctx, c.spec, c.maps.created, c.names.BranchSample(), l.opened)
	err = errors.Join(err, work.Wait())
	if run.rings.Reader != nil {
		l.opened.add(run.rings.Reader)
	}
	return run, err
}

func (l loader) watchLosses(run attached) (*losses, error) {
	counts := &losses{
		manifest: l.manifest, missingKeys: l.MissingKeys,
		probes: run.probes, maps: run.maps, snapshots: run.snapshots, reader: run.rings.Reader, names: run.names,
	}
	return counts, counts.cgroups.watch(l.settings, run.containers, run.maps.created[object.MapFollowed], run.names.Warn, l.opened)
}

func (l loader) newController(run attached) *controller {
	return &controller{
		duration: l.Duration, interval: l.Interval, trials: l.Trials, tried: l.Tried, printMapsOn: l.PrintMapsOn, onLive: l.Live,
		target: run.target, probes: run.probes, globals: run.maps.globals, fence: &run.maps.fence, rings: run.rings, snapshots: run.snapshots,
		stop: l.stop, abandoned: make(chan struct{}), windows: make(chan window, 1),
	}
}

func (l loader) newDelivery(run attached, losses *losses, exporter *metrics.Exporter) (*delivery, error) {
	packets, err := openPcapFiles(l.manifest, l.opened)
	run.tools.run.Uprobes = run.probes.attached
	return &delivery{
		config: l.config, limit: l.Count, hasWindows: l.Interval > 0, expectsResults: l.Trials == "" && l.Listen == "", onSnapshot: l.Snapshot, logf: l.logf,
		target: run.target, reader: run.rings.Reader, schemas: run.schemas, maps: run.maps, snapshots: run.snapshots, names: run.names,
		packets: packets, losses: losses, metrics: exporter, stop: l.stop, unwatch: run.probes.attached.Unwatch,
		upkeep:         nameUpkeep{names: run.names, reader: run.rings.Reader, maps: run.maps, tools: run.tools},
		tools:          run.tools,
		snapshotWanted: make(chan uint64, 1),
	}, err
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

func (l loader) openNames(p planned) (*names.Live, error) {
	s, target, probes := l.settings, p.target, p.probes
	options := stack.Options{
		Use: probes.stackUse(), Mode: s.Stacks, Vmlinux: s.Vmlinux, DebugDirs: s.DebugDirs,
		Demangle: s.config.Demangle, DebugInfo: s.config.ShowDebugInfo, Kernel: s.Finder.Kernel(), Log: s.Log, Status: s.Status,
	}
	onlyCommand := target.child != nil && probes.captureOnlyInCommand()
	if p.schemas.captureUserFunctions() {
		options.Use, onlyCommand = options.Use|object.UsesUserAddresses, false
	}
	if s.Follow || s.solePID() != 0 || onlyCommand {
		options.PID = target.pid
	}
	live, err := names.Open(options, p.containers)
	if err != nil {
		return nil, err
	}
	if err := live.Configure(p.spec); err != nil {
		return nil, errors.Join(err, live.Close())
	}
	if s.Warn != nil {
		for _, message := range live.TakeMessages() {
			s.warn(&diag.Message{Text: message.Text})
		}
	}
	return live, nil
}
