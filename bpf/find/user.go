package find

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/internal/binary/elffile"
)

// mergedIntoLibc lists the libraries that glibc 2.34 left empty. Scripts still name them.
var mergedIntoLibc = []string{"libpthread", "librt", "libdl", "libutil", "libanl"}

func (ps *Programs) sites(p probe.Pattern) (all match, err error) {
	if _, err := ps.within(); err != nil {
		return all, err
	}
	locations := ps.locate(p.Target)
	if len(locations) == 0 {
		if err := inScript(p, ""); err != nil {
			return all, err
		}
		return all, &MissingError{fmt.Sprintf("there is no program or library %q", p.Target), func() string {
			return "give its path, its name on PATH, or a library's name such as libc"
		}}
	}
	for _, location := range locations {
		var found match
		found, err = ps.sitesIn(p, location)
		all.sites, all.leftOut = append(all.sites, found.sites...), append(all.leftOut, found.leftOut...)
		all.notes = append(all.notes, found.notes...)
	}
	switch {
	case len(all.sites) > 0:
		return sorted(all), nil
	case p.Name != "" && !p.Wildcard() && slices.Contains(mergedIntoLibc, strings.Split(filepath.Base(p.Target), ".")[0]):
		if folder := filepath.Dir(p.Target); strings.Contains(p.Target, "/") {
			p.Target = folder + "/libc.so.6"
		} else {
			p.Target = "libc"
		}
		return ps.sites(p)
	case len(locations) > 1:
		return all, &MissingError{Reason: fmt.Sprintf("none of the %d files that match %q has %q", len(locations), p.Target, p.Name)}
	}
	return all, err
}

func (ps *Programs) sitesIn(p probe.Pattern, at programFile) (found match, err error) {
	program, err := ps.open(at.path)
	if errors.Is(err, elffile.ErrNotELF) {
		if err := inScript(p, at.path); err != nil {
			return found, err
		}
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = &MissingError{Reason: err.Error()}
	case errors.Is(err, elffile.ErrNotELF) && p.Kind == probe.Uprobe && p.Name == "" && p.Source.File == "":
		return only(&probe.Site{Name: p.Text, Kind: p.Kind, Target: at.path, Offset: p.Address, Address: p.Address, Inside: true, Bare: true,
			Unsafe: "it is not an ELF file, so the number is taken for an offset in it"}), nil
	case err != nil:
	case p.Kind == probe.USDT:
		found, err = program.markers(p, at.shown)
	case p.Source.File != "":
		found, err = program.line(p, at.shown)
	case p.EveryLine:
		found, err = program.everyLine(p, at.shown)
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

// NamesProgram reports whether a function is given as PROGRAM:FUNCTION, and not as one of the kernel or of a module.
func NamesProgram(function string) bool {
	parts := probe.Split(function, ':')
	if len(parts) == 1 || parts[0] == ktypes.Core {
		return false
	}
	modules, _ := filepath.Glob("/sys/module/" + parts[0]) // a malformed glob names none
	return strings.Contains(parts[0], "/") || len(modules) == 0
}
