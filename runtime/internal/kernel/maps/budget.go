package maps

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/cilium/ebpf"
)

// DefaultBudget is the bytes that a script's maps may take together.
const DefaultBudget = 1 << 30

// keyBytes is about what one more key costs the kernel: its element, and its share of the buckets.
func keyBytes(spec *ebpf.MapSpec) uint64 {
	const header, buckets = 48, 32
	element := uint64(header + roundUp(spec.KeySize) + roundUp(spec.ValueSize))
	if spec.Flags != 0 { // not preallocated, so it comes from kmalloc
		element = 1 << bits.Len64(element-1)
	}
	return element + buckets
}

// Bytes returns the most that a map can take.
func Bytes(spec *ebpf.MapSpec) uint64 { return uint64(spec.MaxEntries) * keyBytes(spec) }

// Share shrinks maps until they fit a budget. The small ones stay as they are, and the others get equal parts of the rest.
func Share(specs []*ebpf.MapSpec, budget uint64) {
	specs = slices.SortedFunc(slices.Values(specs), func(a, b *ebpf.MapSpec) int { return cmp.Compare(Bytes(a), Bytes(b)) })
	for i, spec := range specs {
		fitting := budget / uint64(len(specs)-i) / keyBytes(spec)
		spec.MaxEntries = uint32(max(min(uint64(spec.MaxEntries), fitting), 1))
		budget -= min(budget, Bytes(spec))
	}
}

// PreallocatedBudget is DefaultBudget for maps that take all their memory at the start.
const PreallocatedBudget = 128 << 20
