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
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/flow"
)

func (g *program) functions(p probe.Pattern, shown string) (found match, err error) {
	symbols, err := g.symbols()
	if err != nil {
		return found, err
	}
	named, literal := candidates(p, symbols)
	if p.Offset > 0 && !literal {
		return found, errors.New("an offset needs one function, not a wildcard")
	}
	tally := coverage{isWildcard: !literal}
	hasVersions := literal && slices.ContainsFunc(named, isIndirect)
	if hasVersions && p.Offset > 0 {
		return found, indirectError(p.Name)
	} else if hasVersions {
		if named, found.notes, err = g.withVersions(named, &tally); err != nil {
			return found, err
		}
	}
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
			if literal {
				tally.refused = append(tally.refused, fmt.Sprintf("%s at %#x: %v", function.Name, function.Start, err))
			}
		} else {
			found.sites, reached = append(found.sites, site), append(reached, function.Start)
			if hasVersions {
				site.Func = funcName(function.shown)
			}
		}
	}
	if p.Offset == 0 && !hasVersions {
		found.sites = append(found.sites, g.inlinedSites(p, shown, named, literal, &tally)...)
	}
	found.notes = append(found.notes, tally.notes()...)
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
	at := point{function: function.Symbol, address: function.Start + p.Offset, isNamed: p.Offset > 0}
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
		return site, nil
	}
	if literal {
		tally.merged = append(tally.merged, g.mergedWith(function.Symbol)...)
	}
	if p.Kind == probe.Uprobe && g.loopsTo(at.address, function.Symbol, nil) {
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
	for _, jump := range g.code().JumpsBack(function, address) {
		if from == nil || slices.ContainsFunc(from, func(r [2]uint64) bool { return r[0] <= jump && jump < r[1] }) {
			return true
		}
	}
	return false
}

// place moves a point to where its breakpoint goes. For an address that is not proven it says why that needs --unsafe.
func (g *program) place(at *point) (unsafe string, err error) {
	var address uint64
	switch {
	case at.function.Type == elf.STT_NOTYPE:
		err = fmt.Errorf("%w: it is in no function that the file describes", flow.ErrUnproven)
	case at.isEntry:
		address, err = g.code().Entry(at.function, at.address)
	default:
		address, err = g.code().Place(at.function, at.address)
	}
	if hazard, is := errors.AsType[*flow.HazardError](err); is {
		name := cmp.Or(funcName(at.function.Name), fmt.Sprintf("%#x", at.function.Start))
		if err = fmt.Errorf("%s+%d can have no probe: %w", name, at.address-at.function.Start, err); hazard.Next != 0 {
			err = fmt.Errorf("%w; the next that can is at +%d", err, hazard.Next-at.function.Start)
		}
	}
	switch {
	case err == nil:
		at.address = address
	case errors.Is(err, flow.ErrUnproven) && at.isNamed:
		return err.Error() + "; a probe inside an instruction or on data corrupts the program", nil
	}
	return "", err
}

// A point is an instruction, and what a probe there is about.
type point struct {
	function elffile.Symbol
	address  uint64
	// isEntry is set where a function starts, or does so in effect past its first instruction.
	isEntry bool
	// isNamed is set if the script gives the very address, and so can vouch for it.
	isNamed bool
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
	site := &probe.Site{Name: name, Kind: kind, Target: g.path, Func: cmp.Or(funcName(symbol), fmt.Sprintf("%#x", at.address)), Symbol: symbol}
	at.isEntry = at.isEntry || at.address == at.function.Start
	site.Inside = !at.isEntry || isFragment(symbol) || at.instance != 0
	// In a stripped file only its frame gives away a part that the compiler has set aside.
	site.Inside = site.Inside || symbol == "" && g.file.Unwinding(at.function).FrameAt(at.address) == elffile.FrameMade
	site.Narrow = g.cpu.WordSize == 4
	site.Go = g.file.HasGoroutine(at.function) && !site.Narrow
	if _, isCode := g.offset(at.address, elf.PF_X); !isCode {
		return nil, fmt.Errorf("it has no code at %#x", at.address)
	}
	if kind == probe.Uretprobe && (site.Inside || at.address == g.file.Entry()) {
		return nil, fmt.Errorf("nothing calls %s, so it has no return address and no return", site.Func)
	}
	// Values are looked up for the address that was meant. The registers are the same at the breakpoint.
	placed := at
	var err error
	if site.Unsafe, err = g.place(&placed); err != nil {
		return nil, err
	}
	site.Address = placed.address
	site.Offset, _ = g.offset(placed.address, elf.PF_X)
	if kind == probe.Uretprobe {
		g.findExits(site, at.function, tally)
	}
	site.WithFacts(func(name string) string { return g.fact(site, name) })
	return site.WithSignature(func() (*probe.Signature, error) { return g.signature(site, at) }), nil
}

func (g *program) address(p probe.Pattern, shown string) (match, error) {
	at := point{address: p.Address, isNamed: true}
	var known bool
	if at.function, known = g.functionAt(p.Address); !known {
		at.function = elffile.Symbol{Start: p.Address}
	}
	var tally coverage
	site, err := g.site(p.Kind, fmt.Sprintf("%s:%s:%#x", p.Kind, probe.Quote(shown), p.Address), at, &tally)
	if err != nil {
		return match{}, err
	}
	return match{sites: []*probe.Site{site}, notes: tally.notes()}, nil
}

// Shortcut looks for a cheaper place for the breakpoint of a site at a function's entry.
func (ps *Programs) Shortcut(site *probe.Site) (flow.Shortcut, bool) {
	program, err := ps.open(site.Target)
	if err != nil {
		return flow.Shortcut{}, false
	}
	function, known := program.functionAt(site.Address)
	if !known {
		return flow.Shortcut{}, false
	}
	return program.code().Shortcut(function, site.Address)
}
