package attach

import (
	"fmt"
	"slices"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
)

func (p *Probes) loadFor(site *Site, m *mechanism) (l *load, err error) {
	l = &load{mechanism: m, wanted: []*Site{site}}
	atEntry, programs := p.withHelpers(site, m)
	if l.saver, err = p.partsFor(site, m, atEntry, true); err == nil {
		l.parts, err = p.partsFor(site, m, programs, false)
	}
	return l, err
}

// withHelpers returns the programs that a return probe needs on its function's entry, and those for the site itself.
func (p *Plan) withHelpers(site *Site, m *mechanism) (atEntry, programs []*object.Program) {
	helper := func(name string) []*object.Program { return []*object.Program{{Name: name}} }
	if site.Kind != probe.Uretprobe || p.manifest.Revision == 0 {
		if m.layout == registers && site.needsEntryArgs() {
			return helper(saveEntry), slices.Concat(site.Programs, helper(dropEntry))
		}
		return nil, site.Programs
	}
	programs = site.Programs
	if p.keepsCalls(site) {
		atEntry, programs = helper(saveCall), slices.Concat(programs, helper(dropCall))
	}
	if p.skipsStrangeReturns(site) {
		programs = slices.Concat(helper(isOwnReturn), programs)
	}
	if site.Exits == nil {
		atEntry = append(atEntry, helper(checkDepth)...)
	}
	return atEntry, programs
}

// skipsStrangeReturns reports whether a uretprobe must not run at a return whose entry it has not seen.
func (p *Plan) skipsStrangeReturns(site *Site) bool {
	readsSymbol := func(program *object.Program) bool {
		return slices.ContainsFunc(program.Holes, func(hole object.Hole) bool { return hole.Kind == object.HoleUserSymbol })
	}
	return site.Exits != nil && site.Exits.Shared || slices.ContainsFunc(site.Programs, readsSymbol)
}

func (p *Plan) keepsCalls(site *Site) bool {
	return site.Kind == probe.Uretprobe && (site.needsEntryArgs() || p.skipsStrangeReturns(site))
}

func (p *Probes) partsFor(site *Site, m *mechanism, programs []*object.Program, atEntry bool) (parts []part, err error) {
	for _, program := range programs {
		numbers, exists := p.holes[program.Name]
		if !exists {
			return nil, fmt.Errorf("the object is damaged: it lacks the program %s", program.Name)
		}
		fillings := make(map[int]filling, len(numbers))
		for _, number := range numbers {
			if fillings[number], err = (filler{p, site, m.layout, program, atEntry}).fill(number); err != nil {
				return nil, err
			}
		}
		parts = append(parts, part{program.Name, fillings})
	}
	return parts, nil
}

func (p *Probes) usesHole(site *Site, number int) bool {
	return slices.ContainsFunc(site.Programs, func(program *object.Program) bool { return slices.Contains(p.holes[program.Name], number) })
}
