package attach

import (
	"fmt"
	"slices"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
)

// A stage is a point in a call at which a site runs a program. Only a return probe has several, and a probe whose strings are paged in.
type stage int

// The stages, in the order of attaching. Of two uprobes on one instruction the later runs first, and a function's first can be its return.
const (
	// Of two programs on one tracepoint, the earlier runs first.
	beforeTracepoint stage = iota
	atReturn
	atDeparture
	atResumption
	atEntry
	beforeUprobe
	stageCount
)

func (p *Probes) loadFor(site *Site, m *mechanism) (l *load, err error) {
	l = &load{mechanism: m, wanted: []*Site{site}}
	for stage, programs := range site.programsAt(m) {
		if l.parts[stage], err = p.partsFor(site, m, programs, stage); err != nil {
			return nil, err
		}
	}
	return l, p.addPaging(l, site)
}

// mainStage is where a site's own blocks run.
func (s *Site) mainStage() stage {
	if s.Kind.Traits().Returns {
		return atReturn
	}
	return atEntry
}

// programsAt returns the site's programs with the helpers that a return probe needs, for each stage that has any.
func (s *Site) programsAt(m *mechanism) map[stage][]*object.Program {
	helper := func(name string) []*object.Program { return []*object.Program{{Name: name}} }
	at := map[stage][]*object.Program{s.mainStage(): s.Programs}
	if s.Kind != probe.Uretprobe {
		if m.layout == registers && s.needsEntryArgs() {
			at[atEntry], at[atReturn] = helper(saveEntry), slices.Concat(s.Programs, helper(dropEntry))
		}
		if s.keepsConsumed() {
			at[atEntry], at[atReturn] = slices.Concat(at[atEntry], helper(saveConsumed)), slices.Concat(at[atReturn], helper(dropConsumed))
		}
		return at
	}
	if s.keepsCalls() {
		at[atEntry], at[atReturn] = helper(saveCall), slices.Concat(s.Programs, helper(dropCall))
	}
	if s.pairsReturns() {
		at[atReturn] = slices.Concat(helper(isOwnReturn), at[atReturn])
	}
	if s.Exits == nil {
		at[atEntry] = append(at[atEntry], helper(checkDepth)...)
		return at
	}
	if len(s.Exits.Resumptions) > 0 {
		at[atResumption] = at[atReturn]
	}
	if len(s.Exits.Departures) > 0 {
		at[atDeparture] = helper(depart)
	}
	return at
}

// pairsReturns reports whether a uretprobe runs only at a return whose entry it has seen.
func (s *Site) pairsReturns() bool {
	readsSymbol := func(program *object.Program) bool {
		return slices.ContainsFunc(program.Relocations, func(relocation object.Relocation) bool { return relocation.Kind == object.RelocationUserSymbol })
	}
	return s.Kind == probe.Uretprobe && (s.Exits != nil && (s.Exits.Shared || s.Exits.Incomplete) || slices.ContainsFunc(s.Programs, readsSymbol))
}

func (s *Site) keepsCalls() bool {
	return s.Kind == probe.Uretprobe && (s.needsEntryArgs() || s.pairsReturns())
}

func (p *Probes) partsFor(site *Site, m *mechanism, programs []*object.Program, at stage) (parts []part, err error) {
	for _, program := range programs {
		numbers, exists := p.relocations[program.Name]
		if !exists {
			return nil, fmt.Errorf("the object is damaged: it lacks the program %s", program.Name)
		}
		patches := make(map[int]patch, len(numbers))
		for _, number := range numbers {
			if patches[number], err = (patcher{p, site, m.layout, program, at}).fill(number); err != nil {
				return nil, err
			}
		}
		parts = append(parts, part{program.Name, patches})
	}
	return parts, nil
}

func (p *Probes) usesRelocation(site *Site, number int) bool {
	return slices.ContainsFunc(site.Programs, func(program *object.Program) bool { return slices.Contains(p.relocations[program.Name], number) })
}
