package ring

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/system/proc"
)

// cpuCheck is how often a reader looks for CPUs that have come or gone.
const cpuCheck = 100 * time.Millisecond

// hotplug follows the CPUs. When one goes offline, as all but one do in a
// suspend, the kernel stops its perf events for good, and tells nobody.
type hotplug struct {
	// list stays open, so that a trace of the system's opens does not show ktrace's.
	list    int
	text    []byte
	online  []int
	checked uint64
	// lost is Config.Lost at the last check. If it rose, a CPU may have gone and come back unseen.
	lost     uint64
	suspect  bool
	arrivals atomic.Uint64
}

// Arrivals counts the times that a CPU was seen to come online after the start.
func (r *Reader) Arrivals() uint64 { return r.cpus.arrivals.Load() }

func (r *Reader) watchCPUs() (err error) {
	if r.cpus.list, err = unix.Open(onlineList, unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
		return cannotList(err)
	}
	r.cpus.text = make([]byte, os.Getpagesize())
	defer r.cpus.arrivals.Store(0)
	// Where memory is short, or the limit on locked memory applies, all CPUs settle for less.
	for {
		err = r.checkCPUs()
		if !errors.Is(err, unix.ENOMEM) && !errors.Is(err, unix.EPERM) {
			return err
		}
		largest := slices.MaxFunc(r.sources, func(a, b *source) int { return max(a.Pages, a.BurstPages) - max(b.Pages, b.BurstPages) })
		if !largest.shrink() {
			return fmt.Errorf("%w; raise the limit on locked memory (ulimit -l), or give ktrace CAP_IPC_LOCK", err)
		}
		for _, s := range r.sources {
			for cpu := range s.rings {
				s.drop(cpu)
			}
		}
	}
}

func (h *hotplug) close() error {
	if h.text == nil {
		return nil
	}
	return unix.Close(h.list)
}

func (h *hotplug) readOnline() ([]int, error) {
	n, err := unix.Pread(h.list, h.text, 0)
	if err != nil {
		return nil, cannotList(err)
	}
	return parseCPUs(string(h.text[:n]))
}

// checkCPUs gives each online CPU rings that work.
func (r *Reader) checkCPUs() error {
	h := &r.cpus
	h.checked = proc.Now()
	online, err := h.readOnline()
	if err != nil {
		return err
	}
	// Asking a ring interrupts its CPU, so it takes a reason. It also takes two checks in a row.
	lost := r.config.Lost()
	suspect := lost != h.lost || h.online != nil && !slices.Equal(online, h.online)
	ask := suspect || h.suspect
	h.lost, h.suspect = lost, suspect

	for _, cpu := range online {
		_, stayed := slices.BinarySearch(h.online, cpu)
		for _, s := range r.sources {
			if ask && s.dropStalled(cpu) {
				stayed = false
			}
			err = cmp.Or(err, s.equip(cpu))
		}
		if !stayed {
			h.arrivals.Add(1)
		}
	}
	for _, cpu := range h.online {
		if _, stayed := slices.BinarySearch(online, cpu); !stayed {
			for _, s := range r.sources {
				s.drop(cpu)
			}
		}
	}
	h.online = online
	return err
}

// equip opens a CPU's ring if it has none.
func (s *source) equip(cpu int) (err error) {
	if cpu < len(s.rings) && s.rings[cpu] == nil {
		s.rings[cpu], err = s.open(cpu)
	}
	if errors.Is(err, unix.ENODEV) { // it has just gone offline
		return nil
	}
	return err
}

func (s *source) dropStalled(cpu int) bool {
	return cpu < len(s.rings) && s.rings[cpu] != nil && s.rings[cpu].stalled() && s.drop(cpu)
}

// drop closes a CPU's ring, unless it still holds records.
func (s *source) drop(cpu int) bool {
	if cpu >= len(s.rings) || s.rings[cpu] == nil || s.rings[cpu].waiting() > 0 {
		return false
	}
	_ = s.rings[cpu].Close() // it is of no use either way
	s.rings[cpu] = nil
	return true
}
