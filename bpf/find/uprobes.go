package find

import (
	"debug/elf"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"
	"github.com/ianlancetaylor/demangle"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/utypes"
	"github.com/ktrace/ktrace/internal/elffile"
)

// A candidate is a function whose name fits a pattern.
type candidate struct {
	elffile.Symbol
	// shown is its name as the pattern spelled it: mangled or not.
	shown string
}

// demangled returns a C++ or Rust name with its parameters and without, or nothing for any other name.
func demangled(name string) []string {
	const longest = 12 // as a power of two
	if !strings.HasPrefix(name, "_Z") && !strings.HasPrefix(name, "_R") {
		return nil
	}
	full, err := demangle.ToString(name, demangle.MaxLength(longest))
	if err != nil {
		return nil
	}
	return []string{full, demangle.Filter(name, demangle.NoParams, demangle.MaxLength(longest))}
}

// candidates matches symbols as they are spelled in the file and, failing that, as their language spells them.
func candidates(p probe.Pattern, symbols []elffile.Symbol) (found []candidate) {
	for _, symbol := range symbols {
		if symbol.IsFunction() && probe.Match(p.Name, symbol.Name) && (!p.Demangled || demangled(symbol.Name) == nil) {
			found = append(found, candidate{symbol, symbol.Name})
		}
	}
	if len(found) > 0 && !p.Demangled {
		return found
	}
	for _, symbol := range symbols {
		// A function's cold part demangles to the function's own name.
		if !symbol.IsFunction() || isFragment(symbol.Name) {
			continue
		}
		names := demangled(symbol.Name)
		// A constructor has two symbols, often at one address.
		repeated := len(found) > 0 && found[len(found)-1].Start == symbol.Start
		if !repeated && slices.ContainsFunc(names, func(name string) bool { return probe.Match(p.Name, name) }) {
			found = append(found, candidate{symbol, names[0]})
		}
	}
	return found
}

func isFragment(name string) bool {
	return strings.HasSuffix(name, ".cold") || strings.Contains(name, ".cold.")
}

func (g *program) functions(p probe.Pattern, shown string) (found match, err error) {
	symbols, err := g.symbols()
	if err != nil {
		return found, err
	}
	for _, function := range candidates(p, symbols) {
		var site *probe.Site
		if site, err = g.functionSite(p, shown, function); err != nil {
			found.leftOut = append(found.leftOut, function.shown)
		} else {
			found.sites = append(found.sites, site)
		}
	}
	switch {
	case len(found.sites) > 0:
		return found, nil
	case err != nil:
		return found, err
	case !slices.ContainsFunc(symbols, elffile.Symbol.IsFunction):
		return found, &MissingError{fmt.Sprintf("%s has no function %q, or any other by name: it is stripped", shown, p.Name), func() string {
			return "install its debug package, name the folder of its debug file with --debuginfo, or give an address"
		}}
	}
	return found, missing(p, shown, "function", func(yield func(string) bool) {
		for _, symbol := range symbols {
			name := symbol.Name
			if names := demangled(name); names != nil {
				name = names[1]
			}
			if symbol.IsFunction() && !yield(name) {
				return
			}
		}
	})
}

func (g *program) functionSite(p probe.Pattern, shown string, function candidate) (*probe.Site, error) {
	if function.Type == elf.STT_GNU_IFUNC {
		return nil, fmt.Errorf("%[1]s only picks a version for this CPU as the program starts, and is never called; "+
			"probe the versions, such as __%[1]s_*, which may need the file's debug symbols", function.Name)
	}
	if p.Offset > 0 && function.Size > 0 && p.Offset >= function.Size {
		return nil, fmt.Errorf("%s is only %d bytes long", function.shown, function.Size)
	}
	name := probe.Quote(function.shown)
	if p.Demangled {
		name = "cpp:" + name
	}
	if p.Offset > 0 {
		name += fmt.Sprintf("+%d", p.Offset)
	}
	site, err := g.site(p.Kind, fmt.Sprintf("%s:%s:%s", p.Kind, probe.Quote(shown), name), function.Symbol, function.Start+p.Offset)
	if err == nil && site.Inside {
		err = g.checkBoundary(site, function.Start)
	}
	return site, err
}

func (g *program) checkBoundary(site *probe.Site, start uint64) error {
	err := g.file.CheckBoundary(start, site.Address)
	if errors.Is(err, elffile.ErrUnchecked) {
		site.Unsafe, err = err.Error(), nil
	}
	return err
}

func (g *program) site(kind probe.Kind, name string, function elffile.Symbol, address uint64) (*probe.Site, error) {
	site := &probe.Site{Name: name, Kind: kind, Target: g.path, Func: function.Name, Symbol: function.Name, Address: address}
	site.Inside = address != function.Start || isFragment(function.Name)
	if function.Name == "" {
		site.Func = fmt.Sprintf("%#x", address)
	} else if names := demangled(function.Name); names != nil {
		site.Func = names[0]
	}
	var isCode bool
	if site.Offset, isCode = g.offset(address, elf.PF_X); !isCode {
		return nil, fmt.Errorf("it has no code at %#x", address)
	}
	if kind == probe.Uretprobe && (site.Inside || address == g.file.Entry()) {
		return nil, fmt.Errorf("nothing calls %s, so it has no return address, and a uretprobe would corrupt its stack", site.Func)
	}
	return site.WithSignature(func() (*probe.Signature, error) { return g.signature(site) }), nil
}

func (g *program) address(p probe.Pattern, shown string) (match, error) {
	function, known := g.functionAt(p.Address)
	if !known {
		function.Start = p.Address
	}
	site, err := g.site(p.Kind, fmt.Sprintf("%s:%s:%#x", p.Kind, probe.Quote(shown), p.Address), function, p.Address)
	if err != nil {
		return match{}, err
	}
	if !known {
		site.Unsafe = elffile.ErrUnchecked.Error()
	} else if err := g.checkBoundary(site, function.Start); err != nil {
		return match{}, err
	}
	return only(site), nil
}

func (g *program) statements(p probe.Pattern, shown string) (found match, err error) {
	addresses, err := g.file.Statements(p.Source.File, p.Source.Line, p.Source.Column)
	if err != nil {
		return found, err
	}
	var previous elffile.Symbol
	for i, address := range addresses {
		function, _ := g.functionAt(address)
		if i > 0 && function == previous {
			continue // a line is probed where it starts in each function
		}
		previous = function
		// The line table keeps the rows of code that the linker has dropped.
		if site, err := g.site(p.Kind, p.Text, function, address); err == nil {
			found.sites = append(found.sites, site)
		}
	}
	if len(found.sites) == 0 {
		return found, &MissingError{Reason: fmt.Sprintf("no statement of %s starts at that place in %s", shown, p.Source.File)}
	}
	return found, nil
}

// changedCopy matches the names of functions whose parameters the compiler may have changed.
var changedCopy = regexp.MustCompile(`\.(isra|constprop|part|specialized|argprom|argelim)\b|\.abi0$`)

func (g *program) signature(site *probe.Site) (*probe.Signature, error) {
	const instead = "use arg0, arg1, … with casts"
	if site.Inside {
		return nil, fmt.Errorf("%s; use reg()", pastEntry)
	}
	if changedCopy.MatchString(site.Symbol) {
		return nil, fmt.Errorf("%s is a copy whose parameters the compiler may have changed; %s", site.Func, instead)
	}
	var proto *btf.FuncProto
	var language utypes.Language
	var undescribed error
	err := g.withTypes(func(types *utypes.Program) { proto, language, undescribed = types.Function(site.Address) })
	if errors.Is(err, elffile.ErrNoDWARF) {
		return nil, fmt.Errorf("%s has no debug information; build it with -g, install its debug package, or %s", g.path, instead)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", g.path, err)
	}
	if undescribed != nil {
		return nil, fmt.Errorf("%s in %s: %w; %s", site.Func, g.path, undescribed, instead)
	}
	layOut := probe.Host().Call
	switch language {
	case utypes.Go:
		layOut = probe.Host().GoCall
	case utypes.Rust:
		layOut = probe.Host().RustCall
	}
	signature := layOut(proto)
	signature.User = true
	return signature, nil
}
