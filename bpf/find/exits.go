package find

import (
	"debug/elf"
	"slices"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/binary/elffile"
)

// The kernel's uretprobe replaces the return address. That ends a program that then unwinds, moves or switches its
// stack, even from a signal handler, and misleads one that reads the address. So a return probe goes on instructions: on
// the function's returns, on those of the functions that it jumps to, and after its calls. The runtime pairs each
// with the entry, by the stack pointer and the return address, so a wrong guess here costs a counted return and no more.

// An exitSearch follows a function's jumps, through imports too.
type exitSearch struct {
	probe.Exits
	own *program
	// abroad is set if other files are searched.
	abroad  bool
	visited map[probe.Place]bool
}

func (g *program) findExits(site *probe.Site, function elffile.Symbol, tally *coverage) {
	maxCalls := 64
	if tally.isWildcard {
		maxCalls = 8
	}
	s := g.searchExits(function, false)
	// Go's code has a goroutine in a register, but not all that it jumps to, and a call is known by that.
	if s.MovesStack = g.file.IsGoFunction(function); s.MovesStack {
		s.Incomplete = s.Incomplete || s.Shared
	} else if s.Open {
		resumptions, all := g.code().ReturnSites(function, maxCalls)
		// A probe on the returns of another library's function slows all its calls, so it is the last resort.
		if suffice := all && len(resumptions) > 0 && len(g.exports()[function.Name]) == 0; !suffice && !tally.isWildcard {
			s = g.searchExits(function, true)
		}
		s.Resumptions = g.places(resumptions)
	}
	if !s.Shared {
		s.Departures = nil
	}
	site.Exits = &s.Exits
	if s.Open {
		tally.leaking = append(tally.leaking, site.Func)
	} else if len(s.Returns) == 0 && !s.Incomplete {
		tally.endless = append(tally.endless, site.Func)
	}
}

func (g *program) searchExits(function elffile.Symbol, abroad bool) *exitSearch {
	s := &exitSearch{own: g, abroad: abroad, visited: map[probe.Place]bool{}}
	s.visit(g, function)
	return s
}

func (s *exitSearch) visit(g *program, function elffile.Symbol) {
	const maxFunctions = 64
	start := probe.Place{Target: g.path, Offset: function.Start}
	isRoot := len(s.visited) == 0
	if s.visited[start] || len(s.visited) >= maxFunctions {
		return
	}
	s.visited[start] = true
	r := g.code().Returns(function)
	s.Returns, s.Departures = appendNew(s.Returns, g.places(r.Instructions)), appendNew(s.Departures, g.places(r.Departures))
	s.Tails += len(r.Others) + len(r.Imports)
	s.Shared = s.Shared || r.Foreign || !isRoot || slices.ContainsFunc(r.Others, func(other elffile.Symbol) bool { return !isFragment(other.Name) })
	// The loader may bind an import to another function than the one that is found here.
	s.Incomplete = s.Incomplete || r.Leaves || r.Doubtful || len(r.Imports) > 0
	s.Open = s.Open || r.Leaves
	for _, imported := range r.Imports {
		s.visitImport(g, imported)
	}
}

func (s *exitSearch) visitImport(from *program, imported elffile.Import) {
	if imported.Resolver != 0 {
		s.visitVersions(from, imported.Resolver)
		return
	}
	files := []*program{from}
	if s.Open = s.Open || from != s.own || len(from.exports()[imported.Name]) == 0; s.abroad {
		files = append(files, s.own.libraries()...)
	}
	for _, g := range files {
		for _, function := range g.exports()[imported.Name] {
			if function.Type == elf.STT_GNU_IFUNC {
				s.visitVersions(g, function.Start)
			} else {
				s.visit(g, function)
			}
		}
	}
}

func (s *exitSearch) visitVersions(g *program, resolver uint64) {
	versions := g.code().Versions(resolver)
	s.Open = s.Open || len(versions) == 0
	for _, version := range versions {
		s.visit(g, version)
	}
}

func appendNew(places, more []probe.Place) []probe.Place {
	for _, place := range more {
		if !slices.Contains(places, place) {
			places = append(places, place)
		}
	}
	return places
}

func (g *program) places(addresses []uint64) (places []probe.Place) {
	for _, address := range addresses {
		if offset, isCode := g.offset(address, elf.PF_X); isCode {
			places = append(places, probe.Place{Target: g.path, Offset: offset})
		}
	}
	return places
}

// findExports returns the functions that other files can call, by name. One name can have several versions.
func (g *program) findExports() map[string][]elffile.Symbol {
	exports := map[string][]elffile.Symbol{}
	for symbol := range g.file.DynamicFunctions() {
		exports[symbol.Name] = append(exports[symbol.Name], symbol)
	}
	return exports
}

// librariesOf lists the files that the chosen processes have loaded, or else those that a program needs.
func (ps *Programs) librariesOf(g *program) (libraries []*program) {
	var paths []string
	pids, _ := ps.within() // userSites tells of it
	for _, pid := range pids {
		for _, file := range mappedFiles(pid) {
			paths = append(paths, file.path)
		}
	}
	if len(paths) == 0 {
		paths = ps.WithLibraries([]string{g.path})
	}
	for _, path := range paths {
		if library, err := ps.open(path); err == nil && !sameFile(library, g) && !slices.ContainsFunc(libraries, func(l *program) bool { return sameFile(l, library) }) {
			libraries = append(libraries, library)
		}
	}
	return libraries
}

func sameFile(a, b *program) bool {
	return len(distinct([]programFile{{path: a.holder}, {path: b.holder}})) == 1
}
