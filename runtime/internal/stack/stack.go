// Package stack turns the stacks that BPF programs capture into named frames.
//
// A Resolver does three things for a run. It turns on the unwind tables, and the CPU's
// branch records (LBR) where a self-test shows that they work. It listens to the
// kernel's sideband records of new code and processes, the sideband, to keep package symbol
// current. And it makes one stack of what a program captured: the LBR's calls, as far
// as they make sense, and the walk by tables or by frame pointers.
package stack

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/internal/binary/debuginfod"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
	"github.com/ktrace/ktrace/runtime/internal/stack/symbol"
	"github.com/ktrace/ktrace/runtime/internal/stack/unwind"
)

// Options describe a run.
type Options struct {
	// Use is all that the run's programs capture.
	Use object.StackUse
	// Mode is where user stacks come from: "auto" (or ""), "lbr", "cfi" or "fp".
	Mode string
	// PID is the process that is followed, with its descendants. If it is 0, the whole system is.
	PID int

	Vmlinux   string
	DebugDirs []string
	Demangle  bool
	DebugInfo bool

	Kernel *ktypes.Kernel
	// These may be nil, and are called from any goroutine.
	Warn, Note, Log, Status func(string)
}

func say(to func(string), format string, args ...any) {
	if to != nil {
		to(fmt.Sprintf(format, args...))
	}
}

// Resolver is the half of event.Names that deals in addresses. It is safe for concurrent use.
type Resolver struct {
	kernel       *symbol.Kernel
	processes    *symbol.Processes
	sideband     *sideband // nil if the programs capture no address
	lbr          *lbr      // nil if it is off
	unwinder     *unwind.Unwinder
	interpreters *interp.Set
	// byTables is set if the probes walk by unwind tables.
	byTables bool
	noted    sync.Map    // the texts of the notes so far
	advised  atomic.Bool // whether one was on a JIT
	options  Options
	tally    tally

	closing chan struct{}
	closed  sync.Once
}

// Open starts to follow the code that the run will see. Call it before any probe is live.
func Open(options Options) (_ *Resolver, err error) {
	symbols := symbol.Options{
		DebugDirs: options.DebugDirs, Demangle: options.Demangle, DebugInfo: options.DebugInfo, Warn: options.Warn,
		Servers: debuginfod.FromEnvironment(options.Status),
	}
	r := &Resolver{kernel: symbol.NewKernel(symbols), processes: symbol.NewProcesses(symbols), options: options, closing: make(chan struct{})}
	r.interpreters = newInterpreters()
	r.unwinder = unwind.New(r.processes, r.interpreters, options.DebugDirs)
	if options.Vmlinux != "" {
		if err := r.kernel.UseVmlinux(options.Vmlinux); err != nil {
			return nil, err
		}
	}
	r.lbr, err = chooseLBR(&options, r.kernel)
	if err == nil && options.Use != 0 {
		r.sideband, err = openSideband(options.Use, options.PID, r.kernel, r.processes)
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	if options.Use&(object.UsesKernelAddresses|object.UsesBranches) != 0 {
		go r.watchModules()
	}
	return r, nil
}

// Configure chooses the sources of user stacks, by the constants and the sizes of maps in spec.
func (r *Resolver) Configure(spec *ebpf.CollectionSpec) error {
	if o := &r.options; o.Use&object.UsesUserStack != 0 && o.Mode != "fp" {
		switch err := r.unwinder.Configure(spec, o.Kernel); {
		case err == nil:
			r.byTables = true
			say(o.Log, "user stacks are walked by unwind tables")
		case o.Mode == "cfi":
			return fmt.Errorf("--stacks cfi: %w; --stacks fp uses frame pointers", err)
		default:
			say(o.Log, "user stacks are walked by frame pointers: %v", err)
		}
	}
	if r.lbr == nil {
		return nil
	}
	return r.lbr.configure(spec)
}

// Start takes the maps of the spec that was configured. It calls expected only if there
// are tables to load, and returns when it has those of the files and processes that it gives.
func (r *Resolver) Start(created map[string]*ebpf.Map, expected func() (files []string, pids []int)) error {
	if !r.byTables {
		return nil
	}
	if r.options.Use&object.UsesInterpreters != 0 {
		if err := r.interpreters.Serve(created); err != nil {
			return err
		}
	}
	if err := r.unwinder.Start(created, func() { r.sideband.drain() }); err != nil {
		return err
	}
	// On a whole machine most files that are mapped never appear in a stack.
	r.sideband.onMap(func(pid uint32, path string, address, time uint64) {
		if r.options.PID != 0 || r.interpreters.Suspects(path) {
			r.unwinder.Prefetch(symbol.Place{PID: pid, Address: address}, path, time)
		}
	})
	files, pids := expected()
	for _, pid := range pids {
		r.processes.Scan(uint32(pid))
	}
	r.unwinder.Preload(files, r.processes.Mappings(func(pid uint32, path string) bool {
		return slices.Contains(pids, int(pid)) || r.interpreters.Suspects(path)
	}))
	return nil
}

// note says a thing once.
func (r *Resolver) note(text string) {
	if _, said := r.noted.LoadOrStore(text, true); !said {
		say(r.options.Note, "%s", text)
	}
}

// watchModules reads the kernel's symbols while the run starts, and again when its modules change.
func (r *Resolver) watchModules() {
	ticker := time.NewTicker(500 * time.Millisecond)
	defer ticker.Stop()
	for {
		r.kernel.Refresh()
		select {
		case <-r.closing:
			return
		case <-ticker.C:
		}
	}
}

// BranchSample returns the branch_sample_type that a hardware event needs for its samples to hold the LBR, or 0.
func (r *Resolver) BranchSample() uint64 {
	if r.lbr == nil {
		return 0
	}
	return r.lbr.filter
}

// Poll takes in every change so far. Call it before asking about events that are newer than the last call.
func (r *Resolver) Poll() {
	if r.sideband != nil {
		r.sideband.drain()
	}
	r.unwinder.Poll()
}

// Reopen is for when a CPU has come online, since its events ended when it left. Call it where Poll is called.
func (r *Resolver) Reopen() error {
	if r.sideband == nil {
		return nil
	}
	return r.sideband.reopen()
}

// Lost returns the number of the kernel's notices that did not fit their rings.
func (r *Resolver) Lost() uint64 {
	if r.sideband == nil {
		return 0
	}
	return r.sideband.lost.Load()
}

// Programs describes the BPF programs that have been seen so far, oldest first.
func (r *Resolver) Programs() []*event.Program { return r.kernel.Programs() }

// NeedsPrune reports whether so many processes have come and gone that Prune is worth its cost.
func (r *Resolver) NeedsPrune() bool {
	return r.processes.NeedsPrune() || r.unwinder.NeedsPrune()
}

// Keep saves from the next Prune the process of a user stack or symbol.
func (r *Resolver) Keep(data []byte) {
	b, _ := blob(data).cutInterpreted()
	if b.words() > object.UserStackHeader {
		r.processes.Keep(b.info().PID(), b.time())
	}
	if b.info().End() == object.EndCookie {
		r.unwinder.Keep(b.word(b.words() - 1))
	}
}

// Prune forgets the processes that ended before a boot time and were not kept.
func (r *Resolver) Prune(before uint64) {
	r.processes.Prune(before)
	r.unwinder.Prune(before)
}

// SetHurry says whether waiting for a debug file from a server would cost events.
func (r *Resolver) SetHurry(hurry bool) { r.processes.SetHurry(hurry) }

// Close releases the events and the files.
func (r *Resolver) Close() (err error) {
	r.closed.Do(func() {
		close(r.closing)
		if r.lbr != nil {
			r.lbr.close()
		}
		if r.sideband != nil {
			err = r.sideband.close()
		}
		err = errors.Join(err, r.unwinder.Close(), r.interpreters.Close())
		r.processes.Close()
		go r.kernel.Close() // it may be in the middle of reading kallsyms
	})
	return err
}
