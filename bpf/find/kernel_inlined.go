package find

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/btf/utypes"
	"github.com/ktrace/ktrace/internal/binary/kernelfile"
	"github.com/ktrace/ktrace/internal/system/kallsyms"
)

// described finds a function that a pattern names outright, and may go by the debug file for. own is the site of its symbol, or nil.
func (k *KernelFunctions) described(p probe.Pattern, own *probe.Site) (match, error) {
	if own != nil && p.Debug == probe.DebugInlined && p.Offset == 0 && !k.hasSymbol(own) {
		own = nil
	}
	if own != nil {
		k.describe(own, p)
		if p.Debug != probe.DebugInlined || p.Offset > 0 || p.Name != original(p.Name) {
			return only(own), nil
		}
		p.Target = own.Target
	} else if p.Offset > 0 {
		return match{}, k.missingFunction(p)
	}
	found, err := k.inImages(p, func(image *kernelImage) (match, error) { return image.inlinedCalls(p, own) })
	switch notInstalled, is := errors.AsType[*kernelfile.NotFoundError](err); {
	case own == nil && is && (p.Target == "" || p.Target == ktypes.Core || isLoaded(p.Target)):
		return found, k.perhapsInlined(p, notInstalled)
	case own == nil && err == nil && len(found.sites) == 0 && len(found.notes) > 0:
		return found, &MissingError{Reason: fmt.Sprintf("the kernel has no function %q of its own: %s", p.Name, found.notes[0])}
	case own == nil && err == nil && len(found.sites) == 0:
		return found, k.missingFunction(p)
	case own != nil && err == nil:
		found.sites = slices.Insert(found.sites, 0, own)
	}
	return found, err
}

// hasSymbol is false for a function that BTF describes, and of which only copies are left.
func (k *KernelFunctions) hasSymbol(site *probe.Site) bool {
	symbols, err := k.symbols()
	return err != nil || len(symbols.code(site.Target, site.Symbol)) > 0
}

// perhapsInlined is missingFunction where there is no debug file to ask.
func (k *KernelFunctions) perhapsInlined(p probe.Pattern, notInstalled *kernelfile.NotFoundError) error {
	err := k.missingFunction(p)
	nearNames := err.hint
	err.hint = func() string {
		advice := notInstalled.Hint()
		if p.Debug == probe.DebugNames {
			advice += " and probe_inline = 1"
		}
		return strings.TrimSpace(nearNames() + "\nif it is inlined, it takes debug information: " + advice)
	}
	return err
}

// inImages searches the module that a pattern names. Without one it searches the kernel's image, and the
// loaded modules only if that has nothing: each of those has to be read whole.
func (k *KernelFunctions) inImages(p probe.Pattern, search func(*kernelImage) (match, error)) (found match, err error) {
	module := p.Target
	switch {
	case module == "":
		module = ktypes.Core
	case probe.IsGlob(module):
		return found, errors.New("a line needs one module, not a wildcard")
	case module != ktypes.Core && !isLoaded(module):
		return found, &MissingError{fmt.Sprintf("no module %q is loaded", module), func() string { return "load it with modprobe" }}
	}
	image, failure := k.image(module, p.Debug > probe.DebugNames)
	if failure == nil {
		found, failure = search(image)
	} else if !isNotInstalled(failure) {
		return found, failure
	}
	if p.Target != "" || found.isAnswer() || failure != nil && !isNotInstalled(failure) {
		return found, failure
	}
	loaded, _ := os.ReadFile("/proc/modules") // a kernel may have none
	for _, module := range slices.Sorted(maps.Keys(kallsyms.ParseModules(loaded))) {
		if image, err := k.image(module, false); err == nil {
			more, err := search(image)
			if err != nil {
				return found, err
			}
			found.sites, found.notes = append(found.sites, more.sites...), append(found.notes, more.notes...)
			found.isAll = found.isAll || more.isAll
		}
	}
	if found.isAnswer() {
		return found, nil
	}
	return found, failure
}

func (m match) isAnswer() bool { return m.isAll || len(m.sites)+len(m.notes) > 0 }

// inlinedCalls finds the copies of a function and the places where it is inlined.
func (m *kernelImage) inlinedCalls(p probe.Pattern, own *probe.Site) (found match, err error) {
	units, err := m.unitsOf(m.functions, p.Name)
	if err != nil {
		return found, err
	}
	name := string(p.Kind) + ":" + p.Name
	if own != nil {
		name = own.Name
	} else if p.Target != "" {
		name = string(p.Kind) + ":" + m.module + ":" + p.Name
	}
	var tally coverage
	for _, u := range units {
		sites, err := u.copiesOf(p.Name, name, &tally)
		if err != nil {
			return found, m.unusable(err)
		}
		found.sites = append(found.sites, sites...)
	}
	tally.inImageOnly = m.module == ktypes.Core && tally.inlined > 0 && len(units) > 1
	found.notes = tally.notes()
	return found, nil
}

func (u *kernelUnit) copiesOf(function, name string, tally *coverage) (sites []*probe.Site, err error) {
	symbols, err := u.symbols()
	if err != nil {
		return nil, err
	}
	for _, symbol := range symbols {
		// The start of a function that has a part is in the function itself, or among the instances.
		if symbol.Name == function || original(symbol.Name) != function || isPart(symbol.Name) || isFragment(symbol.Name) {
			continue
		}
		if site, err := u.site(name, point{function: symbol, address: symbol.Start}, nil); err == nil {
			sites = append(sites, site)
		} else {
			tally.refused = append(tally.refused, err.Error())
		}
	}
	units, err := u.unitCount()
	for unit := 0; unit < units && err == nil; unit++ {
		var instances []utypes.Instance
		instances, err = u.instances(unit, function)
		for _, instance := range instances {
			var refusal error
			before := len(sites)
			sites = u.appendInstance(sites, instance, tally, func(at point) (site *probe.Site, _ error) {
				site, refusal = u.site(name, at, nil)
				return site, refusal
			})
			if refusal != nil && len(sites) == before { // which says more than the count
				tally.unplaced, tally.refused = tally.unplaced-1, append(tally.refused, refusal.Error())
			}
		}
	}
	for _, site := range sites {
		site.Copy = true
	}
	return sites, err
}

// describe has the debug file give the values that BTF cannot, if they are asked for.
func (k *KernelFunctions) describe(site *probe.Site, p probe.Pattern) {
	if _, typed := k.TypedName(site); typed && !site.Inside {
		return
	}
	site.Described = true
	site.WithSignature(func() (*probe.Signature, error) {
		instead := map[bool]string{false: "use arg0, arg1, … with casts", true: "use reg()"}[site.Inside]
		signature, err := k.describedSignature(site, p.Debug > probe.DebugNames)
		if notInstalled, is := errors.AsType[*kernelfile.NotFoundError](err); is {
			_, why := k.functionSignature(site)
			return nil, fmt.Errorf("%w, or the kernel's debug information: %s", cmp.Or(why, errors.New(instead)), notInstalled.Hint())
		}
		return signature, err
	})
}

func (k *KernelFunctions) describedSignature(site *probe.Site, fetch bool) (*probe.Signature, error) {
	image, err := k.image(site.Target, fetch)
	if err != nil {
		return nil, err
	}
	named := image.parts.Named(site.Symbol)
	if len(named) != 1 {
		return nil, fmt.Errorf("%s has %d functions named %s; probe a line of the one that you mean", image.file.Path, len(named), site.Symbol)
	}
	at := point{function: named[0], address: named[0].Start + site.Offset}
	if site.Offset >= at.function.Size {
		return nil, fmt.Errorf("%s is only %d bytes long", site.Symbol, at.function.Size)
	}
	units, err := image.unitsOf(image.functions, original(site.Symbol))
	for _, u := range units {
		if symbols, _ := u.symbols(); slices.Contains(symbols, at.function) {
			inside := *site
			inside.Inside = site.Inside || isFragment(site.Symbol)
			return u.signature(&inside, at, nil)
		}
	}
	return nil, cmp.Or(err, fmt.Errorf("%s does not describe %s, which may be in assembly; use reg()", image.file.Path, site.Symbol))
}
