package elffile

import (
	"errors"
	"fmt"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// arena is memory that can be taken away from a parser. debug/dwarf cannot be
// told to stop, and a hostile file can make it loop or allocate without end. So
// it reads from here, and its next read after revoke is a panic that guard catches.
type arena struct {
	// mu guards regions, to which a parser can add while the watchdog runs.
	mu      sync.Mutex
	regions [][]byte
	size    int
	// trusted memory is never taken away.
	trusted bool
}

func (a *arena) allocate(size int) ([]byte, error) {
	region, err := unix.Mmap(-1, 0, max(size, 1), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.regions, a.size = append(a.regions, region), a.size+size
	return region[:size:size], nil
}

// mapFile is for trusted files only: a fault on a file system that hangs cannot be interrupted.
func (a *arena) mapFile(fd uintptr, size int) ([]byte, error) {
	region, err := unix.Mmap(int(fd), 0, size, unix.PROT_READ, unix.MAP_PRIVATE)
	if err == nil {
		a.regions = append(a.regions, region)
	}
	return region, err
}

func (a *arena) revoke() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, region := range a.regions {
		_ = unix.Mprotect(region, unix.PROT_NONE)
	}
}

func (a *arena) free() {
	for _, region := range a.regions {
		_ = unix.Munmap(region)
	}
	a.regions, a.size = nil, 0
}

// Limits on one step of parsing DWARF.
const (
	parseTime   = 20 * time.Second
	parseMemory = 512 << 20
)

// guard runs parse, which reads the arena, and ends it if it takes too much time or memory.
func (a *arena) guard(parse func() error) (err error) {
	const interval = 20 * time.Millisecond
	done, verdict := make(chan struct{}), make(chan error, 1)
	watchdog := time.AfterFunc(interval, func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for start, heap := time.Now(), heapSize(); time.Since(start) < parseTime && heapSize() < heap+parseMemory || a.trusted; {
			select {
			case <-done:
				verdict <- nil
				return
			case <-ticker.C:
			}
		}
		a.revoke()
		verdict <- errors.New("reading it takes too much time or memory")
	})
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("it is damaged: %v", cause)
		}
		if close(done); !watchdog.Stop() {
			if ended := <-verdict; ended != nil {
				err = ended
			}
		}
	}()
	return parse()
}

func heapSize() uint64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
