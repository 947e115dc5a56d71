package find

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/binary/elffile"
)

func (g *program) line(p probe.Pattern, shown string) (found match, err error) {
	addresses, err := g.file.Statements(p.Source.File, p.Source.Line, p.Source.Column)
	if err != nil {
		return found, err
	}
	var tally coverage
	return lineMatch(g.lineSites(p.Text, p.Source.Line, addresses, &tally), &tally, shown, p.Source.File)
}

func lineMatch(sites []*probe.Site, tally *coverage, shown, file string) (match, error) {
	switch {
	case len(sites) > 0:
		return match{sites: sites, notes: tally.notes()}, nil
	case len(tally.refused) > 0:
		return match{}, errors.New(tally.refused[0])
	}
	return match{}, &MissingError{Reason: fmt.Sprintf("no statement of %s starts at that place in %s", shown, file)}
}

// lineSites probes a line where it starts in each function, and in each place where its function is inlined.
func (g *program) lineSites(name string, line int, addresses []uint64, tally *coverage) (sites []*probe.Site) {
	probed := map[string]bool{}
	for _, address := range addresses {
		at := point{address: address, line: line}
		if function, known := g.functionAt(address); known {
			at.function = function
		}
		places, _ := g.file.Places(address)
		own := slices.IndexFunc(places, func(place elffile.Place) bool { return place.Line == line })
		where := fmt.Sprint(at.function.Start)
		if own >= 0 && own+1 < len(places) {
			where += fmt.Sprint(places[own+1:])
		}
		// A row that shares its instruction with the next has no places of its own.
		if probed[where] || own < 0 && slices.ContainsFunc(sites, func(s *probe.Site) bool { return s.Symbol == at.function.Name }) {
			continue
		}
		if probed[where] = true; address == at.function.Start && g.file.IsGo() {
			at.address, at.isEntry = g.file.AfterStackCheck(address), true
		}
		// The line table keeps the rows of code that the linker has dropped.
		if _, isCode := g.offset(at.address, elf.PF_X); !isCode {
			continue
		}
		if site, err := g.site(probe.Uprobe, name, at, tally); err == nil {
			sites = append(sites, site)
		} else {
			tally.refused = append(tally.refused, err.Error())
		}
	}
	return sites
}

// everyLine finds the lines of a function.
func (g *program) everyLine(p probe.Pattern, shown string) (found match, err error) {
	lines, err := g.linesOf(p)
	if err != nil {
		return found, err
	}
	var tally coverage
	for _, statements := range lines {
		var addresses []uint64
		for _, s := range statements {
			addresses = append(addresses, s.Address)
		}
		first := statements[0]
		name := fmt.Sprintf("%s:%s@%s:%d", p.Kind, probe.Quote(shown), probe.Quote(first.Short), first.Line)
		for _, site := range g.lineSites(name, first.Line, addresses, &tally) {
			site.Source, site.SourcePath = probe.SourceLine{File: first.Short, Line: first.Line}, first.Path
			found.sites = append(found.sites, site)
		}
	}
	if found.notes = tally.notes(); len(found.sites) == 0 {
		return found, &MissingError{Reason: fmt.Sprintf("%s has no function %q with a line that can be probed", shown, p.Name)}
	}
	return found, nil
}

// linesOf returns the statements on the lines of a function, by line.
func (g *program) linesOf(p probe.Pattern) (lines [][]elffile.Statement, err error) {
	extents, err := g.extentsOf(p)
	if err != nil {
		return nil, err
	}
	statements, err := g.file.StatementsWhere(func(s elffile.Statement) bool {
		return slices.ContainsFunc(extents, func(e extent) bool { return e.first <= s.Line && s.Line <= e.last && e.file == s.Name })
	})
	byLine := func(a, b elffile.Statement) int { return cmp.Or(strings.Compare(a.Path, b.Path), a.Line-b.Line) }
	slices.SortStableFunc(statements, byLine)
	for i, s := range statements {
		if i == 0 || byLine(statements[i-1], s) != 0 {
			lines = append(lines, nil)
		}
		lines[len(lines)-1] = append(lines[len(lines)-1], s)
	}
	return lines, err
}

// An extent is the lines of a function, from the first that has code to the last.
type extent struct {
	file        string
	first, last int
}

// extentsOf goes through each copy of a function, and each place where it is inlined.
func (g *program) extentsOf(p probe.Pattern) (extents []extent, err error) {
	symbols, err := g.symbols()
	if err != nil {
		return nil, err
	}
	named, _ := candidates(p, symbols)
	for _, function := range named {
		code := [][2]uint64{{function.Start, function.Start + function.Size}}
		for _, other := range symbols {
			if isFragment(other.Name) && strings.HasPrefix(other.Name, function.Name+".cold") && other.Source >= function.Source {
				code = append(code, [2]uint64{other.Start, other.Start + other.Size})
			}
		}
		extents = append(extents, g.extentIn(code, ""))
	}
	index, err := g.inlined()
	for _, function := range inlinedFunctions(p, named, index) {
		for _, unit := range index[function.Name].Units {
			instances, _ := g.instances(unit, function.Name) // the index has read them
			for _, instance := range instances {
				if e := g.extentIn(instance.Ranges, instance.Function); !slices.Contains(extents, e) {
					extents = append(extents, e)
				}
			}
		}
	}
	return extents, err
}

// extentIn takes the code of a function, and its name if it is inlined there.
func (g *program) extentIn(code [][2]uint64, inlined string) (e extent) {
	for _, r := range code {
		for _, address := range append(g.file.LineStarts(elffile.Symbol{Start: r[0], Size: r[1] - r[0]}), r[0]) {
			places, _ := g.file.Places(address)
			switch i := slices.IndexFunc(places, func(place elffile.Place) bool { return place.Function == inlined }); {
			case i < 0 || places[i].Line == 0:
			case e.file == "":
				e = extent{places[i].File, places[i].Line, places[i].Line}
			case e.file == places[i].File:
				e.first, e.last = min(e.first, places[i].Line), max(e.last, places[i].Line)
			}
		}
	}
	return e
}
