// Package unwind gives the probes the tables by which they walk user stacks, finishes the
// walks that came to a file before its table did, and walks the threads that no probe is on.
//
// Tables are published by file, so the probes need nothing for each process. A file
// that is known in advance is loaded before the run starts. For any other, the first
// probes that meet it send a copy of their stack and put a cookie in its place. Each
// copy is walked as soon as it arrives, and its frames are kept under the cookie.
package unwind

import (
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/kernel/maps"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
	"github.com/ktrace/ktrace/runtime/internal/stack/symbol"
)

// Names in the object; see stack_unwinder.h.
const (
	mapShared = "kt_unwind_shared"
	mapTables = "kt_tables"
	mapRing   = "kt_unwind_ring"

	varMask        = "kt_table_mask"
	varSeed        = "kt_table_seed"
	varSeconds     = "kt_ctime_seconds"
	varNanoseconds = "kt_ctime_nanoseconds"
	varPageShift   = "kt_page_shift"
)

// Limits on the copies of stacks, in bytes. docs/reference/limits.md states them.
const (
	ringSize = 8 << 20
	// copyBudget bounds the copies that wait for their tables.
	copyBudget = 32 << 20
)

// Unwinder serves the probes of one run. It is safe for concurrent use.
type Unwinder struct {
	loader    loader
	inodes    inodeFinder
	processes *symbol.Processes
	// catchUp tells processes of every change so far.
	catchUp func()

	// using keeps mapped from being released under a late lookup.
	using    sync.RWMutex
	mapped   [][]byte
	isClosed bool
	// ownStore makes the store of an unwinder that serves no probe.
	ownStore sync.Once
	ring     *ringbuf.Reader
	// flushed is signalled once the ring has been read to its end, for the one caller that holds flushing.
	flushing sync.Mutex
	flushed  chan struct{}

	cookies cookies
	copies  chan []byte
	threads chan *threadReport
	// Each has a worker, so that an interpreter waits for no table.
	prefetches, announcements chan func()
	// failures counts, by the probes' key, the copies whose file could not be read.
	failures map[fileKey]int

	closing chan struct{}
	workers sync.WaitGroup
}

// New returns an unwinder that can walk threads. To serve probes too, Configure and Start it.
func New(processes *symbol.Processes, interpreters *interp.Set, debugDirs []string) *Unwinder {
	return &Unwinder{
		processes: processes, closing: make(chan struct{}),
		loader: loader{seed: fileKey(rand.Uint64()), debugDirs: debugDirs, interpreters: interpreters, builds: map[fileKey]uint32{}},
	}
}

// Configure turns the tables on in an object that is about to be loaded, or says why they cannot be used.
func (u *Unwinder) Configure(spec *ebpf.CollectionSpec, kernel *ktypes.Kernel) error {
	if spec.Maps[mapTables] == nil {
		return errors.New("the object is damaged: it lacks " + mapTables)
	}
	_, hasTree := kernel.Offset("mm_struct", "mm_mt")
	seconds, nanoseconds, hasTime := changeTime(kernel)
	if !hasTree || !hasTime {
		return errors.New("unwind tables need Linux 6.1 or later, with BTF")
	}
	for name, value := range map[string]uint64{
		varMask: storeWords - 1, varSeed: uint64(u.loader.seed), varSeconds: uint64(seconds), varNanoseconds: uint64(nanoseconds),
		varPageShift: uint64(bits.TrailingZeros(uint(os.Getpagesize()))),
	} {
		if variable := spec.Variables[name]; variable == nil || variable.Set(value) != nil {
			return fmt.Errorf("the object is damaged: it lacks %s", name)
		}
	}
	u.inodes.kernel = kernel
	tables := spec.Maps[mapTables]
	tables.ValueSize, tables.Key, tables.Value = uint32(4*(storeWords+ruleWords)), nil, nil
	spec.Maps[mapRing].MaxEntries = ringSize
	return nil
}

// changeTime finds the two parts of an inode's ctime, which was renamed in Linux 6.6 and split in 6.11.
func changeTime(kernel *ktypes.Kernel) (seconds, nanoseconds uint32, found bool) {
	for _, name := range []string{"i_ctime", "__i_ctime"} {
		if seconds, found = kernel.Offset("inode", name); found {
			return seconds, seconds + 8, true
		}
	}
	seconds, _ = kernel.Offset("inode", "i_ctime_sec")
	nanoseconds, found = kernel.Offset("inode", "i_ctime_nsec")
	return seconds, nanoseconds, found
}

// Start takes the object's maps once they exist. It calls catchUp before it asks the processes about a time.
func (u *Unwinder) Start(created map[string]*ebpf.Map, catchUp func()) (err error) {
	for _, name := range []string{mapShared, mapTables} {
		memory, err := maps.Mmap(created[name])
		if err != nil {
			return err
		}
		u.mapped = append(u.mapped, memory)
	}
	words := unsafe.Slice((*uint32)(unsafe.Pointer(&u.mapped[1][0])), storeWords)
	u.loader.store = newStore((*shared)(unsafe.Pointer(&u.mapped[0][0])), words, maps.GracePeriod)
	u.loader.store.shared.copyLimit.Store(copyBudget)
	if u.ring, err = ringbuf.NewReader(created[mapRing]); err != nil {
		return fmt.Errorf("read the ring of stack copies: %w", err)
	}
	const maxPrefetches = 1024
	u.catchUp, u.flushed, u.failures = catchUp, make(chan struct{}), map[fileKey]int{}
	// The budget keeps copies from filling up, but for those that CPUs make at the same moment.
	u.copies = make(chan []byte, copyBudget/smallestCopy)
	u.prefetches, u.announcements = make(chan func(), maxPrefetches), make(chan func(), maxPrefetches)
	u.threads = make(chan *threadReport, ringSize/unsafe.Sizeof(threadReport{}))
	u.workers.Go(u.readRing)
	u.workers.Go(u.finishThreads)
	u.workers.Go(u.finishCopies)
	u.workers.Go(func() { u.work(u.prefetches) })
	u.workers.Go(func() { u.work(u.announcements) })
	return nil
}

// Preload loads the tables of the vDSO, of some files, and of some processes' mappings. A file that cannot be read is passed over.
func (u *Unwinder) Preload(paths []string, mappings []symbol.Place) {
	var loading errgroup.Group
	loading.SetLimit(runtime.GOMAXPROCS(0))
	load := func(code symbol.Code) {
		loading.Go(func() error { return u.publish(code) })
	}
	load(symbol.Code{Path: proc.PathVDSO})
	for _, path := range paths {
		if file, err := proc.Open(path); err == nil {
			defer file.Close()
			load(symbol.Code{Path: path, File: file})
		}
	}
	for _, m := range mappings {
		if code := u.codeAt(m, proc.Now()); code.File != nil {
			load(code)
		}
	}
	_ = loading.Wait() // the first stack that needs the table will ask again
	for _, m := range mappings {
		if u.loader.interpreters.Serves() {
			u.announce(m, proc.Now())
		}
	}
}

// publish loads a table so that the probes find it.
func (u *Unwinder) publish(code symbol.Code) error {
	key, err := u.loader.load(code)
	if err != nil || code.File == nil || !code.File.HidesInode() {
		return err
	}
	node, err := u.inodes.find(code.File)
	if err != nil {
		return err
	}
	probes, err := u.loader.keyWith(code, &node)
	if err == nil && code.File.Unchanged() && !u.loader.store.has(probes) {
		u.loader.store.alias(probes, key)
	}
	return err
}

func (u *Unwinder) codeAt(at symbol.Place, time uint64) symbol.Code {
	memory := u.processes.Memory(at.PID, time, at.Address)
	code, _ := memory.Code(at.Address)
	return code
}

// Prefetch starts to load the table of what a process has just mapped. It never waits.
func (u *Unwinder) Prefetch(at symbol.Place, path string, time uint64) {
	offer := func(queue chan func(), job func()) {
		select {
		case queue <- job:
		default:
		}
	}
	if u.loader.interpreters.Suspects(path) {
		offer(u.announcements, func() { u.announce(at, time) })
	}
	offer(u.prefetches, func() {
		if code := u.codeAt(at, time); code.File != nil {
			_ = u.publish(code) // as in Preload
		}
	})
}

func (u *Unwinder) work(queue chan func()) {
	for {
		select {
		case job := <-queue:
			job()
		case <-u.closing:
			return
		}
	}
}

// Close stops the unwinder. The frames of the cookies so far stay.
func (u *Unwinder) Close() (err error) {
	close(u.closing)
	if u.ring != nil {
		err = u.ring.Close()
	}
	u.workers.Wait()
	u.using.Lock()
	defer u.using.Unlock()
	for _, memory := range u.mapped {
		err = errors.Join(err, unix.Munmap(memory))
	}
	u.mapped, u.isClosed = nil, true
	return errors.Join(err, u.inodes.Close())
}
