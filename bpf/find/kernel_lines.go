package find

import (
	"cmp"
	"debug/dwarf"
	"errors"
	"fmt"
	"iter"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/btf/utypes"
	"github.com/ktrace/ktrace/internal/binary/elffile"
)

func (k *KernelFunctions) line(p probe.Pattern) (match, error) {
	var tally coverage
	var file string
	found, err := k.inImages(p, func(image *kernelImage) (found match, err error) {
		named, err := image.fileNamed(p.Source.File)
		if named == "" || err != nil {
			return found, err
		}
		file = named
		found.sites, err = image.line(p, named, &tally)
		found.isAll = !strings.HasSuffix(named, ".h")
		return found, err
	})
	place := map[bool]string{true: "the kernel", false: "module " + p.Target}[p.Target == "" || p.Target == ktypes.Core]
	switch {
	case err != nil:
		return match{}, err
	case file == "":
		return match{}, &MissingError{fmt.Sprintf("%s has no code from a file %q", place, p.Source.File), func() string {
			return "name it from the top of the kernel's source; a module must be loaded, and have its debug file installed"
		}}
	}
	found, err = lineMatch(found.sites, &tally, place, file)
	if missing, is := errors.AsType[*MissingError](err); is {
		missing.hint = func() string { return "list the lines of a function with: ktrace -l 'kprobe:FUNCTION@*'" }
	}
	return found, err
}

// fileNamed returns the source file that the end of a path stands for, or "".
func (m *kernelImage) fileNamed(name string) (string, error) {
	index, err := m.sourceFiles()
	name = filepath.Clean(name)
	var fitting []string
	var top string
	for path := range index {
		if folder, isTop := strings.CutSuffix(path, "init/main.c"); isTop {
			top = folder
		}
		if strings.HasSuffix("/"+path, "/"+strings.TrimPrefix(name, "/")) || filepath.IsAbs(name) && strings.HasSuffix(name, "/"+path) {
			fitting = append(fitting, path)
		}
	}
	switch {
	case err != nil || len(fitting) == 0:
		return "", err
	case slices.Contains(fitting, top+name): // kernel/signal.c is not arch/x86/kernel/signal.c
		return top + name, nil
	case len(fitting) > 1:
		return "", fmt.Errorf("%s may be %s; give more of its path", name, some(fitting))
	}
	return fitting[0], nil
}

func (m *kernelImage) sourceFiles() (iter.Seq[string], error) {
	index, err := m.files()
	if index != nil || err != nil {
		return index.Names(), err
	}
	whole, err := m.units.get(allUnits, m.openUnit)
	files := map[string]bool{}
	if err == nil {
		_, err = whole.file.StatementsWhere(func(s elffile.Statement) bool {
			files[s.Short] = true
			return false
		})
	}
	return slices.Values(slices.Sorted(maps.Keys(files))), err
}

func (m *kernelImage) line(p probe.Pattern, file string, tally *coverage) (sites []*probe.Site, err error) {
	units, err := m.unitsOf(m.files, file)
	if err != nil {
		return nil, err
	}
	for _, u := range units {
		statements, err := u.file.StatementsWhere(func(s elffile.Statement) bool {
			return s.Line == p.Source.Line && (p.Source.Column == 0 || s.Column == p.Source.Column) && (s.Short == file || s.Path == file)
		})
		if err != nil {
			return nil, m.unusable(err)
		}
		more, err := u.lineSites(p.Text, statements, tally)
		if err != nil {
			return nil, m.unusable(err)
		}
		sites = append(sites, more...)
	}
	tally.inImageOnly = m.module == ktypes.Core && len(sites) > 0 && strings.HasSuffix(file, ".h")
	return sites, nil
}

// everyLine finds the lines of a function.
func (k *KernelFunctions) everyLine(p probe.Pattern) (match, error) {
	found, err := k.inImages(p, func(image *kernelImage) (found match, err error) {
		units, err := image.unitsOf(image.functions, original(p.Name))
		var tally coverage
		for _, u := range units {
			sites, err := u.everyLine(p, &tally)
			if err != nil {
				return found, image.unusable(err)
			}
			found.sites = append(found.sites, sites...)
		}
		found.notes = tally.notes()
		return found, err
	})
	if err == nil && len(found.sites) == 0 {
		err = &MissingError{Reason: fmt.Sprintf("the kernel has no function %q with a line that can be probed", p.Name)}
	}
	return found, err
}

func (u *kernelUnit) everyLine(p probe.Pattern, tally *coverage) (sites []*probe.Site, err error) {
	lines, err := u.linesOf(p)
	prefix := string(p.Kind)
	if u.image.module != ktypes.Core {
		prefix += ":" + u.image.module
	}
	for _, statements := range lines {
		first := statements[0]
		more, err := u.lineSites(fmt.Sprintf("%s@%s:%d", prefix, probe.Quote(first.Short), first.Line), statements, tally)
		if err != nil {
			return nil, err
		}
		sites = append(sites, more...)
	}
	return sites, err
}

// A pass is the statements of a line in one call of its function: in a symbol's code, or where it is inlined.
type pass struct {
	function elffile.Symbol
	owner    dwarf.Offset
}

// lineSites probes each statement of a line that some path reaches first. There are several where the optimiser has copied the line.
func (u *kernelUnit) lineSites(name string, statements []elffile.Statement, tally *coverage) (sites []*probe.Site, err error) {
	var order []pass
	passes, owners := map[pass][]uint64{}, map[uint64]utypes.Owner{}
	for _, s := range statements {
		function, known := u.functionAt(s.Address)
		if _, repeated := owners[s.Address]; !known || repeated {
			continue
		}
		var owner utypes.Owner
		if unreadable := u.withTypes(func(types *utypes.Program) { owner, err = types.OwnerOf(s.Address, s.Name, s.Line) }); cmp.Or(unreadable, err) != nil {
			return nil, cmp.Or(unreadable, err)
		}
		key := pass{u.hotPart(function), owner.Entry}
		if passes[key] == nil {
			order = append(order, key)
		}
		passes[key], owners[s.Address] = append(passes[key], s.Address), owner
	}
	for _, key := range order {
		first, doubts := u.firstReached(key.function, passes[key])
		if doubts || key.owner == 0 && len(passes[key]) > 1 {
			tally.tangled = append(tally.tangled, key.function.Name)
		}
		for _, address := range first {
			at, owner := point{address: address, line: statements[0].Line}, owners[address]
			at.function, _ = u.functionAt(address)
			if site, err := u.site(name, at, &owner); err == nil {
				site.Source, site.SourcePath = probe.SourceLine{File: statements[0].Short, Line: at.line}, statements[0].Path
				sites = append(sites, site)
			} else {
				tally.refused = append(tally.refused, err.Error())
			}
		}
	}
	return sites, nil
}
