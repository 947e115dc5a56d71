package instructions

import "slices"

// IsEmulated reports whether every kernel carries the instruction out itself after a uprobe. Any other it single-steps, at four times the cost.
func (x *X86) IsEmulated() bool {
	const push, nop = 0x50, 0x90
	switch kind := x.kind(); {
	case x.hazard() != None || x.Encoding != Legacy:
		return false
	case x.Is(push | x.Opcode&7):
		return x.Len == 1 || x.Len == 2 && x.rex == 0x40|rexB
	case kind == Conditional:
		return x.Map == 1 || x.Opcode&0xf0 == 0x70
	default:
		return kind == Jump || kind == Call || x.Is(nop) && x.Len == 1
	}
}

// Effect is all that some instructions do, if they touch no memory and cannot fault.
type Effect struct {
	// Grown is how far they lower the stack pointer.
	Grown int64
	// Overwritten names the other registers that they may change, as the kernel does. No unwind rule uses any of them.
	Overwritten []string
}

// Then adds the effect of later instructions.
func (e Effect) Then(later Effect) Effect {
	return Effect{e.Grown + later.Grown, slices.Concat(e.Overwritten, later.Overwritten)}
}

// scratchRegisters has the registers that a callee need not keep, by number.
var scratchRegisters = [16]string{"ax", "cx", "dx", 6: "si", "di", "r8", "r9", "r10", "r11"}

// Effect knows the 64-bit instructions that functions often start with.
func (x *X86) Effect() (_ Effect, known bool) {
	const flags, stackPointer, add, subtract, compare = "flags", 4, 0, 5, 7
	op := x.Opcode
	reg, rm := x.Registers()
	sets := func(number byte) (Effect, bool) {
		return Effect{Overwritten: []string{scratchRegisters[number], flags}}, scratchRegisters[number] != ""
	}
	compares := Effect{Overwritten: []string{flags}}
	withConstant := x.Is(0x81) || x.Is(0x83)
	switch {
	case !x.wide || x.Encoding != Legacy:
		return Effect{}, false
	case x.Map == 1 && op == 0x1e && x.ModRM == 0xfa && x.repeat == 0xf3, x.isTransparent(): // the first is endbr64
		return Effect{}, true
	case x.lock || x.repeat != 0:
		return Effect{}, false
	case x.Is(0x8d): // lea
		return sets(reg)
	case x.InMemory():
		return Effect{}, false
	case withConstant && rm == stackPointer && x.rex&rexW != 0 && x.Reg() == subtract:
		return Effect{x.Immediate, compares.Overwritten}, true
	case withConstant && rm == stackPointer && x.rex&rexW != 0 && x.Reg() == add:
		return Effect{-x.Immediate, compares.Overwritten}, true
	case x.Map == 1 && op&0xf6 == 0xb6, x.Is(0x63), x.Is(0x8b): // movzx, movsx, mov
		return sets(reg)
	case x.Map != 0:
		return Effect{}, false
	case 0x38 <= op && op <= 0x3d, op == 0x84, op == 0x85, op == 0xa8, op == 0xa9, op&0xfe == 0xf6 && x.Reg() == 0, (withConstant || op == 0x80) && x.Reg() == compare:
		return compares, true
	case op < 0x38 && op&7 == 3:
		return sets(reg)
	case op < 0x38 && op&7 == 1, withConstant, op == 0x89, op == 0xc1, op == 0xd1, op == 0xc7 && x.Reg() == 0:
		return sets(rm)
	case op&0xf8 == 0xb8:
		return sets(op&7 | x.rex&rexB<<3)
	}
	return Effect{}, false
}
