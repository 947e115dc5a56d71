package flow

import (
	"slices"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/instructions"
)

// Returns is the ways in which a call of a function can end.
type Returns struct {
	// Instructions are the return instructions that can have a probe.
	Instructions []uint64
	// Others are the other functions that hold some of them.
	Others []elffile.Symbol
	// Imports are the functions that it jumps to through the PLT or the GOT.
	Imports []elffile.Import
	// Departures are jumps through a pointer, at which the stack is as it was at the entry.
	Departures []uint64
	// Leaves is set if it may end by a jump to code that is not known, or at a return that can have no probe.
	Leaves bool
	// Doubtful is set if it has code that is not proven, or if one of Instructions may not end exactly one call.
	Doubtful bool
	// Foreign is set if other code jumps into the function past its start, and so ends at its returns too.
	Foreign bool
}

// Returns finds how a function ends.
func (p *Program) Returns(function elffile.Symbol) (r Returns) {
	w := p.Walk(function)
	own := w.Bodies[0]
	if own.Err != nil {
		return Returns{Leaves: true, Doubtful: true}
	}
	for _, b := range w.Bodies {
		r.Doubtful = r.Doubtful || b.hidesCode()
		before := len(r.Instructions)
		for n := range b.Instructions {
			r.add(b, n)
		}
		if b != own && len(r.Instructions) > before {
			r.Others = append(r.Others, b.Symbol)
		}
		// A call that comes back to the start by a tail call has two entries, and one return.
		r.Doubtful = r.Doubtful || b != own && slices.ContainsFunc(b.exits, func(e exit) bool { return e.to == own.Start })
	}
	for _, e := range w.lost {
		if imported, ok := p.file.StubImport(e.to); ok {
			r.Imports = append(r.Imports, imported)
		} else {
			r.Leaves = true
		}
	}
	r.Foreign = slices.ContainsFunc(p.referencesTo(own.Symbol), func(from reference) bool { return from.mark == joined && w.bodyAt(from.from) == nil })
	if next := p.symbolsUpTo(own.Start); next < len(p.symbols) && own.holds(p.symbols[next].Start) {
		r.Foreign = true
	}
	return r
}

func (r *Returns) add(b *Body, index int) {
	i := b.Instructions[index]
	frame := b.unwinding.FrameAt(i.Address)
	switch {
	case b.isLocalCall(i):
		r.Doubtful = true
	case i.Kind == instructions.Return && b.replacesReturnAddress(index):
		r.Leaves = true
	case i.Kind == instructions.Return && b.hazard(index) != instructions.None:
		r.Leaves = true
	case i.Kind == instructions.Return:
		r.Instructions = append(r.Instructions, i.Address)
		r.Doubtful = r.Doubtful || frame == elffile.FrameMade || b.followsPush(index)
	case i.Kind == instructions.IndirectJump && !b.IsSwitch(i):
		if imported, ok := b.program.file.ImportAt(i.Operand); ok && i.Loads {
			r.Imports = append(r.Imports, imported)
		} else if r.Leaves = true; b.hazard(index) == instructions.None {
			r.Departures = append(r.Departures, i.Address)
		}
	}
}

// IsSwitch reports whether an instruction is an indirect jump that stays in the function: its table says so, or the frame is still there.
func (b *Body) IsSwitch(i instructions.Instruction) bool {
	return i.Kind == instructions.IndirectJump && (b.switches[i.Address] || !i.Loads && b.unwinding.FrameAt(i.Address) == elffile.FrameMade)
}

// replacesReturnAddress reports whether the return at an index is a retpoline's, which jumps to a register.
func (b *Body) replacesReturnAddress(index int) bool {
	const store = 0x89
	return b.program.set != instructions.ARM64 && slices.ContainsFunc(b.before(index, 1), func(i instructions.Instruction) bool {
		x := b.x86(i)
		return x.Is(store) && x.OnStack() && x.Displacement == 0 && b.isCalledLocally(i.Address)
	})
}

func (b *Body) isCalledLocally(address uint64) bool {
	return slices.ContainsFunc(b.Instructions, func(i instructions.Instruction) bool { return b.isLocalCall(i) && i.Target == address })
}

// followsPush reports whether the return at an index goes to an address that has just been put there, which may be any.
func (b *Body) followsPush(index int) bool {
	const push, pushConstant, pushMemory, store = 0x50, 0x68, 0xff, 0x89
	return b.program.set != instructions.ARM64 && slices.ContainsFunc(b.before(index, 2), func(i instructions.Instruction) bool {
		x := b.x86(i)
		pushes := x.Is(push|x.Opcode&7) || x.Is(pushConstant) || x.Is(pushMemory) && x.Reg() == 6 || x.Is(store) && x.OnStack() && x.Displacement == 0
		return pushes && (i.End() == b.Instructions[index].Address || b.unwinding.FrameAt(i.Address) == elffile.FrameUnknown)
	})
}
