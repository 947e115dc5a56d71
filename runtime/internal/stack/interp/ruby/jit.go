package ruby

import (
	"math/bits"

	"github.com/ktrace/ktrace/internal/binary/instructions"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// This file does from outside what stack_ruby_jit.h does at a probe.

const (
	usuallyPushed, maxPushed            = 3, 12
	entryFrame, maxJITFrame, maxJITCode = 32, 4096, 128 << 20
)

// What a word on the stack is.
const (
	noReturn = iota
	returnToVM
	returnElsewhere
)

func (p *instance) Leave(frame interp.Registers) (words []uint64, caller interp.Registers, left bool) {
	if p.code.Has(frame.PC - p.base) {
		return nil, caller, false
	}
	slot, pc := p.findReturn(frame)
	caller = interp.Registers{PC: pc, SP: slot + 8, FP: frame.FP}
	if slot == frame.FP+8 {
		caller.FP = p.memory.Pointer(frame.FP)
	} else {
		// Unlike a probe, this cannot tell a JIT's code from a library's that has no rule.
		caller.Guessed = slot != frame.SP+8*usuallyPushed
	}
	return []uint64{interp.JITWord(0, interp.NoPosition)}, caller, slot != 0
}

// findReturn is kt_ruby_find_return.
func (p *instance) findReturn(frame interp.Registers) (slot, pc uint64) {
	isARM64, size := p.set == instructions.ARM64, frame.FP-frame.SP
	pc, found := p.returnAt(frame.FP + 8)
	if found == returnToVM && (isARM64 || size == entryFrame) {
		return frame.FP + 8, pc
	}
	isNested := found == returnElsewhere && max(size, p.memory.Pointer(frame.FP)-frame.FP) < maxJITFrame && pc-frame.PC+maxJITCode < 2*maxJITCode
	if isARM64 || isNested {
		return 0, 0
	}
	for slot = frame.SP; slot-frame.SP <= 8*maxPushed; slot += 8 {
		if pc, found = p.returnAt(slot); found == returnToVM {
			return slot, pc
		}
	}
	return 0, 0
}

// returnAt is kt_ruby_return_at, without what only a thread that is compiling needs.
func (p *instance) returnAt(slot uint64) (pc uint64, found int) {
	const blr, blrMask, callRegister, callRegisterMask, callDirect = 0xd63f0000, 0xfffffc1f, 0xd0ff, 0xf8ff, 0xe8
	pc = p.memory.Pointer(slot)
	if p.set == instructions.ARM64 { // without its signature
		pc &= 1<<bits.Len64(slot|p.base) - 1
	}
	before := p.memory.Number(pc-8, 8)
	byRegister := before>>48&callRegisterMask == callRegister
	if p.set == instructions.ARM64 {
		byRegister = before>>32&blrMask == blr
	}
	switch inVM := p.code.Has(pc - p.base); {
	case inVM && byRegister:
		return pc, returnToVM
	case !inVM && (byRegister || byte(before>>24) == callDirect):
		return pc, returnElsewhere
	}
	return pc, noReturn
}
