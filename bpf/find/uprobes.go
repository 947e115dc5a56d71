package find

import (
	"cmp"
	"debug/dwarf"
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/elffile"
)

func (g *program) functions(p probe.Pattern, shown string) (found match, err error) {
	symbols, err := g.symbols()
	if err != nil {
		return found, err
	}
	named, literal := candidates(p, symbols)
	if literal && slices.ContainsFunc(named, isIndirect) {
		return found, indirectError(named[0].Name)
	}
	if p.Offset > 0 && !literal {
		return found, errors.New("an offset needs one function, not a wildcard")
	}
	var tally coverage
	var reached []uint64
	for _, function := range named {
		switch {
		case function.isCopy && (p.Offset > 0 || slices.Contains(reached, function.Start)):
			continue
		case function.isCopy && isPart(function.Name):
			tally.parts = append(tally.parts, function.Name)
			continue
		}
		var site *probe.Site
		if site, err = g.functionSite(p, shown, function, literal, &tally); err != nil {
			found.leftOut = append(found.leftOut, function.shown)
		} else {
			found.sites, reached = append(found.sites, site), append(reached, function.Start)
		}
	}
	if p.Offset == 0 {
		found.sites = append(found.sites, g.inlinedSites(p, shown, named, literal, &tally)...)
	}
	found.notes = tally.notes()
	switch {
	case len(found.sites) > 0:
		return found, nil
	case err != nil:
		return found, err
	case len(found.notes) > 0 && literal && tally.unreadable == nil:
		return found, &MissingError{Reason: fmt.Sprintf("%s has no function %q of its own: %s", shown, p.Name, found.notes[0])}
	}
	return found, g.noFunction(p, shown, symbols)
}

func (g *program) noFunction(p probe.Pattern, shown string, symbols []elffile.Symbol) error {
	if !slices.ContainsFunc(symbols, elffile.Symbol.IsFunction) {
		return &MissingError{fmt.Sprintf("%s has no function %q, or any other by name: it is stripped", shown, p.Name), func() string {
			return "install its debug package, name the folder of its debug file with --debuginfo, or give an address"
		}}
	}
	return missing(p, shown, "function", func(yield func(string) bool) {
		for _, symbol := range symbols {
			name := symbol.Name
			if names := demangled(name); names != nil {
				name = names[len(names)-1]
			}
			if symbol.IsFunction() && !yield(name) {
				return
			}
		}
	})
}

func isIndirect(function candidate) bool { return function.Type == elf.STT_GNU_IFUNC }

func indirectError(name string) error {
	return fmt.Errorf("%[1]s is an indirect function: it only picks a version for this CPU as the program starts, and is never called; "+
		"probe the versions, such as __%[1]s_*, which may need the file's debug symbols", name)
}

func siteName(p probe.Pattern, file, function string) string {
	name := probe.Quote(function)
	if p.Demangled {
		name = "cpp:" + name
	}
	if p.Offset > 0 {
		name += fmt.Sprintf("+%d", p.Offset)
	}
	return fmt.Sprintf("%s:%s:%s", p.Kind, probe.Quote(file), name)
}

func (g *program) functionSite(p probe.Pattern, shown string, function candidate, literal bool, tally *coverage) (*probe.Site, error) {
	if isIndirect(function) {
		return nil, indirectError(function.Name)
	}
	if p.Offset > 0 && function.Size > 0 && p.Offset >= function.Size {
		return nil, fmt.Errorf("%s is only %d bytes long", function.shown, function.Size)
	}
	at := point{function: function.Symbol, address: function.Start + p.Offset}
	if p.Offset == 0 && g.file.IsGo() {
		at.address, at.isEntry = g.file.AfterStackCheck(function.Start), true
	}
	site, err := g.site(p.Kind, siteName(p, shown, function.shown), at, tally)
	if err != nil {
		return nil, err
	}
	if function.isCopy {
		site.Copy, site.Func = isChanged(function.Name), funcName(original(function.Name))
	}
	if site.Inside {
		return site, g.checkBoundary(site, function.Start)
	}
	if literal {
		tally.merged = append(tally.merged, g.mergedWith(function.Symbol)...)
	}
	if literal && p.Kind == probe.Uprobe && g.loopsTo(at.address, function.Symbol, nil) {
		tally.looping = append(tally.looping, function.shown)
	}
	return site, nil
}

// mergedWith names the other functions at a function's address, but for those that are plainly its own aliases.
func (g *program) mergedWith(function elffile.Symbol) (names []string) {
	stem := func(symbol string) string { return strings.Trim(funcName(original(symbol)), "_0123456789") }
	symbols, _ := g.symbols()
	first, _ := slices.BinarySearchFunc(symbols, function.Start, func(s elffile.Symbol, start uint64) int { return cmp.Compare(s.Start, start) })
	for _, other := range symbols[first:] {
		if other.Start != function.Start {
			break
		}
		// A name that starts with an underscore is the library's own, unless it is mangled.
		private := strings.HasPrefix(funcName(other.Name), "_")
		if a, b := stem(function.Name), stem(other.Name); other.IsFunction() && !private && !strings.Contains(a, b) && !strings.Contains(b, a) {
			names = append(names, funcName(other.Name))
		}
	}
	return names
}

// loopsTo reports whether a function jumps back to an address, from within some ranges if any are given.
func (g *program) loopsTo(address uint64, function elffile.Symbol, from [][2]uint64) bool {
	branches, _ := g.file.Branches(function)
	return slices.ContainsFunc(branches, func(b elffile.Branch) bool {
		within := func(r [2]uint64) bool { return r[0] <= b.Address && b.Address < r[1] }
		return b.Kind == elffile.Jump && b.Target == address && b.Address >= address && (from == nil || slices.ContainsFunc(from, within))
	})
}

func (g *program) checkBoundary(site *probe.Site, start uint64) error {
	err := g.file.CheckBoundary(start, site.Address)
	if errors.Is(err, elffile.ErrUnchecked) {
		site.Unsafe, err = err.Error(), nil
	}
	return err
}

// A point is an instruction, and what a probe there is about.
type point struct {
	function elffile.Symbol
	address  uint64
	// isEntry is set where a function starts in effect, past its first instruction.
	isEntry bool
	// instance is the inlined function that starts here, and line the line of source that the probe names.
	instance dwarf.Offset
	line     int
}

func funcName(symbol string) string {
	if names := demangled(symbol); names != nil {
		return names[0]
	}
	return symbol
}

func (g *program) site(kind probe.Kind, name string, at point, tally *coverage) (*probe.Site, error) {
	symbol := at.function.Name
	site := &probe.Site{Name: name, Kind: kind, Target: g.path, Func: cmp.Or(funcName(symbol), fmt.Sprintf("%#x", at.address)), Symbol: symbol, Address: at.address}
	site.Inside = at.address != at.function.Start && !at.isEntry || isFragment(symbol) || at.instance != 0
	site.Narrow = g.cpu.WordSize == 4
	site.Go = g.file.HasGoroutine(at.function) && !site.Narrow
	var isCode bool
	if site.Offset, isCode = g.offset(at.address, elf.PF_X); !isCode {
		return nil, fmt.Errorf("it has no code at %#x", at.address)
	}
	if kind == probe.Uretprobe {
		if site.Inside || at.address == g.file.Entry() {
			return nil, fmt.Errorf("nothing calls %s, so it has no return address, and a uretprobe would corrupt its stack", site.Func)
		}
		if err := g.findExits(site, at.function, tally); err != nil {
			return nil, err
		}
	}
	site.WithFacts(func(name string) string { return g.fact(site, name) })
	return site.WithSignature(func() (*probe.Signature, error) { return g.signature(site, at) }), nil
}

func (g *program) address(p probe.Pattern, shown string) (match, error) {
	function, known := g.functionAt(p.Address)
	if !known {
		function.Start = p.Address
	}
	var tally coverage
	site, err := g.site(p.Kind, fmt.Sprintf("%s:%s:%#x", p.Kind, probe.Quote(shown), p.Address), point{function: function, address: p.Address}, &tally)
	if err != nil {
		return match{}, err
	}
	if !known {
		site.Unsafe = elffile.ErrUnchecked.Error()
	} else if err := g.checkBoundary(site, function.Start); err != nil {
		return match{}, err
	}
	return match{sites: []*probe.Site{site}, notes: tally.notes()}, nil
}

func (g *program) statements(p probe.Pattern, shown string) (found match, err error) {
	addresses, err := g.file.Statements(p.Source.File, p.Source.Line, p.Source.Column)
	if err != nil {
		return found, err
	}
	// A line is probed where it starts in each function, and in each place where its function is inlined.
	probed := map[string]bool{}
	for _, address := range addresses {
		at := point{address: address, line: p.Source.Line}
		at.function, _ = g.functionAt(address)
		places, _ := g.file.Places(address)
		own := slices.IndexFunc(places, func(place elffile.Place) bool { return place.Line == p.Source.Line })
		where := fmt.Sprint(at.function.Start)
		if own >= 0 && own+1 < len(places) {
			where += fmt.Sprint(places[own+1:])
		}
		// A row that shares its instruction with the next has no places of its own.
		if probed[where] || own < 0 && slices.ContainsFunc(found.sites, func(s *probe.Site) bool { return s.Symbol == at.function.Name }) {
			continue
		}
		if probed[where] = true; address == at.function.Start && g.file.IsGo() {
			at.address, at.isEntry = g.file.AfterStackCheck(address), true
		}
		// The line table keeps the rows of code that the linker has dropped.
		if site, err := g.site(p.Kind, p.Text, at, nil); err == nil {
			found.sites = append(found.sites, site)
		}
	}
	if len(found.sites) == 0 {
		return found, &MissingError{Reason: fmt.Sprintf("no statement of %s starts at that place in %s", shown, p.Source.File)}
	}
	return found, nil
}
