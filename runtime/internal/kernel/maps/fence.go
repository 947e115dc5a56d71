package maps

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// A Fence waits for the BPF programs that are under way.
type Fence struct {
	own  sync.Mutex // held while ktrace itself runs a program
	live atomic.Bool
	// starts counts the times that programs may have begun to run.
	starts atomic.Uint64
}

// SetLive says whether the kernel may be running any of the script's programs.
func (f *Fence) SetLive(live bool) {
	f.live.Store(live)
	f.starts.Add(1)
}

// Guard calls run, which fires a program in this process, so that Wait waits for it too.
func (f *Fence) Guard(run func() error) error {
	f.own.Lock()
	defer f.own.Unlock()
	f.starts.Add(1)
	return run()
}

// undisturbed reports whether read succeeded while none of the script's programs ran. It holds none of them up.
func (f *Fence) undisturbed(read func() error) bool {
	if !f.own.TryLock() {
		return false
	}
	starts := f.starts.Load()
	f.own.Unlock()
	return !f.live.Load() && read() == nil && f.starts.Load() == starts
}

// Wait returns once every firing that started before the call has ended.
func (f *Fence) Wait() error {
	f.own.Lock()
	live := f.live.Load()
	f.own.Unlock()
	if !live {
		return nil
	}
	if err := GracePeriod(); err != nil {
		return fmt.Errorf("wait for the running probes: %w", err)
	}
	return nil
}

// GracePeriod has the kernel call synchronize_rcu. Every probe runs inside an RCU read section.
func GracePeriod() error {
	// membarrier skips the wait on one CPU, and refuses on a kernel with nohz_full.
	const membarrierGlobal = 1
	if runtime.NumCPU() > 1 {
		if _, _, errno := unix.Syscall(unix.SYS_MEMBARRIER, membarrierGlobal, 0, 0); errno == 0 {
			return nil
		}
	}
	return updateMapOfMaps()
}

// updateMapOfMaps makes the kernel wait for the programs that may see the old element.
func updateMapOfMaps() error {
	element := &ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 4, MaxEntries: 1}
	inner, err := ebpf.NewMap(element)
	if err != nil {
		return err
	}
	defer inner.Close()
	outer, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.ArrayOfMaps, KeySize: 4, ValueSize: 4, MaxEntries: 1, InnerMap: element})
	if err != nil {
		return err
	}
	defer outer.Close()
	return outer.Put(uint32(0), inner)
}
