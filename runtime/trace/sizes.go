package trace

import (
	"fmt"
	"math/bits"
	"os"
	"time"

	"github.com/cilium/ebpf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/runtime/internal/maps"
	"github.com/ktrace/ktrace/runtime/internal/ring"
)

// Memory, in bytes. docs/guarantees.md states these figures.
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

// orderDelay is how long a record waits for an older one that another CPU is still writing.
const orderDelay = 20 * time.Millisecond

// slots returns how many firings can be under way on one CPU.
func (t *Tracer) slots(spec *ebpf.CollectionSpec, cpus int) int {
	// A task, a soft interrupt, a hard one and an NMI; the rest is for tasks that are preempted.
	const contexts, most = 4, 16
	scratch := spec.Maps[object.MapScratch]
	if scratch == nil || !t.probes.inKernel {
		return 2 // an iterator beside a block that ktrace runs
	}
	return min(max(allScratch/cpus/int(scratch.ValueSize), contexts), most)
}

func (t *Tracer) sizeMaps(spec *ebpf.CollectionSpec, cpus int) {
	for name, entries := range map[string]int{
		object.MapEvents: cpus, object.MapControl: cpus, object.MapWriting: cpus, object.MapScratch: cpus * t.slots(spec, cpus),
	} {
		if m := spec.Maps[name]; m != nil {
			m.MaxEntries = uint32(entries)
		}
	}
	t.fillNames(spec.Maps[object.MapProbeNames], func(s *site) string { return s.Name })
	t.fillNames(spec.Maps[object.MapFuncNames], func(s *site) string { return s.Func })

	t.mapSizes = make([]uint32, len(t.manifest.Maps))
	for i := range t.manifest.Maps {
		if m := spec.Maps[t.manifest.Maps[i].Symbol]; m != nil {
			maps.Resize(m, &t.manifest.Maps[i], t.config.MaxMapKeys, cpus)
			t.mapSizes[i] = m.MaxEntries
		}
	}
}

func (t *Tracer) fillNames(table *ebpf.MapSpec, nameOf func(*site) string) {
	if table == nil {
		return
	}
	table.MaxEntries = uint32(max(len(t.probes.sites), 1))
	for i, s := range t.probes.sites {
		name := make([]byte, table.ValueSize)
		object.PutString(name, nameOf(s))
		table.Contents = append(table.Contents, ebpf.MapKV{Key: uint32(i), Value: name})
	}
}

func (t *Tracer) openRings(created map[string]*ebpf.Map) error {
	cpus, err := ring.OnlineCPUs()
	if err != nil {
		return err
	}
	t.burstCPU = lastAllowedCPU()
	var sources []ring.Source
	if array := created[object.MapEvents]; array != nil {
		events := t.ringSource(array, false, min(usualRing, allRings/len(cpus)), burstRing)
		if t.config.RingPages > 0 {
			events.Pages, events.BurstPages = 1<<bits.Len(uint(t.config.RingPages-1)), 0
		}
		events.Backlog = eventBacklog
		t.options.logf("rings: %d KiB on each of %d CPUs", events.Pages*os.Getpagesize()>>10, len(cpus))
		sources = append(sources, events)
	}
	if array := created[object.MapControl]; array != nil {
		control := t.ringSource(array, true, smallestRing, usualRing)
		control.Backlog, control.Preview = controlBacklog, t.snapshots.preview
		sources = append(sources, control)
	}
	config := ring.Config{Sources: sources, Writing: t.globals.writing, Lost: t.unwritten, EachRound: t.stopIfExited}
	if t.probes.inKernel {
		config.Delay = orderDelay
	}
	if t.reader, err = ring.NewReader(config); err != nil {
		return fmt.Errorf("cannot set up the rings: %w", err)
	}
	return nil
}

// ringSource sizes the event or the control rings by what can write to them:
// blocks that ktrace runs now and then need little, and clearing a large ring would double their start.
func (t *Tracer) ringSource(array *ebpf.Map, control bool, usual, burst int) ring.Source {
	size, burstSize := smallestRing, 0
	for _, s := range t.probes.sites {
		var records int
		for _, program := range s.Programs {
			for _, index := range program.Records {
				if isControl(t.manifest.Records[index].Action) == control {
					records++
				}
			}
		}
		if records > 0 && s.bursts() {
			burstSize = burst
		}
		if records > 0 && (!s.own() || s.Kind == probe.Iter || s.Kind == probe.Interval && s.Period < time.Millisecond) {
			size = max(size, usual)
		} else if !control {
			size = max(size, min(usual, records*object.MaxRecord))
		}
	}
	return ring.Source{Array: array, Pages: pages(size), BurstCPU: t.burstCPU, BurstPages: pages(burstSize)}
}

// pages rounds a size down to a power of two of pages.
func pages(size int) int { return 1 << bits.Len(uint(size/os.Getpagesize())) >> 1 }

func isControl(action object.Action) bool {
	return action == object.PrintMap || action == object.ClearMap || action == object.ZeroMap
}
