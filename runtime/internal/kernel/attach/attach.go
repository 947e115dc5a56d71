package attach

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sync/errgroup"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
)

// attempts holds, for each site, the mechanisms that it has yet to try.
type attempts map[*Site][]*mechanism

// Attach loads the programs of spec, which use the maps given, and attaches
// them. With Follow it attaches object.ProgramFork too. If it fails, it leaves nothing in the kernel.
// Hardware events ask for the branch_sample_type given, unless that is 0.
func (plan *Plan) Attach(ctx context.Context, spec *ebpf.CollectionSpec, created map[string]*ebpf.Map, branchSample uint64) (*Probes, error) {
	p := &Probes{Plan: plan, branchSample: branchSample, spec: spec, maps: created, relocations: map[string][]int{}}
	p.features = sync.OnceValue(func() kernelFeatures { return readFeatures(plan.options.Finder.Kernel()) })
	p.syscallPeers = sync.OnceValue(p.countSyscallPeers)
	p.kprobeDefinitions = sync.OnceValues(func() (*definitions, error) { return openDefinitions(plan.options.Finder.Tracefs(), "kprobe") })
	p.findSaved = sync.OnceValue(func() asm.Instructions { return savedFinder(plan.options.Finder.Kernel()) })
	p.preemptCount = sync.OnceValue(p.findPreemptCount)
	p.layouts = sync.OnceValues(p.relocationTargets)
	for name, program := range spec.Programs {
		p.relocations[name] = relocationsIn(program.Instructions)
	}
	if err := p.attachAll(ctx); err != nil {
		_ = p.Close() // the cause matters, not the tidying
		return nil, err
	}
	p.report()
	p.watchSkips()
	p.watch()
	return p, nil
}

func (p *Probes) attachAll(ctx context.Context) error {
	peers := map[probe.Kind]int{}
	for _, site := range p.Sites {
		peers[site.Kind]++
	}
	p.takeShortcuts()
	p.chooseReach()
	p.paused = p.options.Pauses
	untried := attempts{}
	for _, site := range p.Sites {
		var err error
		if untried[site], err = p.mechanisms(site, peers[site.Kind]); err != nil {
			site.failure = refused(site, err)
		}
	}
	if p.options.Follow && p.spec.Programs[object.ProgramFork] != nil {
		if err := p.attachHelper(object.ProgramFork, "sched_process_fork"); err != nil {
			return fmt.Errorf("cannot follow new processes: %w", bare(err))
		}
	}
	// Of two uprobes on one instruction the later runs first. So an entry comes before a return, and a function's return before that of one that has jumped to it.
	ordered := slices.Clone(p.Sites)
	slices.SortStableFunc(ordered, func(a, b *Site) int { return b.tails() - a.tails() })
	for phase := 2; phase >= 0; phase-- {
		pending := slices.DeleteFunc(slices.Clone(ordered), func(site *Site) bool { return min(site.tails(), 2) != phase })
		for {
			if pending = slices.DeleteFunc(pending, func(site *Site) bool { return len(untried[site]) == 0 }); len(pending) == 0 {
				break
			}
			if err := p.round(ctx, pending, untried); err != nil {
				return err
			}
		}
	}
	if err := p.settle(); err != nil {
		return err
	}
	return p.settleReach()
}

// tails is 0 but for a return probe in a program, where it counts the function and those that it jumps to.
func (s *Site) tails() int {
	if s.Exits == nil {
		return 0
	}
	return 1 + s.Exits.Tails
}

// attachHelper puts a program of the support code on a raw tracepoint.
func (p *Probes) attachHelper(program, tracepoint string) (err error) {
	site := &Site{Site: &probe.Site{Name: "rawtracepoint:" + tracepoint, Kind: probe.RawTracepoint, Symbol: tracepoint}, Programs: []*object.Program{{Name: program}}}
	l, err := p.loadFor(site, byRawTracepoint)
	if err != nil {
		return err
	}
	p.loads = append(p.loads, l)
	if err = p.loadAll(l); err == nil {
		l.links, err = p.attachSites(l, l.wanted)
	}
	return err
}

// round tries the next mechanism of each site.
func (p *Probes) round(ctx context.Context, sites []*Site, untried attempts) error {
	loads := p.group(sites, untried)
	p.loads = append(p.loads, loads...)
	if limit := p.options.Config.MaxPrograms; limit > 0 && len(loads) > limit {
		message := &diag.Message{Text: fmt.Sprintf("the script needs %d BPF programs, and max_bpf_progs allows %d", len(loads), limit)}
		return diag.List{message.WithHint("narrow its wildcards, or raise max_bpf_progs")}
	}
	attaching, ctx := errgroup.WithContext(ctx)
	attaching.SetLimit(waiters)
	var loading errgroup.Group
	loading.SetLimit(runtime.GOMAXPROCS(0))
	for _, l := range loads {
		loading.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := p.loadAll(l); err != nil {
				attaching.Go(func() error { return p.fail(l.wanted, untried, err) })
				return nil
			}
			for _, batch := range l.batches() {
				attaching.Go(func() error { return p.attachBatch(ctx, l, batch, untried) })
			}
			return nil
		})
	}
	interrupted := loading.Wait()
	if err := attaching.Wait(); err != nil {
		return err
	}
	return interrupted
}

// group works out each site's program, and puts together the sites that can share one.
func (p *Probes) group(sites []*Site, untried attempts) (loads []*load) {
	shared := map[string]*load{}
	for _, site := range sites {
		l, err := p.loadFor(site, untried[site][0])
		if err != nil {
			_ = p.fail([]*Site{site}, untried, err) // only the verifier's errors end the run
			continue
		}
		key := string(p.appendCode(fmt.Append(nil, l.mechanism.name, site.Kind, site.Exits == nil), l))
		if known := shared[key]; known != nil && l.mechanism.cookies {
			known.wanted = append(known.wanted, site)
			continue
		}
		shared[key], loads = l, append(loads, l)
	}
	for _, l := range loads {
		if len(l.wanted) == 1 {
			for _, part := range slices.Concat(l.parts[:]...) {
				part.patches[relocationSite] = constant(p.facts(l.wanted[0]))
			}
		}
	}
	return loads
}

// appendCode appends what is the same for two loads only if their programs are.
func (p *Probes) appendCode(key []byte, l *load) []byte {
	for _, parts := range l.parts {
		for _, part := range parts {
			key = append(append(key, part.name...), 0)
			for _, number := range p.relocations[part.name] {
				patch := part.patches[number]
				key = binary.AppendVarint(append(binary.AppendUvarint(key, patch.value), byte(patch.width)), int64(patch.addend))
			}
		}
		key = append(key, 0)
	}
	return key
}

func (p *Probes) loadAll(l *load) (err error) {
	for stage, parts := range l.parts {
		if parts != nil && err == nil {
			m := l.mechanism
			if m == byFexit && stage == int(atEntry) {
				m = byFentry
			}
			l.programs[stage], err = p.load(m, parts, l.wanted)
		}
	}
	return err
}

// batches cuts a load's sites into those that one call attaches.
func (l *load) batches() [][]*Site {
	if !l.mechanism.batch {
		return slices.Collect(slices.Chunk(l.wanted, 1))
	}
	byFile := map[string][]*Site{}
	for _, site := range l.wanted {
		file := ""
		if site.Kind.Traits().User {
			file = site.Target
		}
		byFile[file] = append(byFile[file], site)
	}
	return slices.Collect(maps.Values(byFile))
}

func (p *Probes) attachBatch(ctx context.Context, l *load, sites []*Site, untried attempts) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	links, err := p.attachSites(l, sites)
	// A batch fails whole for one bad site, and does not say which.
	if half := len(sites) / 2; err != nil && half > 0 && l.mechanism.filter == nil && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, ebpf.ErrNotSupported) {
		if err := p.attachBatch(ctx, l, sites[:half], untried); err != nil {
			return err
		}
		return p.attachBatch(ctx, l, sites[half:], untried)
	} else if err != nil {
		return p.fail(sites, untried, explain(err))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	l.sites = append(l.sites, sites...)
	l.addLinks(links)
	for _, site := range sites {
		untried[site], site.failure = nil, nil
	}
	p.advance(len(sites))
	return nil
}

func (p *Probes) attachSites(l *load, sites []*Site) (links [stageCount][]*probeLink, err error) {
	if p.paused && p.reach.family == nil && sites[0].isUser() {
		return links, nil
	}
	for at, program := range l.programs {
		if program == nil || l.mechanism.attach == nil {
			continue
		}
		if links[at], err = l.mechanism.attach(p, program, sites, stage(at)); err != nil {
			release(slices.Concat(links[:]...))
			return [stageCount][]*probeLink{}, err
		}
	}
	return links, nil
}

func (l *load) addLinks(links [stageCount][]*probeLink) {
	for at := range links {
		l.links[at] = append(l.links[at], links[at]...)
	}
}

// fail moves sites on to their next mechanism. A program that the verifier rejects under the last one ends the run.
func (p *Probes) fail(sites []*Site, untried attempts, err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if left := untried[sites[0]]; len(left) > 1 {
		p.logf("%s: %s does not work (%v), so trying %s", nameOf(sites), left[0].name, bare(err), left[1].name)
	} else if rejection := (*rejected)(nil); errors.As(err, &rejection) {
		p.logf("the verifier's log:\n%s", strings.Join(rejection.log, "\n"))
		return diag.List{rejection.message}
	}
	for _, site := range sites {
		if untried[site], site.failure = untried[site][1:], refused(site, err); len(untried[site]) == 0 {
			p.advance(1)
		}
	}
	return nil
}

func (p *Probes) advance(sites int) {
	if p.done += sites; p.options.Progress != nil {
		p.options.Progress(p.done, len(p.Sites))
	}
}

// report says which mechanism each pattern got.
func (p *Probes) report() {
	used := map[*Site]*mechanism{}
	for _, l := range p.loads {
		slices.SortFunc(l.sites, func(a, b *Site) int { return a.Number - b.Number })
		for _, site := range l.sites {
			used[site] = l.mechanism
		}
	}
	for _, r := range p.requests {
		counts := map[string]int{}
		for _, site := range r.sites {
			if m := used[site]; m != nil && m != byKtrace {
				counts[m.name]++
			}
		}
		for _, site := range r.sites {
			if site.Kind == probe.Uretprobe && site.Exits == nil {
				p.logf("%s has its return address replaced", site.Name)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			p.logf("%s: %d attached by %s", r.pattern, counts[name], name)
		}
	}
}
