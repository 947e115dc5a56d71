package trace

import (
	"github.com/cilium/ebpf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/wire"
)

// Memory, in bytes. docs/reference/limits.md states these figures.
const (
	// Rings are pinned, so on a large machine they share allRings.
	smallestRing = 256 << 10
	usualRing    = 8 << 20
	allRings     = 128 << 20
	// burstRing takes what one firing of a begin, end, interval or iter block
	// sends in a loop, faster than any reader could follow.
	burstRing = 32 << 20

	// Records that wait for the sink; the memory is taken only as it is needed.
	eventBacklog   = 32 << 20
	controlBacklog = 8 << 20

	allScratch = 64 << 20
)

// scratchSlots returns how many firings can be under way on one CPU.
func (p *probes) scratchSlots(spec *ebpf.CollectionSpec, cpus int) int {
	// A task, a soft interrupt, a hard one and an NMI; the rest is for tasks that are preempted.
	const contexts, most = 4, 16
	scratch := spec.Maps[object.MapScratch]
	if scratch == nil || !p.inKernel {
		return 2 // an iterator beside a block that ktrace runs
	}
	return min(max(allScratch/cpus/int(scratch.ValueSize), contexts), most)
}

func sizeSupportMaps(spec *ebpf.CollectionSpec, cpus, slots int, sites []*runSite) {
	for name, entries := range map[string]int{
		object.MapEvents: cpus, object.MapControl: cpus, object.MapWriting: cpus, object.MapScratch: cpus * slots,
	} {
		if m := spec.Maps[name]; m != nil {
			m.MaxEntries = uint32(entries)
		}
	}
	fillNames(sites, spec.Maps[object.MapProbeNames], func(s *runSite) string { return s.Name })
	fillNames(sites, spec.Maps[object.MapFuncNames], func(s *runSite) string { return s.Func })
}

func fillNames(sites []*runSite, table *ebpf.MapSpec, nameOf func(*runSite) string) {
	if table == nil {
		return
	}
	table.MaxEntries = uint32(max(len(sites), 1))
	for i, s := range sites {
		name := make([]byte, table.ValueSize)
		wire.PutString(name, nameOf(s))
		table.Contents = append(table.Contents, ebpf.MapKV{Key: uint32(i), Value: name})
	}
}
