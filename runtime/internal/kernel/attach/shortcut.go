package attach

import (
	"slices"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/binary/flow"
	"github.com/ktrace/ktrace/internal/binary/location"
)

// takeShortcuts moves the breakpoints of functions' entries on to instructions that the kernel emulates.
// The programs' relocations make up for that, so a script sees what it would have at the entry.
func (p *Probes) takeShortcuts() {
	var taken []uint64 // in any file, since one file can have several paths
	entries := map[probe.Place][]*Site{}
	for _, site := range p.Sites {
		if !site.isUser() {
			continue
		}
		for at := range site.programsAt(byUprobe) {
			for _, place := range site.placesAt(at) {
				taken = append(taken, place.Offset)
			}
			if at == atEntry {
				place := probe.Place{Target: site.Target, Offset: site.Offset}
				entries[place] = append(entries[place], site)
			}
		}
	}
	slices.Sort(taken)
	for place, sites := range entries {
		if slices.ContainsFunc(sites, (*Site).staysPut) {
			continue
		}
		shortcut, found := p.options.Finder.Programs().Shortcut(sites[0].Site)
		// Probes keep their order, and those at one place their one breakpoint.
		next, _ := slices.BinarySearch(taken, place.Offset+1)
		if !found || next < len(taken) && taken[next] <= place.Offset+shortcut.Passed ||
			slices.ContainsFunc(sites, func(site *Site) bool { return !p.suits(site, shortcut) }) {
			continue
		}
		for _, site := range sites {
			site.shortcut = shortcut
			p.logf("%s has its breakpoint %d bytes on, where it costs less", site.Name, shortcut.Passed)
		}
	}
}

func (s *Site) staysPut() bool {
	return s.Kind == probe.USDT || s.Inside || s.Bare || s.Unsafe != "" || s.Kind == probe.Uretprobe && s.Exits == nil ||
		slices.ContainsFunc(s.Programs, func(program *object.Program) bool { return program.Registers })
}

// suits reports whether a site's programs can be shown all that they read as it was before a shortcut.
func (p *Probes) suits(site *Site, shortcut flow.Shortcut) bool {
	// Each length of shortcut takes a load of its own, if the program has to make up for it.
	const fewSites, landingPad = 32, 4
	arch := probe.Host()
	l, err := p.loadFor(site, byUprobe)
	if err != nil || shortcut.Calls && p.branchSample != 0 { // attaching reports an error, and the LBR would miss the call
		return false
	}
	for _, part := range slices.Concat(l.parts[atEntry], l.parts[beforeUprobe]) {
		for number, patch := range part.patches {
			makesUp := number == relocationShortcut || patch.register == arch.InstructionPointer || patch.register == arch.StackPointer
			if slices.Contains(shortcut.Overwritten, patch.register) || makesUp && len(p.Sites) > fewSites && (shortcut.Passed != landingPad || shortcut.Grown != 0) {
				return false
			}
		}
	}
	arguments, values := site.ops()
	if site.Kind == probe.Uretprobe {
		values = nil // they are read at the return
	}
	return !slices.ContainsFunc(slices.Concat(arguments, values), func(op location.Operation) bool {
		return op.Op == location.Register &&
			(slices.Contains(shortcut.Overwritten, op.Register) || op.Register == arch.InstructionPointer || op.Register == arch.StackPointer && shortcut.Grown != 0)
	})
}

// shortcutAt is the zero value at the stages that have none.
func (s *Site) shortcutAt(at stage) flow.Shortcut {
	if at == atEntry || at == beforeUprobe {
		return s.shortcut
	}
	return flow.Shortcut{}
}
