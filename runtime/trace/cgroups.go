package trace

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/system/container"
	"github.com/ktrace/ktrace/runtime/internal/kernel/maps"
)

const cgroupBucketBits = 10

// cgroupSet is struct kt_cgroup_set.
type cgroupSet struct {
	chosen  [1 << cgroupBucketBits][4]atomic.Uint64
	decided atomic.Uint64
	early   [1024]atomic.Uint64
}

// cgroupFilter tells the probes which cgroups to trace.
type cgroupFilter struct {
	memory []byte
	set    *cgroupSet
	// early counts the firings in a chosen cgroup before the probes knew, and unplaced the cgroups that they were never told of.
	early, unplaced atomic.Uint64
}

func (o *Options) selector() container.Selector {
	return container.Selector{Cgroups: o.Cgroups, Containers: o.Containers, Pods: o.Pods}
}

func processesIn(selector container.Selector) ([]int, error) {
	tracker, err := container.Open(selector)
	if err != nil {
		return nil, err
	}
	pids := tracker.Processes()
	if slices.Sort(pids); len(pids) == 0 {
		return nil, fmt.Errorf("its program is looked up in what matches %s, and nothing that runs does", selector)
	}
	return pids, nil
}

// openContainers returns nil for a run that neither chooses nor names any.
func openContainers(s *settings, opened *closers) (*container.Tracker, error) {
	if s.selector().IsEmpty() && !s.manifest.Containers {
		return nil, nil //nolint:nilnil // see above
	}
	tracker, err := container.Open(s.selector())
	if err != nil {
		return nil, err
	}
	opened.add(tracker)
	if !s.selector().IsEmpty() && !tracker.ChoosesAny() {
		s.warn(&diag.Message{Text: "nothing matches " + s.selector().String() + " yet; what starts later will be traced"})
	}
	return tracker, nil
}

// watch starts the tracker, if there is one.
func (f *cgroupFilter) watch(s *settings, tracker *container.Tracker, followed *ebpf.Map, warn func(string), opened *closers) (err error) {
	switch {
	case tracker == nil:
		return nil
	case s.selector().IsEmpty() || followed == nil: // no probe fires in a task
		return tracker.Watch(nil, warn)
	case uintptr(followed.ValueSize()) < object.FollowedBytes+unsafe.Sizeof(cgroupSet{}):
		return errors.New("the script was compiled by a ktrace that could not choose containers: compile it again")
	}
	if f.memory, err = maps.Mmap(followed); err != nil {
		return err
	}
	f.set = (*cgroupSet)(unsafe.Pointer(&f.memory[object.FollowedBytes]))
	opened.add(f)
	opened.add(tracker) // before the memory goes
	return tracker.Watch(f, warn)
}

// Decide implements container.Filter.
func (f *cgroupFilter) Decide(id uint64, chosen bool) {
	if chosen && !f.replace(id, 0, id) {
		f.unplaced.Add(1)
	}
	f.set.decided.Store(max(f.set.decided.Load(), id))
	if count := f.set.early[id%uint64(len(f.set.early))].Swap(0); chosen {
		f.early.Add(count)
	}
}

// Forget implements container.Filter.
func (f *cgroupFilter) Forget(id uint64) { f.replace(id, id, 0) }

func (f *cgroupFilter) replace(id, old, with uint64) bool {
	bucket := &f.set.chosen[id*0x9e3779b97f4a7c15>>(64-cgroupBucketBits)]
	for i := range bucket {
		if bucket[i].CompareAndSwap(old, with) {
			return true
		}
	}
	return false
}

// Close releases the probes' memory.
func (f *cgroupFilter) Close() error { return unix.Munmap(f.memory) }
