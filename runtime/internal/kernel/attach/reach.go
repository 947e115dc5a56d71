package attach

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// everyProcess stands for them all where a pid is asked for.
const everyProcess = 0

// A reach says which processes get the breakpoints. A uprobe belongs to a file, and the kernel
// writes it into each process that some filter accepts. There are three ways, best first:
//
//   - The chosen threads get perf events that their heirs inherit; see family.
//   - Each probe is bound to each chosen process. That leaves out descendants, and ends with the process's first thread.
//   - Every process gets them, the programs pass over those that are not chosen, and the user is told.
type reach struct {
	// chosen holds the processes of -p or --follow.
	chosen []int
	family *family
	// bound is cleared if the probes have to go into every process after all.
	bound atomic.Bool
	// obstacle says why they go into every process, if the run is about only some.
	obstacle error
}

func (p *Probes) chooseReach() {
	s := &p.reach
	if s.chosen = p.options.PIDs; p.options.Follow && p.options.Child != 0 {
		s.chosen = []int{p.options.Child}
	}
	events := 0
	for _, site := range p.Sites {
		if site.isUser() {
			events += len(site.programsAt(byInheritedUprobe))
		}
	}
	pausesByLinks := p.options.Pauses && p.features().uprobeMulti == nil && p.features().multiSeesThreads
	maxEvents := maxInheritedEvents
	if p.options.Pauses && !pausesByLinks {
		maxEvents = maxPausedEvents
	}
	switch {
	case events == 0:
		return
	case len(s.chosen) == 0 && p.options.InCgroups:
		s.obstacle = errors.New("the kernel cannot keep them to a cgroup")
		return
	case len(s.chosen) == 0:
		return
	case p.options.Config.Mechanism == "multi", p.options.Config.Mechanism == "single":
		s.obstacle = fmt.Errorf("the mechanism %s is forced, and cannot follow new processes", p.options.Config.Mechanism)
	case pausesByLinks && !p.options.Follow:
		// A few links are quicker to set again than an event for each probe and thread.
	default:
		s.family, s.obstacle = newFamily(p.options.Finder.Tracefs(), s.chosen, p.options.Follow, events, maxEvents)
	}
	// Whoever pauses probes has put them on hot code, where they must not slow other processes.
	staysBound := p.options.Pauses && p.options.Follow && s.family == nil
	if p.options.Pauses && !pausesByLinks && s.family == nil {
		p.warn(&diag.Message{Text: fmt.Sprintf("if the probes in programs are paused, that may take seconds, in which they slow the process: %v", s.obstacle)})
	}
	if staysBound {
		p.warn(&diag.Message{Text: fmt.Sprintf("the probes in programs leave out the descendants of the chosen processes: %v", s.obstacle)})
	}
	switch {
	case s.family != nil || p.options.Follow && !staysBound:
	case slices.ContainsFunc(s.chosen, func(pid int) bool { return !proc.Running(pid) }):
		s.obstacle = errFirstThreadEnded
	default:
		s.obstacle = nil
		s.bound.Store(true)
	}
}

var errFirstThreadEnded = errors.New("the kernel ties a process's probes to its first thread, which has ended")

// processesOf returns the processes whose code a site's probe is put in.
func (p *Probes) processesOf(site *Site) []int {
	switch {
	case !site.isUser():
	case p.reach.bound.Load() && p.options.Pauses: // one that has ended must not fail the rest
		return p.livingOrAll()
	case p.reach.family != nil, p.reach.bound.Load():
		return p.reach.chosen
	case site.Kind == probe.USDT && p.options.Child != 0 && !p.options.Follow:
		return []int{p.options.Child}
	}
	return []int{everyProcess}
}

// settleReach follows the attaching.
func (p *Probes) settleReach() error {
	if p.reach.family != nil && p.paused {
		return p.prepareExecs()
	}
	if p.reach.family != nil {
		if err := p.reach.family.spread(p.reach.chosen, false); err != nil {
			return fmt.Errorf("cannot give the probes to each thread: %w", bare(explain(err)))
		}
		return p.prepareExecs()
	}
	if p.reach.obstacle != nil {
		if text := p.describeSharing(p.reach.obstacle); text != "" {
			p.warn(&diag.Message{Text: text})
		}
	}
	return nil
}

// describeSharing says which files have breakpoints in every process, if any do.
func (p *Probes) describeSharing(why error) string {
	var files []string
	for _, site := range p.Sites {
		if site.isUser() && site.Attached() && p.processesOf(site)[0] == everyProcess {
			_, name := proc.SplitRoot(site.Target)
			files = append(files, name)
		}
	}
	if files = slices.Compact(slices.Sorted(slices.Values(files))); len(files) == 0 {
		return ""
	}
	return fmt.Sprintf("every process that runs %s gets breakpoints, and is slowed though not traced: %v", strings.Join(files, " or "), why)
}
