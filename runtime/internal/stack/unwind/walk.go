package unwind

import (
	"encoding/binary"
	"math/bits"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/binary/cfi"
)

// stackCopy is struct kt_stack_copy: the state of a walk that the probe could not finish.
type stackCopy struct {
	Type, PID                    uint32
	Time, Cookie, File, Size, PC uint64
	Known                        uint64
	Registers                    [cfi.CFA]uint64
	Trampoline                   uint64
	Hijacked                     [64]struct{ Stack, Address uint64 }
	Start                        uint64
	Limit                        uint32
	Exact, AtEntry               bool
	Guessed, _                   bool
}

// A walker does to a copy of a stack what stack_unwind.h does to the stack itself.
type walker struct {
	stackCopy
	arch  *cfi.Arch
	stack []byte
	// ruleAt returns the rule of an address, or why a walk ends there.
	ruleAt func(address uint64) (cfi.Rule, object.StackEnd)

	cfa         uint64
	interrupted bool
	// starved is set once the walk has come through a file that could not be read.
	starved bool
}

// goesOn is the StackEnd of a step that has found a caller.
const goesOn = object.EndUntold

// walk returns the frames from PC on, with the flags of object.StackExact and its kin. The first has none.
func (w *walker) walk() (frames []uint64, end object.StackEnd) {
	w.interrupted = w.Known&1 != 0
	for end == goesOn {
		if len(frames) >= int(w.Limit) {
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
		case end != goesOn && (len(frames) > 0 || w.File == 0):
			return frames, end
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

func (w *walker) load(address uint64) (uint64, bool) {
	if offset := address - w.Start; offset < uint64(len(w.stack)) && len(w.stack[offset:]) >= 8 {
		return binary.NativeEndian.Uint64(w.stack[offset:]), true
	}
	return 0, false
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
		if value, known = w.load(value); !known {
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
	if w.arch == cfi.ARM64 { // without its signature; the stack is at the top of the address space
		pc &= 1<<bits.Len64(w.Start) - 1
	}
	w.PC, w.Registers, w.Known = w.unhijacked(pc), registers, known
	w.Exact, w.interrupted, w.AtEntry, w.Guessed = rule.Kind == cfi.Preempted, false, false, false
	return goesOn
}

// unhijacked returns the return address that a uretprobe has replaced by pc, or else pc.
func (w *walker) unhijacked(pc uint64) uint64 {
	stack := w.cfa - uint64(w.arch.ReturnAddressSize)
	for _, instance := range w.Hijacked {
		if pc != w.Trampoline || instance.Stack == 0 {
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
