package attach

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sync/errgroup"
)

// Probes is a plan that is attached.
type Probes struct {
	*Plan

	branchSample uint64
	spec         *ebpf.CollectionSpec
	maps         map[string]*ebpf.Map
	relocations  map[string][]int // by program
	features     func() kernelFeatures
	layouts      func() (*btf.Spec, error)
	preemptCount func() preemptCount
	syscallPeers func() map[string]int
	findSaved    func() asm.Instructions

	// reach says which processes get the breakpoints of user probes.
	reach reach
	// stripped tells of the chosen processes that have lost their probes, and gaps counts them.
	stripped *ringbuf.Reader
	gaps     atomic.Uint64
	// attaching lets one watcher at a time set probes again.
	// It also guards paused, and detached, after which nothing is set again.
	attaching         sync.Mutex
	paused, detached  bool
	hasPaused         atomic.Bool
	kprobeDefinitions func() (*definitions, error)
	// mortal holds, for each *Site whose probe dies with its module, the os.FileInfo of that.
	mortal sync.Map
	// files holds the path of each *proc.File that has uprobes.
	files sync.Map
	// stopWatching ends the goroutines that keep the user probes true, and waits for them.
	stopWatching func()

	// mu guards what follows, the sites' failures, and calls of the options' functions.
	mu    sync.Mutex
	loads []*load
	done  int
}

// A load is a program in the kernel, and the sites that run it.
type load struct {
	mechanism *mechanism
	parts     [stageCount][]part
	// wanted holds the sites to attach, and sites those that are.
	wanted, sites []*Site

	programs [stageCount]*ebpf.Program
	links    [stageCount][]*probeLink
	witness  *witness
}

// main returns the stage at which the sites' own blocks run.
func (l *load) main() stage {
	if l.parts[atReturn] != nil {
		return atReturn
	}
	return atEntry
}

// takeLinks leaves the load without any.
func (l *load) takeLinks() []*probeLink {
	links := slices.Concat(l.links[:]...)
	clear(l.links[:])
	return links
}

// Count returns how many sites are attached.
func (p *Probes) Count() int { return len(p.Sites) - len(failures(p.Sites)) }

// Attached reports whether a site is attached. One is not if missing_probes or a wildcard let it fail.
func (s *Site) Attached() bool { return s.failure == nil }

func (p *Probes) loadOf(site *Site) *load {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.IndexFunc(p.loads, func(l *load) bool { return slices.Contains(l.sites, site) }); i >= 0 {
		return p.loads[i]
	}
	return &load{}
}

func (p *Probes) linksOf(site *Site) []*probeLink {
	l := p.loadOf(site)
	p.mu.Lock()
	defer p.mu.Unlock()
	return l.links[l.main()]
}

// Program returns a site's program. Those of begin, end, interval and self
// sites are raw tracepoint programs on nothing, for the caller to run.
func (p *Probes) Program(site *Site) *ebpf.Program { return p.loadOf(site).programs[site.mainStage()] }

// Miss counts the firings that the kernel did not run a program for.
type Miss struct {
	// Probe is the site's name. It is empty where the kernel has one count for several sites.
	Probe string
	// Skipped counts the times that another BPF program, or this one, was already running on the CPU.
	Skipped uint64
	// Missed counts the times that a kprobe was hit inside another, or a return probe had no room to wait.
	Missed uint64
	// Returns is set if the sites are return probes.
	Returns bool
}

// Misses returns the counts since Attach, always in the same order, zeros too. Call it before Detach.
func (p *Probes) Misses() (misses []Miss) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.loads {
		if len(l.sites) == 0 || l.mechanism == byKtrace {
			continue
		}
		miss := Miss{Returns: l.sites[0].Kind.Traits().Returns}
		if len(l.sites) == 1 {
			miss.Probe = l.sites[0].Name
		}
		if stats, err := l.programs[l.main()].Stats(); err == nil {
			miss.Skipped = stats.RecursionMisses
		}
		miss.Skipped = max(miss.Skipped, l.witness.skipped())
		misses = append(misses, miss)
		if l.mechanism != byKprobe && l.mechanism != byKprobeMulti || !p.features().countsMisses {
			continue
		}
		for _, h := range l.links[l.main()] {
			own := Miss{Probe: miss.Probe, Missed: missed(h.link), Returns: miss.Returns}
			if h.site != nil {
				own.Probe = h.site.Name
			}
			misses = append(misses, own)
		}
	}
	return misses
}

func nameOf(sites []*Site) string {
	if len(sites) == 1 {
		return sites[0].Name
	}
	return fmt.Sprintf("%s and %d more", sites[0].Name, len(sites)-1)
}

func missed(attached link.Link) uint64 {
	info, err := attached.Info()
	if err != nil {
		return 0
	}
	if multi := info.KprobeMulti(); multi != nil {
		return multi.Missed
	}
	if event := info.PerfEvent(); event != nil && event.Kprobe() != nil {
		return event.Kprobe().Missed
	}
	return 0
}

// waiters bounds the threads that attach or detach at once. Most of their time
// is spent waiting for grace periods, which they can share.
const waiters = 32

// Detach takes the programs off their sites. Those that ktrace runs itself stay loaded.
func (p *Probes) Detach() error {
	if p.stopWatching != nil {
		p.stopWatching()
	}
	p.attaching.Lock()
	p.detached = true
	p.attaching.Unlock()
	if p.reach.family != nil {
		p.reach.family.withdraw()
	}
	var links []*probeLink
	p.mu.Lock()
	for _, l := range p.loads {
		links = append(links, l.takeLinks()...)
	}
	p.mu.Unlock()
	return closeTogether(links)
}

func closeTogether(links []*probeLink) error {
	var work errgroup.Group
	work.SetLimit(waiters)
	for _, h := range links {
		work.Go(h.Close)
	}
	return work.Wait()
}

// Close detaches and unloads everything.
func (p *Probes) Close() error {
	err := p.Detach()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.loads {
		for _, program := range l.programs {
			err = errors.Join(err, program.Close())
		}
		err = errors.Join(err, l.witness.Close())
	}
	p.loads = nil
	return err
}
