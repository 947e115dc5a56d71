package find

import (
	"encoding/json"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/utypes"
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/cache"
)

// inlinedIn says how often a function is inlined, and in which units.
type inlinedIn struct {
	Count int   `json:"count"`
	Units []int `json:"units"`
}

// The index takes all of a program's DWARF to make, and spares most runs a look at any.
var inlinedCache = cache.Folder{Name: "inlined", Limit: 64 << 20}

func (g *program) indexInlined() (index map[string]inlinedIn, err error) {
	var stat unix.Stat_t
	if !g.file.HasDWARF() || unix.Fstat(int(g.opened.Fd()), &stat) != nil {
		return nil, nil
	}
	// A build id alone would not do: any file can claim another's.
	data, err := inlinedCache.Get([]string{g.file.BuildID, fmt.Sprint(stat.Dev, stat.Ino, stat.Size, stat.Ctim, g.start)}, g.scanInlined)
	if err == nil {
		err = json.Unmarshal(data, &index)
	}
	return index, err
}

func (g *program) scanInlined() ([]byte, error) {
	index, err := g.findInlined()
	if err != nil {
		return nil, err
	}
	return json.Marshal(index)
}

func (g *program) unitCount() (units int, err error) {
	if unreadable := g.withTypes(func(types *utypes.Program) { units, err = types.Units() }); unreadable != nil {
		return 0, unreadable
	}
	return units, err
}

func (g *program) findInlined() (map[string]inlinedIn, error) {
	index := map[string]inlinedIn{}
	units, err := g.unitCount()
	for unit := 0; unit < units && err == nil; unit++ {
		var instances []utypes.Instance
		instances, err = g.instances(unit, "")
		for _, instance := range instances {
			in := index[instance.Function]
			index[instance.Function] = inlinedIn{in.Count + 1, slices.Compact(append(in.Units, unit))}
		}
	}
	return index, err
}

func (g *program) instances(unit int, name string) (instances []utypes.Instance, err error) {
	if unreadable := g.withTypes(func(types *utypes.Program) { instances, err = types.Inlined(unit, name) }); unreadable != nil {
		return nil, unreadable
	}
	return instances, err
}

// inlinedFunctions returns the functions that fit a pattern and are inlined somewhere. named is the symbols that fit it.
func inlinedFunctions(p probe.Pattern, named []candidate, index map[string]inlinedIn) (found []candidate) {
	if len(named) == 0 {
		found, _ = candidates(p, asSymbols(index))
		return found
	}
	seen := map[string]bool{}
	for _, function := range named {
		if !function.isCopy && function.Name != original(function.Name) {
			continue // the script has named this very copy
		}
		names := []string{original(function.Name)}
		// gcc gives a static function of C++ no mangled name.
		if plain := demangled(names[0]); plain != nil && function.Source != 0 {
			names = append(names, plain[len(plain)-1])
		}
		for _, function.Name = range names {
			if index[function.Name].Count > 0 && !seen[function.Name] {
				found, seen[function.Name] = append(found, function), true
			}
		}
	}
	return found
}

func (g *program) inlinedSites(p probe.Pattern, shown string, named []candidate, literal bool, tally *coverage) (sites []*probe.Site) {
	index, err := g.inlined()
	tally.unreadable = err
	if index != nil && literal && p.Kind == probe.Uprobe {
		tally.parts = nil // their starts are among the instances
	}
	for _, function := range inlinedFunctions(p, named, index) {
		in := index[function.Name]
		if !literal {
			tally.wildcard += in.Count
			continue
		}
		for _, unit := range in.Units {
			instances, _ := g.instances(unit, function.Name) // the index has read them
			if p.Kind != probe.Uprobe {
				tally.returnless += len(instances)
				continue
			}
			name := siteName(p, shown, function.shown)
			for _, instance := range instances {
				sites = g.appendInstance(sites, instance, tally, func(at point) (*probe.Site, error) { return g.site(probe.Uprobe, name, at, nil) })
			}
		}
	}
	for _, site := range sites {
		site.Copy = true
	}
	return sites
}

func (g *program) appendInstance(sites []*probe.Site, instance utypes.Instance, tally *coverage, place func(point) (*probe.Site, error)) []*probe.Site {
	placed := false
	for _, address := range instance.Starts {
		function, known := g.functionAt(address)
		if !known || g.loopsWithin(address, function, instance) {
			continue
		}
		site, err := place(point{function: function, address: address, instance: instance.Entry})
		if err == nil && !slices.ContainsFunc(sites, func(other *probe.Site) bool { return other.Offset == site.Offset }) {
			site.Func, placed = funcName(instance.Function), true
			sites = append(sites, site)
		}
	}
	if placed {
		tally.inlined++
	} else {
		tally.unplaced++
	}
	return sites
}

// loopsWithin reports whether an instance starts with a loop of its own, and not just in one of its caller's.
func (g *program) loopsWithin(address uint64, function elffile.Symbol, instance utypes.Instance) bool {
	return len(instance.Ranges) > 0 && g.loopsTo(address, function, instance.Ranges)
}
