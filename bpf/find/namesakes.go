package find

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/internal/cache"
	"github.com/ktrace/ktrace/internal/system/machine"
)

// Static functions can share a name. From pahole 1.25 on, BTF describes such a name only if they all have one
// prototype. Before that it has the first that pahole met, and nothing says whose that is.

// knownNamesake is a name that every kernel has many times, with different prototypes.
const knownNamesake = "type_show"

// Reading the kernel's symbols takes a tenth of a second, and the names in its image never change.
var namesakesCache = cache.Folder{Name: "namesakes", Limit: 4 << 20}

// hasOtherPrototype reports whether BTF's prototype of a name may be that of another function than the site's.
func (k *KernelFunctions) hasOtherPrototype(site *probe.Site, name string) bool {
	if site.Awaited || !k.kernel.HasFunc(knownNamesake) && k.kernel.Prototypes(site.Target, name) == 1 {
		return false
	}
	namesakes, err := k.namesakes.get(site.Target, k.readNamesakes)
	_, isShared := slices.BinarySearch(namesakes, name)
	return isShared || err != nil
}

// readNamesakes returns, in order, the names that a module has more than one function of. A copy that may stand beside its original does not count.
func (k *KernelFunctions) readNamesakes(module string) ([]string, error) {
	list := func() ([]byte, error) {
		symbols, err := k.symbols()
		if err != nil {
			return nil, err
		}
		counts := map[string]int{}
		for _, s := range symbols.all {
			if s.code && s.module == module && !isFragment(s.name) && !isPart(s.name) && !hasSuffix(s.name, "constprop") {
				counts[original(s.name)]++
			}
		}
		var shared []string
		for name, count := range counts {
			if count > 1 {
				shared = append(shared, name)
			}
		}
		slices.Sort(shared)
		return []byte(strings.Join(shared, " ")), nil
	}
	read := list
	if system := machine.Uname(); module == ktypes.Core {
		read = func() ([]byte, error) {
			return namesakesCache.Get([]string{fmt.Sprint(system.Release, system.Version, system.Machine)}, list)
		}
	}
	text, err := read()
	return strings.Fields(string(text)), err
}
