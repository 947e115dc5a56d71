package ktypes

import (
	"slices"

	"github.com/cilium/ebpf/btf"
)

// Sole returns the type that a name means in a module's code, or in the core kernel's. It is nil unless those two have just one of that kind.
func (k *Kernel) Sole(module, kind, name string) (sole btf.Type) {
	for _, owner := range slices.Compact([]string{Core, module}) {
		switch raw, ids := k.lookup(owner, kindsNamed(kind), name); {
		case len(ids) == 0:
		case len(ids) > 1 || sole != nil:
			return nil
		default:
			sole = k.decoder.decode(raw, ids[0])
		}
	}
	return sole
}
