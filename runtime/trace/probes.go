package trace

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/lazy"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
	"github.com/ktrace/ktrace/runtime/internal/kernel/attach"
	"github.com/ktrace/ktrace/runtime/internal/kernel/maps"
)

// A runSite is a site of the plan, with what the run keeps for it.
type runSite struct {
	*attach.Site
	// program is set where ktrace runs the site itself.
	program *ebpf.Program
	// controls is set if it prints, clears or zeroes a map.
	controls bool
	// skipped counts the firings that an interval gave up on.
	skipped atomic.Uint64
}

// own reports whether ktrace fires the site, and not the kernel.
func (s *runSite) own() bool { return s.Kind.Traits().Shape == probe.None || s.Kind == probe.Iter }

func (s *runSite) once() bool {
	return s.Kind == probe.Begin || s.Kind == probe.End || s.Kind == probe.Test || s.Kind == probe.Bench
}

// bursts reports whether ktrace fires the site, and that can send any number of records.
func (s *runSite) bursts() bool {
	return s.Kind == probe.Iter || s.own() && slices.ContainsFunc(s.Programs, func(p *object.Program) bool { return p.Loops })
}

// probes is the sites of a run, by number.
type probes struct {
	plan     *attach.Plan
	sites    []*runSite
	attached *attach.Probes
	// inKernel is set if the kernel fires any of them.
	inKernel bool

	detach func() error

	// The kernel counts misses from the attach on. These are its counts when the probes went live and off.
	mu          sync.Mutex
	first, last []attach.Miss
	counting    bool
}

func findProbes(s *settings, childPID int, tools *analysis.Setup) (*probes, error) {
	options := attach.Options{
		Finder: s.Finder, Config: s.config, Parameters: s.Parameters, Named: s.Named, Unsafe: s.Unsafe, Filter: s.ProbeFilter,
		PIDs: s.PIDs, Child: childPID, Follow: s.Follow, InCgroups: !s.selector().IsEmpty(), Pauses: tools.Pauses, Omitted: tools.Omitted,
		Warn: s.warn, Log: s.Log, Progress: s.Progress, Status: s.Status, Trials: s.Trials,
	}
	if len(s.Command) > 0 {
		options.Command = s.Command[0]
	}
	plan, err := attach.NewPlan(s.manifest, options)
	if err != nil {
		return nil, err
	}
	p := &probes{plan: plan}
	for _, planned := range plan.Sites {
		site := &runSite{Site: planned}
		for _, program := range site.Programs {
			site.controls = site.controls || slices.ContainsFunc(program.Records, func(i int) bool { return s.manifest.Records[i].Action.IsControl() })
		}
		p.sites, p.inKernel = append(p.sites, site), p.inKernel || !site.own()
	}
	return p, nil
}

func (p *probes) attach(ctx context.Context, spec *ebpf.CollectionSpec, created map[string]*ebpf.Map, branchSample uint64, opened *closers) (err error) {
	if p.attached, err = p.plan.Attach(ctx, spec, created, branchSample); err != nil {
		return err
	}
	p.detach = sync.OnceValue(p.attached.Detach)
	opened.add(p)
	for _, s := range p.sites {
		if s.own() {
			s.program = p.attached.Program(s.Site)
		}
	}
	return nil
}

// Close waits for a detach that is under way.
func (p *probes) Close() error { return errors.Join(p.detach(), p.attached.Close()) }

func (p *probes) ofKind(kind probe.Kind) (sites []*runSite) {
	for _, s := range p.sites {
		if s.Kind == kind && s.Attached() {
			sites = append(sites, s)
		}
	}
	return sites
}

func (p *probes) stackUse() (use object.StackUse) {
	for _, s := range p.sites {
		for _, program := range s.Programs {
			use |= program.Stacks
		}
	}
	return use
}

// captureOnlyInCommand reports whether the -c command is the only process whose addresses are captured.
func (p *probes) captureOnlyInCommand() bool {
	elsewhere := func(program *object.Program) bool {
		return program.Stacks&(object.UsesUserAddresses|object.UsesBranches) != 0 && program.Stacks&object.OnlyInCommand == 0
	}
	return !slices.ContainsFunc(p.sites, func(s *runSite) bool { return slices.ContainsFunc(s.Programs, elsewhere) })
}

// run fires one of ktrace's own sites.
func (p *probes) run(s *runSite, fence *maps.Fence) error {
	return fence.Guard(func() error {
		if s.Kind == probe.Iter {
			return p.attached.Iterate(s.Site)
		}
		_, err := s.program.Run(new(ebpf.RunOptions))
		return err
	})
}

func (p *probes) startCounting() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.first, p.counting = p.attached.Misses(), true
}

func (p *probes) stopCounting() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.counting {
		p.last, p.counting = p.attached.Misses(), false
	}
}

func (p *probes) addMisses(list *lossList) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.counting {
		p.last = p.attached.Misses()
	}
	for i, miss := range p.last {
		list.add(probeMissed, miss.Missed-min(p.first[i].Missed, miss.Missed), "", miss.Probe)
		list.add(probeSkipped, miss.Skipped-p.first[i].Skipped, "", miss.Probe)
	}
	for _, site := range p.attached.Outlived() {
		list.add(moduleReloaded, 1, "", site.Name)
	}
}

// allocates reports whether a probe may fire when a map of the script takes memory for a key.
func (p *probes) allocates() bool {
	return slices.ContainsFunc(p.sites, func(s *runSite) bool {
		traits := s.Kind.Traits()
		return !traits.User && traits.Shape != probe.None && s.Target != probe.SyscallCategory && allocatorWords().MatchString(s.Name)
	})
}

var allocatorWords = lazy.Regexp(`(^|[^f])alloc|free|slab|kmem|memcg|mem_cgroup|charge|irq_work|percpu|ipi[:_]`)

// addUnseen counts what the probes in programs have missed.
func (p *probes) addUnseen(list *lossList, stopped bool) {
	list.add(probesStripped, p.attached.Gaps(), "", "")
	unseen, _ := p.attached.UnseenReturns(stopped) // it fails only once the maps are closed
	for _, u := range unseen {
		kind := returnUnseen
		if u.Forgotten {
			kind = callForgotten
		}
		list.add(kind, u.Count, "", u.Site.Name)
	}
}
