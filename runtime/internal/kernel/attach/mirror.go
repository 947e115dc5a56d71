package attach

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"sync"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// The names in bpf/cc/support/mirror.h.
const (
	mapMirror = "kt_mirror"
	varWanted = "kt_mirror_wanted"
	threadKey = uint64(math.MaxUint64)
	wantedBit = 1 << 63
)

// tracedProcess returns the one process that the run is about, or 0.
func (p *Probes) tracedProcess() int {
	if len(p.options.PIDs) == 1 {
		return p.options.PIDs[0]
	}
	return p.options.Child
}

// file is the relocation of a file whose variables the program reads.
func (f patcher) file(build string) (patch, error) {
	if f.program.Mirrors() && f.probes.tracedProcess() == 0 {
		return patch{}, errors.New("it reads a program's variables, which takes one process: give -p or -c")
	}
	identity, err := f.probes.options.Finder.Programs().BuildIdentity(build)
	return constant(identity), err
}

// A Mirror lets the blocks that ktrace runs itself read the traced process, which goes on running.
//
// Such a block reads copies of the process's pages. Which ones it needs may depend on what others hold, so it
// is first rehearsed, with maps of its own and no output, until it misses none. The zero value is ready for use.
type Mirror struct {
	mu         sync.Mutex
	rehearsals map[*Site]*rehearsal
	opened     []io.Closer
}

// A rehearsal is a copy of a site's program that changes nothing.
type rehearsal struct {
	program *ebpf.Program
	// variables is its own copy of the section that has varWanted, and fresh what that holds as it starts.
	variables *ebpf.Map
	fresh     []byte
	wanted    *ebpf.VariableSpec
}

// Around calls run, which fires a site, while the pages that the site reads are at hand.
func (m *Mirror) Around(p *Probes, site *Site, run func() error) error {
	if !slices.ContainsFunc(site.Programs, (*object.Program).Mirrors) || p.maps[mapMirror] == nil {
		return run()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	r, err := m.rehearsalOf(p, site)
	if err != nil {
		return err
	}
	thread := proc.LiveThread(p.tracedProcess())
	pages := copies{table: p.maps[mapMirror], memory: proc.OpenMemory(thread), byKey: map[uint64][]byte{}}
	if err = pages.table.Put(threadKey, uint64(thread)); err == nil {
		err = r.gather(&pages)
	}
	if err == nil {
		err = run()
	}
	return errors.Join(err, pages.release())
}

// gather rehearses until nothing is missed, or there is no more room. What is still missing then reads as a fault.
func (r *rehearsal) gather(pages *copies) error {
	variables := make([]byte, len(r.fresh))
	for known := -1; known < len(pages.byKey); {
		known = len(pages.byKey)
		if err := r.variables.Put(uint32(0), r.fresh); err != nil {
			return err
		}
		if _, err := r.program.Run(new(ebpf.RunOptions)); err != nil {
			return err
		}
		if err := r.variables.Lookup(uint32(0), variables); err != nil {
			return err
		}
		for word := range slices.Chunk(variables[r.wanted.Offset:][:r.wanted.Size()], 8) {
			if key := binary.NativeEndian.Uint64(word); key != 0 {
				if err := pages.add(key &^ wantedBit); err != nil {
					return fmt.Errorf("copy the process's memory: %w", err)
				}
			}
		}
	}
	// A process that has ended only has nothing to read.
	if err := pages.memory.Err(); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("read the process's memory: %w", err)
	}
	return nil
}

func (m *Mirror) rehearsalOf(p *Probes, site *Site) (*rehearsal, error) {
	if r := m.rehearsals[site]; r != nil {
		return r, nil
	}
	spec, err := p.assemble(byKtrace, p.loadOf(site).parts[atEntry])
	if err != nil {
		return nil, err
	}
	own := map[string]*ebpf.Map{}
	for i := range spec.Instructions {
		if err := m.disarm(p, &spec.Instructions[i], own); err != nil {
			return nil, err
		}
	}
	r := &rehearsal{wanted: p.spec.Variables[varWanted]}
	if r.wanted == nil || own[r.wanted.SectionName] == nil {
		return nil, errors.New("the object is damaged: it lacks " + varWanted)
	}
	r.variables = own[r.wanted.SectionName]
	r.fresh = make([]byte, r.variables.ValueSize())
	if state := p.spec.Variables[object.VarState]; state != nil && state.SectionName == r.wanted.SectionName {
		binary.NativeEndian.PutUint32(r.fresh[state.Offset:], uint32(object.Live))
	}
	var options ebpf.ProgramOptions
	if needsRelocation(spec.Instructions) {
		if options.KernelTypes, err = p.layouts(); err != nil {
			return nil, err
		}
	}
	if r.program, err = loadProgram(p.options.Finder.Kernel(), spec, options); err != nil {
		return nil, err
	}
	if m.opened = append(m.opened, r.program); m.rehearsals == nil {
		m.rehearsals = map[*Site]*rehearsal{}
	}
	m.rehearsals[site] = r
	return r, nil
}

// disarm keeps an instruction from having an effect outside the rehearsal.
func (m *Mirror) disarm(p *Probes, instruction *asm.Instruction, own map[string]*ebpf.Map) (err error) {
	if instruction.IsBuiltinCall() {
		switch asm.BuiltinFunc(instruction.Constant) {
		case asm.FnProbeWriteUser:
			return errors.New("write_user cannot write to another process")
		case asm.FnPerfEventOutput, asm.FnSendSignal, asm.FnSendSignalThread, asm.FnTracePrintk, asm.FnTraceVprintk:
			*instruction = asm.Mov.Imm(asm.R0, 0).WithMetadata(instruction.Metadata)
		}
		return nil
	}
	if !instruction.IsLoadFromMap() {
		return nil
	}
	var name string
	for known, created := range p.maps {
		if instruction.Map() == created {
			name = known
		}
	}
	spec := p.spec.Maps[name]
	if spec == nil || name == mapMirror || spec.Flags&unix.BPF_F_RDONLY_PROG != 0 {
		return nil
	}
	if own[name] == nil {
		const fewKeys = 1024
		empty := *spec
		empty.Contents, empty.MaxEntries = nil, p.maps[name].MaxEntries()
		if slices.Contains([]ebpf.MapType{ebpf.Hash, ebpf.PerCPUHash, ebpf.LRUHash, ebpf.LRUCPUHash}, spec.Type) {
			empty.MaxEntries = min(empty.MaxEntries, fewKeys)
		}
		if own[name], err = ebpf.NewMap(&empty); err != nil {
			return err
		}
		m.opened = append(m.opened, own[name])
	}
	return instruction.AssociateMap(own[name])
}

// Close unloads the rehearsals.
func (m *Mirror) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, opened := range m.opened {
		opened.Close()
	}
	m.opened, m.rehearsals = nil, nil
}

// copies holds the pages that one firing reads.
type copies struct {
	table  *ebpf.Map
	memory *proc.Memory
	byKey  map[uint64][]byte
}

// add copies the pages of a key, if there is room. One that the process lacks cannot be read in the copy either.
func (c *copies) add(key uint64) error {
	if c.byKey[key] != nil || len(c.byKey)+1 >= int(c.table.MaxEntries()) {
		return nil
	}
	size := uint64(os.Getpagesize())
	pages, err := unix.Mmap(-1, 0, int((key%size+1)*size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	c.byKey[key] = pages
	address := key - key%size
	for page := range slices.Chunk(pages, int(size)) {
		if !c.memory.Read(page, address) {
			err = cmp.Or(err, unix.Mprotect(page, unix.PROT_NONE))
		}
		address += size
	}
	return cmp.Or(err, c.table.Put(key, uint64(uintptr(unsafe.Pointer(&pages[0])))))
}

func (c *copies) release() (err error) {
	for key, pages := range c.byKey {
		if failure := c.table.Delete(key); !errors.Is(failure, ebpf.ErrKeyNotExist) {
			err = cmp.Or(err, failure)
		}
		err = cmp.Or(err, unix.Munmap(pages))
	}
	return err
}
