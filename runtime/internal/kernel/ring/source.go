package ring

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// wakeupBytes in a ring start a round. A wakeup costs as much as a few hundred records.
const wakeupBytes = 1 << 20

// smallestShrunk is the least that a ring gets where memory is short.
const smallestShrunk = 64 << 10

// Source is a perf event array whose records start with their boot time, as a u64.
type Source struct {
	Array *ebpf.Map
	// Pages is the size of each CPU's ring, a power of two.
	Pages int
	// BurstPages, if it is more, is the size of the ring of BurstCPU.
	BurstCPU, BurstPages int
	// Backlog bounds the bytes that wait in memory. Each source has its own, so
	// that a flood on one does not shut out another.
	Backlog int
	// Preview, if set, is shown each record as it enters the backlog. It must not block.
	Preview func(record []byte)
}

type source struct {
	Source
	rings   []*Ring // by CPU; nil for one that has not been online
	backlog *backlog
	alarm   *alarm
	oldest  []uint64 // by CPU, during drain
}

func newSource(s Source, alarm *alarm) *source {
	cpus := int(s.Array.MaxEntries())
	return &source{
		Source: s, alarm: alarm, rings: make([]*Ring, cpus), oldest: make([]uint64, cpus),
		// Each ring can tie up two blocks with records that wait for another ring's.
		backlog: newBacklog(max(s.Backlog/blockSize, 2*cpus+2)),
	}
}

// drain moves the records up to the time now into the backlog. If they do not
// all fit, the oldest go first, so that the consumer can always make room. It
// returns the time of the oldest that it left.
func (s *source) drain(runs []run, now uint64) (_ []run, unread uint64) {
	for cpu, ring := range s.rings {
		s.oldest[cpu] = oldestSample(ring)
	}
	for {
		unread = slices.Min(s.oldest)
		if unread > now || !s.backlog.reserve() {
			return runs, unread
		}
		cpu := slices.Index(s.oldest, unread)
		known := len(runs)
		if runs = s.backlog.fill(s.rings[cpu], cpu, runs); s.Preview != nil {
			s.preview(runs[known:])
		}
		s.oldest[cpu] = oldestSample(s.rings[cpu])
	}
}

func (s *source) preview(runs []run) {
	for _, run := range runs {
		for rest := run.samples; len(rest) > 0; rest = rest[recordLength(rest):] {
			s.Preview(rest[samplePayload:recordLength(rest)])
		}
	}
}

// oldestSample returns the time of the ring's first sample, and drops any other record before it.
func oldestSample(ring *Ring) uint64 {
	var start [shortest]byte
	for ring != nil && ring.waiting() > 0 {
		ring.peek(start[:])
		if binary.NativeEndian.Uint32(start[:]) == unix.PERF_RECORD_SAMPLE {
			return sampleTime(start[:])
		}
		ring.consume(max(recordLength(start[:]), headerSize))
	}
	return math.MaxUint64
}

// shrink halves the rings that are opened from now on, and reports whether it could.
func (s *source) shrink() bool {
	if s.BurstPages > s.Pages {
		s.BurstPages /= 2
		return true
	}
	if s.Pages*os.Getpagesize() <= smallestShrunk {
		return false
	}
	s.Pages, s.BurstPages = s.Pages/2, 0
	return true
}

func (s *source) open(cpu int) (*Ring, error) {
	pages := s.Pages
	if cpu == s.BurstCPU {
		pages = max(pages, s.BurstPages)
	}
	attr := unix.PerfEventAttr{
		Type:        unix.PERF_TYPE_SOFTWARE,
		Config:      unix.PERF_COUNT_SW_BPF_OUTPUT,
		Sample_type: unix.PERF_SAMPLE_RAW,
		Sample:      1,
		Read_format: unix.PERF_FORMAT_TOTAL_TIME_ENABLED,
		Bits:        unix.PerfBitWatermark,
		Wakeup:      uint32(min(pages*os.Getpagesize()/4, wakeupBytes)),
	}
	ring, err := Open(&attr, -1, cpu, pages)
	if err != nil {
		return nil, err
	}
	if err = s.alarm.watch(ring.fd); err == nil {
		err = s.Array.Put(uint32(cpu), uint32(ring.fd))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("install the ring of CPU %d: %w", cpu, err), ring.Close())
	}
	return ring, nil
}
