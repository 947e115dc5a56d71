package unwind

import (
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/binary/cfi"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
	"github.com/ktrace/ktrace/runtime/internal/stack/symbol"
)

// A Process is one whose stacks are walked from outside, while it runs. Whoever walks a
// thread must make sure afterwards that it has not moved. It is not safe for concurrent use.
type Process struct {
	Memory *proc.Memory
	Code   symbol.Memory

	unwinder *Unwinder
	ruleAt   func(address uint64) (cfi.Rule, object.StackEnd)
	// rules spares the files' keys, since the threads of a process have most addresses in common.
	rules map[uint64]cfi.Rule

	searched bool
	build    uint32
	instance interp.Instance
}

// Open takes the memory of a process, and the boot time of its threads' registers.
func (u *Unwinder) Open(pid uint32, memory *proc.Memory, time, hint uint64) *Process {
	u.ownStore.Do(func() {
		if u.loader.store == nil {
			u.loader.store = newStore(new(shared), make([]uint32, storeWords), func() error { return nil })
		}
	})
	p := &Process{Memory: memory, Code: u.processes.Memory(pid, time, hint), unwinder: u, rules: map[uint64]cfi.Rule{}}
	p.ruleAt = u.rulesFor(&p.Code, 0, 0)
	return p
}

// Walk returns the native frames from a state on.
func (p *Process) Walk(state State, limit int) Rest { return p.walk(state, limit, nil) }

func (p *Process) walk(state State, limit int, jit interp.Stepper) (rest Rest) {
	p.unwinder.using.RLock()
	defer p.unwinder.using.RUnlock()
	if !p.unwinder.isClosed {
		w := newWalker(state, p.Memory, p.rule)
		w.jit = jit
		rest.Frames, rest.End = w.walk(limit)
	}
	if len(rest.Frames) == 0 {
		rest.Frames = []uint64{state.PC}
	}
	if rest.Frames[0] &^= object.StackExact; !state.Exact {
		rest.Frames[0] |= object.StackReturn
	}
	if rest.End == object.EndNoTable || rest.End == goesOn {
		rest.End = object.EndUnreadable
	}
	return rest
}

func (p *Process) rule(address uint64) (cfi.Rule, object.StackEnd) {
	if rule, known := p.rules[address]; known {
		return rule, goesOn
	}
	rule, end := p.ruleAt(address)
	if end == goesOn {
		p.rules[address] = rule
	}
	return rule, end
}

// Interpreter returns the first one that the process has mapped, or nil.
func (p *Process) Interpreter() (build uint32, instance interp.Instance) {
	if p.searched {
		return p.build, p.instance
	}
	p.searched = true
	for address, code := range p.Code.Files {
		number := p.unwinder.BuildOf(code)
		interpreters, base := p.unwinder.loader.interpreters, address-code.Offset
		known := interpreters.Build(number)
		if known.Build == nil || !interpreters.Learn(number, p.Memory, base) || known.Unknown() != "" {
			continue
		}
		// A file can have several segments of code.
		if loop := known.ForProbes(); code.Offset < loop.CodeEnd && code.Offset+pageOfAnySize > loop.CodeStart {
			p.build, p.instance = number, known.Open(interp.Process{Memory: p.Memory, Base: base, Functions: &interpreters.Functions})
			break
		}
	}
	return p.build, p.instance
}

const pageOfAnySize = 64 << 10

// WalkMixed is Walk, with the frames of the thread's interpreter.
func (p *Process) WalkMixed(state State, threadPointer uint64, isMain bool, limit int) Rest {
	build, instance := p.Interpreter()
	jit, _ := instance.(interp.Stepper)
	rest := p.walk(state, limit, jit)
	rest.Interpreted = &Interpreted{Build: build}
	soloist, isSoloist := instance.(interp.Soloist)
	if walker, walks := instance.(interp.Walker); walks && (!isSoloist || soloist.RunsOn(isMain, state.Registers[cfi.SP])) {
		rest.Interpreted.Words, rest.Interpreted.End = walker.Walk(threadPointer, limit)
	} else if instance != nil {
		rest.Interpreted.End = object.EndOutermost
	}
	return rest
}

// Forget makes later walks see the memory as it is then.
func (p *Process) Forget() {
	p.Memory.Forget()
	p.searched = false
}

// amd64Saved lists where x86-64's pt_regs has each register, by DWARF's number.
var amd64Saved = []int{10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0}

// Saved returns the state of a thread from its struct pt_regs.
func Saved(registers []uint64) State {
	const amd64PC, arm64PC = 16, 32
	s := State{Exact: true}
	if hostArch == cfi.ARM64 {
		s.PC = registers[arm64PC]
		for number, value := range registers[:arm64PC] {
			s.set(hostArch.Base(uint64(number)), value)
		}
		return s
	}
	s.PC = registers[amd64PC]
	for number, index := range amd64Saved {
		s.set(hostArch.Base(uint64(number)), registers[index])
	}
	return s
}

// Parked returns the state of a coroutine that has called its scheduler, where pc is the address that it will return to.
func Parked(pc, sp, fp uint64) State {
	s := State{PC: pc}
	s.set(cfi.SP, sp)
	s.set(cfi.FP, fp)
	return s
}

func (s *State) set(base cfi.Base, value uint64) { s.Registers[base], s.Known = value, s.Known|1<<base }

// threadReport is struct kt_thread_report: a task that an iterator has reached.
type threadReport struct {
	Type, PID, TID, Limit uint32
	Time, Cookie, Runs    uint64
	ThreadPointer, Mixed  uint64
	Registers             [34]uint64
}

func (u *Unwinder) finishThreads() {
	// The threads of one process come together, and share what has been read of its files.
	var last *threadReport
	var process *Process
	for {
		select {
		case r := <-u.threads:
			state := Saved(r.Registers[:])
			const together = 1e9
			if last == nil || last.PID != r.PID || r.Time-last.Time > together || process.Memory.Err() != nil {
				u.catchUp()
				last, process = r, u.Open(r.PID, proc.OpenMemory(int(r.TID)), r.Time, state.PC)
			}
			u.cookies.finish(r.Cookie, process.walkReported(r, state), r.Time)
		case <-u.closing:
			return
		}
	}
}

func (p *Process) walkReported(r *threadReport, state State) (rest Rest) {
	if p.Memory.Forget(); r.Mixed != 0 {
		rest = p.WalkMixed(state, r.ThreadPointer, r.TID == r.PID, int(r.Limit))
	} else {
		rest = p.Walk(state, int(r.Limit))
	}
	if runs, known := proc.Runs(int(r.PID), int(r.TID)); !known || runs != r.Runs {
		return Rest{Frames: []uint64{state.PC}, End: object.EndMoved}
	}
	return rest
}
