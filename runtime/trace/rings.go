package trace

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/runtime/internal/kernel/ring"
)

// orderDelay is how long a record waits for an older one that another CPU is still writing.
const orderDelay = 20 * time.Millisecond

// rings is the reader of a run's records.
type rings struct {
	*ring.Reader
	// burstCPU has the large ring, and is where the programs run that need it. It is -1 if there is none.
	burstCPU int
}

// open has preview see each control record as it leaves its ring, and calls eachRound before every pass over the rings.
func (r *rings) open(s *settings, probes *probes, maps *scriptMaps, preview func([]byte), eachRound func(behind bool)) error {
	cpus, err := ring.OnlineCPUs()
	if err != nil {
		return err
	}
	var sources []ring.Source
	if array := maps.created[object.MapEvents]; array != nil {
		events := r.source(s.manifest, probes.sites, array, false, min(usualRing, allRings/len(cpus)), burstRing)
		if s.config.RingPages > 0 {
			events.Pages, events.BurstPages = 1<<bits.Len(uint(s.config.RingPages-1)), 0
		}
		events.Backlog = eventBacklog
		s.logf("rings: %d KiB on each of %d CPUs", events.Pages*os.Getpagesize()>>10, len(cpus))
		sources = append(sources, events)
	}
	if array := maps.created[object.MapControl]; array != nil {
		control := r.source(s.manifest, probes.sites, array, true, smallestRing, usualRing)
		control.Backlog, control.Preview = controlBacklog, preview
		sources = append(sources, control)
	}
	config := ring.Config{Sources: sources, Writing: maps.globals.writing, Lost: func() uint64 { return unwritten(s.manifest, maps.globals) }, EachRound: eachRound}
	if probes.inKernel {
		config.Delay = orderDelay
	}
	if r.Reader, err = ring.NewReader(config); errors.Is(err, unix.EACCES) {
		return fmt.Errorf("cannot set up the rings: %w; where kernel.perf_event_paranoid is above 2, as on Debian and Ubuntu, that takes CAP_SYS_ADMIN", err)
	} else if err != nil {
		return fmt.Errorf("cannot set up the rings: %w", err)
	}
	return nil
}

// source sizes the event or the control rings by what can write to them:
// blocks that ktrace runs now and then need little, and clearing a large ring would double their start.
func (r *rings) source(manifest *object.Manifest, sites []*runSite, array *ebpf.Map, control bool, usual, burst int) ring.Source {
	size, burstSize := smallestRing, 0
	for _, s := range sites {
		var records int
		for _, program := range s.Programs {
			for _, index := range program.Records {
				if manifest.Records[index].Action.IsControl() == control {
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
			size = max(size, min(usual, records*wire.MaxRecord))
		}
	}
	return ring.Source{Array: array, Pages: pages(size), BurstCPU: r.burstCPU, BurstPages: pages(burstSize)}
}

// pages rounds a size down to a power of two of pages.
func pages(size int) int { return 1 << bits.Len(uint(size/os.Getpagesize())) >> 1 }

// unwritten counts the records that no ring took.
func unwritten(manifest *object.Manifest, globals *globals) (count uint64) {
	for i, counter := range manifest.Counters {
		if counter.Kind == object.RingFull || counter.Kind == object.ControlFull {
			count += globals.counters[i].Load()
		}
	}
	return count
}
