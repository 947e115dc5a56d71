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
	"github.com/ktrace/ktrace/runtime/internal/attach"
	"github.com/ktrace/ktrace/runtime/internal/maps"
)

// A site is a place where the script runs.
type site struct {
	*attach.Site
	// program is set where ktrace runs the site itself.
	program *ebpf.Program
	// controls is set if it prints, clears or zeroes a map.
	controls bool
	// skipped counts the firings that an interval gave up on.
	skipped atomic.Uint64
}

// own reports whether ktrace fires the site, and not the kernel.
func (s *site) own() bool { return s.Kind.Traits().Shape == probe.None || s.Kind == probe.Iter }

func (s *site) once() bool { return s.Kind == probe.Begin || s.Kind == probe.End }

// bursts reports whether ktrace fires the site, and that can send any number of records.
func (s *site) bursts() bool {
	return s.Kind == probe.Iter || s.own() && slices.ContainsFunc(s.Programs, func(p *object.Program) bool { return p.Loops })
}

// probes is the sites of a run, by number.
type probes struct {
	plan     *attach.Plan
	sites    []*site
	attached *attach.Probes
	// inKernel is set if the kernel fires any of them.
	inKernel bool

	detach func() error

	// The kernel counts misses from the attach on. These are its counts when the probes went live and off.
	mu          sync.Mutex
	first, last []attach.Miss
	counting    bool
}

func (t *Tracer) findProbes() (*probes, error) {
	options := attach.Options{
		Finder: t.finder, Config: t.config, Parameters: t.options.Parameters, Named: t.named, Unsafe: t.options.Unsafe, Filter: t.options.ProbeFilter,
		PID: t.options.PID, Follow: t.options.Follow, Warn: t.options.warn, Log: t.options.Log, Progress: t.options.Progress,
	}
	if t.child != nil {
		options.Child = t.child.PID
	}
	plan, err := attach.NewPlan(t.manifest, options)
	if err != nil {
		return nil, err
	}
	p := &probes{plan: plan}
	for _, planned := range plan.Sites {
		s := &site{Site: planned}
		for _, program := range s.Programs {
			s.controls = s.controls || slices.ContainsFunc(program.Records, func(i int) bool { return isControl(t.manifest.Records[i].Action) })
		}
		p.sites, p.inKernel = append(p.sites, s), p.inKernel || !s.own()
	}
	return p, nil
}

func (t *Tracer) attachProbes(ctx context.Context, spec *ebpf.CollectionSpec, created map[string]*ebpf.Map) (err error) {
	p := t.probes
	if p.attached, err = p.plan.Attach(ctx, spec, created); err != nil {
		return err
	}
	p.detach = sync.OnceValue(p.attached.Detach)
	t.onClose(p)
	for _, s := range p.sites {
		if s.own() {
			s.program = p.attached.Program(s.Site)
		}
	}
	return nil
}

// Close waits for a detach that is under way.
func (p *probes) Close() error { return errors.Join(p.detach(), p.attached.Close()) }

func (p *probes) ofKind(kind probe.Kind) (sites []*site) {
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

// run fires one of ktrace's own sites.
func (p *probes) run(s *site, fence *maps.Fence) error {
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
}
