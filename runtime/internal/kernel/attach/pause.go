package attach

import (
	"slices"

	"github.com/ktrace/ktrace/internal/system/proc"
)

// Pause takes the breakpoints out of the programs, since one costs microseconds even if its probe does nothing.
// They go at once, though not together. It may then wait for a grace period.
func (p *Probes) Pause() error {
	p.attaching.Lock()
	defer p.attaching.Unlock()
	if p.paused || p.detached {
		return nil
	}
	p.paused = true
	p.hasPaused.Store(true)
	if p.reach.family != nil {
		p.reach.family.withdraw()
		return nil
	}
	var links []*probeLink
	p.mu.Lock()
	for _, l := range p.loadsWith((*Site).isUser) {
		links = append(links, l.takeLinks()...)
	}
	p.mu.Unlock()
	return closeTogether(links)
}

// Resume puts back what Pause took out. What it cannot, it warns of.
func (p *Probes) Resume() {
	p.attaching.Lock()
	defer p.attaching.Unlock()
	if !p.paused || p.detached {
		return
	}
	p.paused = false
	if p.reach.family != nil {
		p.spreadAgain(p.reach.chosen, false)
		return
	}
	p.replaceLinks(p.loadsWith((*Site).isUser), func(*Site) bool { return false })
}

func (p *Probes) haveAllEnded() bool {
	return len(p.reach.chosen) > 0 && !slices.ContainsFunc(p.reach.chosen, hasThreads)
}

func hasThreads(pid int) bool { return proc.Running(proc.LiveThread(pid)) }

// livingOrAll returns the chosen processes that have not ended, unless all have.
func (p *Probes) livingOrAll() []int {
	living := slices.DeleteFunc(slices.Clone(p.reach.chosen), func(pid int) bool { return !hasThreads(pid) })
	if len(living) == 0 {
		return p.reach.chosen
	}
	return living
}
