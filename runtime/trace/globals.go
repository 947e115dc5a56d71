package trace

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/object"
	scriptmaps "github.com/ktrace/ktrace/runtime/internal/kernel/maps"
)

// globals are the variables that the programs share with user space. They are
// mapped, since a map system call would make the kernel skip probes.
type globals struct {
	state, exitCode    *atomic.Uint32
	counters           []atomic.Uint64
	generations, fired []atomic.Uint32
	// writers holds the threads of object.VarWriters. One goroutine at a time writes in the background.
	writers    []atomic.Uint32
	background sync.Mutex
	// writing holds each CPU's flag in object.MapWriting.
	writing []*atomic.Uint32

	sections map[string][]byte
}

func mapGlobals(manifest *object.Manifest, spec *ebpf.CollectionSpec, maps map[string]*ebpf.Map) (*globals, error) {
	g := &globals{sections: map[string][]byte{}}
	var err error
	find := func(name string) []byte {
		variable := spec.Variables[name]
		if variable == nil || err != nil {
			return nil
		}
		if g.sections[variable.SectionName] == nil {
			if g.sections[variable.SectionName], err = scriptmaps.Mmap(maps[variable.SectionName]); err != nil {
				return nil
			}
		}
		return g.sections[variable.SectionName][variable.Offset:][:variable.Size()]
	}
	g.state = &view[atomic.Uint32](find(object.VarState), 1)[0]
	g.exitCode = &view[atomic.Uint32](find(object.VarExitCode), 1)[0]
	g.writers = view[atomic.Uint32](find(object.VarWriters), 2)
	fired := find(object.VarFired)
	g.fired = view[atomic.Uint32](fired, len(fired)/4)
	g.counters = view[atomic.Uint64](find(object.VarCounters), len(manifest.Counters))
	g.generations = view[atomic.Uint32](find(object.VarGenerations), len(manifest.Maps))
	if flags := maps[object.MapWriting]; flags != nil && err == nil {
		err = g.mapWriting(flags)
	}
	if err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

func (g *globals) mapWriting(flags *ebpf.Map) error {
	memory, err := scriptmaps.Mmap(flags)
	g.sections[object.MapWriting] = memory
	for flag := range slices.Chunk(memory, int(flags.ValueSize())) {
		g.writing = append(g.writing, &view[atomic.Uint32](flag, 1)[0])
	}
	return err
}

// view returns count words of memory. An object leaves out a variable that its
// programs never change, and that reads as zeros.
func view[Word atomic.Uint32 | atomic.Uint64](memory []byte, count int) []Word {
	if count == 0 || len(memory) < count*int(unsafe.Sizeof(*new(Word))) {
		return make([]Word, count)
	}
	return unsafe.Slice((*Word)(unsafe.Pointer(&memory[0])), count)
}

// The writers.
const (
	deliveryWriter = iota
	backgroundWriter
)

// markWriter tells the probes that this goroutine is writing the output, so that they send no records of that.
func (g *globals) markWriter(writer int) (done func()) {
	runtime.LockOSThread()
	g.writers[writer].Store(uint32(unix.Gettid()) + 1)
	return func() {
		g.writers[writer].Store(0)
		runtime.UnlockOSThread()
	}
}

func (g *globals) exited() bool { return object.State(g.state.Load()) == object.Exited }

func (g *globals) hasFired(p *object.Program) bool {
	return p.Number >= len(g.fired) || g.fired[p.Number].Load() != 0
}

func (g *globals) generation(index int) uint32 { return g.generations[index].Load() }

// Close unmaps the variables. From then on they read as they last were.
func (g *globals) Close() (err error) {
	g.background.Lock()
	defer g.background.Unlock()
	state, exitCode := g.state.Load(), g.exitCode.Load()
	g.state, g.exitCode, g.writers = new(atomic.Uint32), new(atomic.Uint32), make([]atomic.Uint32, len(g.writers))
	g.state.Store(state)
	g.exitCode.Store(exitCode)
	g.counters, g.generations, g.fired = slices.Clone(g.counters), slices.Clone(g.generations), nil
	for _, memory := range g.sections {
		if memory != nil {
			err = errors.Join(err, unix.Munmap(memory))
		}
	}
	return err
}
