package unwind

import (
	"math/bits"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/binary/cfi"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// A State is where a thread is, as far as its registers are known.
type State struct {
	PC uint64
	// Registers is by cfi.Base. Known has a bit for each.
	Registers [cfi.CFA]uint64
	Known     uint64
	// Exact is set if PC is no return address, AtEntry if it is a function's first instruction, and Guessed if nothing vouches for it.
	Exact, AtEntry, Guessed bool
}

// A Stack is the memory that a walk reads: a probe's copy, or the process itself.
type Stack interface {
	Word(address uint64) (word uint64, mapped bool)
}

// A walker does in user space what stack_unwind.h does at a probe. It serves a probe's copy, a blocked thread and a parked goroutine alike.
type walker struct {
	State
	arch  *cfi.Arch
	stack Stack
	// ruleAt returns the rule of an address, or why a walk ends there.
	ruleAt func(address uint64) (cfi.Rule, object.StackEnd)
	// jit, if there is one, is offered the frames that have no rule.
	jit interp.Stepper
	// inFile is set if the first address is known to be code.
	inFile bool
	// These are a uretprobe's.
	trampoline uint64
	hijacked   []returnInstance

	cfa         uint64
	interrupted bool
	// starved is set once the walk has come through a file that could not be read.
	starved bool
}

type returnInstance struct{ Stack, Address uint64 }

var hostArch = map[string]*cfi.Arch{"amd64": cfi.AMD64, "arm64": cfi.ARM64}[runtime.GOARCH]

// addressMask takes arm64's signature off a return address. The first thread's stack is at the top of the address space.
var addressMask = sync.OnceValue(func() uint64 {
	const onStack = 25        // AT_RANDOM
	entries, _ := unix.Auxv() // without them the usual size will do
	for _, entry := range entries {
		if entry[0] == onStack {
			return 1<<bits.Len64(uint64(entry[1])) - 1
		}
	}
	return 1<<48 - 1
})

func newWalker(state State, stack Stack, ruleAt func(uint64) (cfi.Rule, object.StackEnd)) *walker {
	return &walker{State: state, arch: hostArch, stack: stack, ruleAt: ruleAt}
}

// goesOn is the StackEnd of a step that has found a caller.
const goesOn = object.EndUntold

// walk returns the frames from PC on, with the flags of object.StackExact and its kin. The first has none.
func (w *walker) walk(limit int) (frames []uint64, end object.StackEnd) {
	const maxJITSteps = 1 << 16 // a stub adds no frame
	w.interrupted = w.Known&1 != 0
	for steps := 0; end == goesOn; {
		if len(frames) >= limit {
			return frames, object.EndLimit
		}
		address := w.PC
		if !w.Exact {
			address-- // a call can be the last instruction of its function
		}
		var rule cfi.Rule
		switch rule, end = w.ruleAt(address); {
		case end == object.EndNoTable:
			w.starved = true
		case end != goesOn && len(frames) > 0 && w.Guessed:
			return frames, object.EndNoRule
		case end != goesOn && (len(frames) > 0 || !w.inFile):
			return frames, end
		}
		if words, left := w.leaveJIT(rule); left {
			frames, end = append(frames, words...), goesOn
			if steps++; len(frames) > limit || steps > maxJITSteps {
				return frames[:min(len(frames), limit)], object.EndLimit
			}
			continue
		}
		frame := w.PC
		if w.Exact || rule.Kind == cfi.Signal {
			frame |= object.StackExact
		}
		if w.Guessed {
			frame |= object.StackGuessed
		}
		frames, end = append(frames, frame), w.leave(rule)
	}
	if end == object.EndNoRule && w.starved {
		end = object.EndNoTable
	}
	return frames, end
}

func (w *walker) leaveJIT(rule cfi.Rule) (words []uint64, left bool) {
	if w.jit == nil || rule.Kind != cfi.None {
		return nil, false
	}
	words, caller, left := w.jit.Leave(interp.Registers{PC: w.PC, SP: w.Registers[cfi.SP], FP: w.Registers[cfi.FP], Interrupted: w.Exact})
	if !left {
		return nil, false
	}
	if w.Guessed && len(words) > 0 {
		words[0] |= object.StackGuessed
	}
	if w.arch == cfi.ARM64 {
		caller.PC &= addressMask()
	}
	guessed := caller.Guessed || w.Guessed && len(words) == 0
	w.State, w.interrupted = Parked(caller.PC, caller.SP, caller.FP), false
	w.Guessed = guessed
	return words, true
}

func (w *walker) register(base cfi.Base) (uint64, bool) {
	if base >= cfi.CFA {
		return w.cfa, base == cfi.CFA
	}
	return w.Registers[base], w.Known>>base&1 != 0
}

// at returns the value at a place, or why there is none.
func (w *walker) at(base cfi.Base, load bool, offset int32) (uint64, object.StackEnd) {
	value, known := w.register(base)
	if !known {
		return 0, object.EndNoRule
	}
	if value += uint64(offset); load {
		if value, known = w.stack.Word(value); !known {
			return 0, object.EndNoTable // the probe would have had the rest of the stack
		}
	}
	return value, goesOn
}

func (w *walker) leave(rule cfi.Rule) object.StackEnd {
	result, isKnown := w.register(0)
	switch {
	case rule.Kind == cfi.Outermost, rule.Kind == cfi.Clone && isKnown && result == 0:
		return object.EndOutermost
	case rule.Kind == cfi.Signal:
		return w.leaveSignal()
	case rule.Kind != cfi.None && rule.Kind != cfi.Switched:
		if end := w.apply(rule); end != object.EndNoRule {
			return end
		}
	}
	return w.followFramePointer(rule.Kind == cfi.Switched)
}

func (w *walker) apply(rule cfi.Rule) (end object.StackEnd) {
	if w.cfa, end = w.at(rule.CFA.Base, rule.CFA.Load, rule.CFAOffset); end != goesOn {
		return end
	}
	w.cfa += uint64(rule.CFA.Offset)
	pc, end := w.at(rule.PC.Base, rule.PC.Load, int32(rule.PC.Offset))
	if end != goesOn {
		return end
	}
	if w.arch == cfi.ARM64 && !rule.PC.Load && pc == 0 {
		return object.EndOutermost
	}
	var registers [cfi.CFA]uint64
	var known uint64
	for i, place := range []cfi.Place{rule.SP, rule.FP, rule.BX} {
		base := cfi.SP + cfi.Base(i)
		if place.Base == cfi.Same {
			place.Base = base
		}
		if value, end := w.at(place.Base, place.Load, int32(place.Offset)); end == goesOn {
			registers[base], known = value, known|1<<base
		}
	}
	if w.arch == cfi.ARM64 {
		pc &= addressMask()
	}
	w.PC, w.Registers, w.Known = w.unhijacked(pc), registers, known
	w.Exact, w.interrupted, w.AtEntry, w.Guessed = rule.Kind == cfi.Preempted, false, false, false
	return goesOn
}

// unhijacked returns the return address that a uretprobe has replaced by pc, or else pc.
func (w *walker) unhijacked(pc uint64) uint64 {
	stack := w.cfa - uint64(w.arch.ReturnAddressSize)
	for _, instance := range w.hijacked {
		if pc != w.trampoline || instance.Stack == 0 {
			break
		}
		if instance.Stack == stack || instance.Stack > stack && w.arch == cfi.ARM64 {
			return instance.Address
		}
	}
	return pc
}

func (w *walker) followFramePointer(switched bool) object.StackEnd {
	const largestFrame = 16 << 20
	if w.AtEntry {
		return w.apply(w.arch.Frameless(0))
	}
	sp, knowsSP := w.register(cfi.SP)
	fp, knowsFP := w.register(cfi.FP)
	guessed := !switched || w.interrupted
	switch {
	case knowsFP && fp == 0 && switched:
		return object.EndOutermost
	case !knowsFP || fp == 0 || fp%8 != 0 || knowsSP && !switched && fp-sp > largestFrame:
		return object.EndNoRule
	}
	end := w.apply(w.arch.ByFramePointer())
	if end == object.EndNoTable && !switched {
		return object.EndNoRule
	}
	w.Guessed = guessed
	return end
}

// amd64Context lists DWARF's numbers of the registers in x86-64's signal frame.
var amd64Context = []int{8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16}

func (w *walker) leaveSignal() object.StackEnd {
	offset, count := int32(40), len(amd64Context)
	if w.arch == cfi.ARM64 {
		offset, count = 312, 33
	}
	var registers [cfi.CFA]uint64
	var known uint64
	for i := range count {
		value, end := w.at(cfi.SP, true, offset+int32(8*i))
		if end != goesOn {
			return end
		}
		number := i
		if w.arch == cfi.AMD64 {
			number = amd64Context[i]
		}
		if i == count-1 {
			w.PC = value
		} else {
			base := w.arch.Base(uint64(number))
			registers[base], known = value, known|1<<base
		}
	}
	w.Registers, w.Known = registers, known
	w.Exact, w.interrupted, w.AtEntry, w.Guessed = true, true, false, false
	return goesOn
}
