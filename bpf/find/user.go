package find

import (
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/utypes"
	"github.com/ktrace/ktrace/internal/elffile"
	"github.com/ktrace/ktrace/internal/proc"
)

// mergedIntoLibc lists the libraries that glibc 2.34 left empty. Scripts still name them.
var mergedIntoLibc = []string{"libpthread", "librt", "libdl", "libutil", "libanl"}

func (f *Finder) userSites(p probe.Pattern) (all match, err error) {
	if f.options.PID != 0 && !proc.Exists(f.options.PID) {
		return all, fmt.Errorf("there is no process %d", f.options.PID)
	}
	locations := f.locate(p.Target)
	if len(locations) == 0 {
		return all, &MissingError{fmt.Sprintf("there is no program or library %q", p.Target), func() string {
			return "give its path, its name on PATH, or a library's name such as libc"
		}}
	}
	for _, location := range locations {
		var found match
		found, err = f.sitesIn(p, location)
		all.sites, all.leftOut = append(all.sites, found.sites...), append(all.leftOut, found.leftOut...)
	}
	switch {
	case len(all.sites) > 0:
		return sorted(all), nil
	case p.Name != "" && !p.Wildcard() && slices.Contains(mergedIntoLibc, strings.Split(p.Target, ".")[0]):
		p.Target = "libc"
		return f.userSites(p)
	case len(locations) > 1:
		return all, &MissingError{Reason: fmt.Sprintf("none of the %d files that match %q has %q", len(locations), p.Target, p.Name)}
	}
	return all, err
}

func (f *Finder) sitesIn(p probe.Pattern, at location) (found match, err error) {
	program, err := f.open(at.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = &MissingError{Reason: err.Error()}
	case errors.Is(err, elffile.ErrNotELF) && p.Kind == probe.Uprobe && p.Name == "" && p.Source.File == "":
		return only(&probe.Site{Name: p.Text, Kind: p.Kind, Target: at.path, Offset: p.Address, Address: p.Address, Inside: true, Bare: true,
			Unsafe: "it is not an ELF file, so the number is taken for an offset in it"}), nil
	case err != nil:
	case p.Kind == probe.USDT:
		found, err = program.markers(p, at.shown)
	case p.Kind == probe.Uretprobe && program.file.IsGo():
		err = errors.New("it is a Go program, which a uretprobe would crash: Go moves its stacks, and fails on the return address " +
			"that the kernel plants; put uprobes on the function's ret instructions instead, as function+offset")
	case p.Source.File != "":
		found, err = program.statements(p, at.shown)
	case p.Name == "":
		found, err = program.address(p, at.shown)
	default:
		found, err = program.functions(p, at.shown)
	}
	if missing := (*MissingError)(nil); err != nil && !errors.As(err, &missing) {
		err = fmt.Errorf("cannot probe %s: %w", at.shown, err)
	}
	return found, err
}

func (g *program) markers(p probe.Pattern, shown string) (found match, err error) {
	markers, err := g.file.Markers()
	if err != nil {
		return found, err
	}
	var known, providers []string
	for _, marker := range markers {
		if !fits(p.Provider, marker.Provider) {
			continue
		}
		if known = append(known, marker.Name); !probe.Match(p.Name, marker.Name) {
			continue
		}
		site := &probe.Site{Kind: p.Kind, Target: g.path, Symbol: marker.Name, Address: marker.Address, Operands: marker.Operands, Inside: true}
		site.Name = fmt.Sprintf("usdt:%s:%s:%s", probe.Quote(shown), marker.Provider, marker.Name)
		var placed bool
		if site.Offset, placed = g.offset(marker.Address, elf.PF_X); placed && marker.Semaphore != 0 {
			site.Semaphore, placed = g.offset(marker.Semaphore, elf.PF_W)
		}
		if !placed {
			return match{}, fmt.Errorf("its USDT note for %s is damaged: it points outside the file's code or data", marker.Name)
		}
		found.sites, providers = append(found.sites, site), append(providers, marker.Provider)
	}
	slices.Sort(providers)
	if providers = slices.Compact(providers); len(providers) > 1 && p.Provider == "" && !p.Wildcard() {
		return match{}, fmt.Errorf("the providers %q each have a probe %q; name one, or * for all", providers, p.Name)
	}
	if len(found.sites) == 0 && p.Provider != "" {
		shown = "provider " + p.Provider + " of " + shown
	}
	if len(found.sites) == 0 {
		return found, missing(p, shown, "USDT probe", slices.Values(known))
	}
	return found, nil
}

// UserType finds a struct, union, enum or typedef in the debug information of a site's program.
// The error wraps btf.ErrNotFound if that has none.
func (f *Finder) UserType(site *probe.Site, kind, name string) (btf.Type, error) {
	program, err := f.open(site.Target)
	if err != nil {
		return nil, err
	}
	var found btf.Type
	var notFound error
	err = program.withTypes(func(types *utypes.Program) { found, notFound = types.Type(kind, name) })
	if errors.Is(err, elffile.ErrNoDWARF) {
		return nil, fmt.Errorf("%s %s: %w", kind, name, btf.ErrNotFound)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", site.Target, err)
	}
	return found, notFound
}

// UserSymbol is a function or variable of a program.
type UserSymbol struct {
	// Address is the one that the program was linked for.
	Address, Size uint64
}

// UserSymbol finds a symbol in a site's program.
func (f *Finder) UserSymbol(site *probe.Site, name string) (UserSymbol, error) {
	program, err := f.open(site.Target)
	if err != nil {
		return UserSymbol{}, err
	}
	symbols, err := program.symbols()
	if err != nil {
		return UserSymbol{}, fmt.Errorf("%s: %w", site.Target, err)
	}
	var names []string
	for _, symbol := range symbols {
		if symbol.Name == name {
			return UserSymbol{symbol.Start, symbol.Size}, nil
		}
		names = append(names, symbol.Name)
	}
	hint := func() string { return diag.Suggest(name, slices.Values(names), 3) }
	return UserSymbol{}, &MissingError{fmt.Sprintf("%s has no symbol %q", site.Target, name), hint}
}

// UserSymbolSize returns the size in bytes of a symbol in a site's program.
func (f *Finder) UserSymbolSize(site *probe.Site, name string) (uint64, error) {
	symbol, err := f.UserSymbol(site, name)
	return symbol.Size, err
}

// UserFile returns the file to set a site's probe in, and whether its code is always at the addresses it was linked for.
func (f *Finder) UserFile(site *probe.Site) (path string, fixed bool, err error) {
	if site.Bare {
		return site.Target, false, nil
	}
	program, err := f.open(site.Target)
	if err != nil {
		return "", false, err
	}
	return program.holder, program.file.Fixed(), nil
}
