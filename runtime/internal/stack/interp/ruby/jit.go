package ruby

import (
	"math/bits"

	"github.com/ktrace/ktrace/internal/binary/instructions"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// This file does from outside what stack_ruby_jit.h does at a probe.

const usuallyPushed, maxPushed, maxJITFrame = 3, 12, 4096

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
	words = []uint64{interp.JITWord(0, interp.NoPosition)}
	if p.set == instructions.ARM64 || frame.FP-frame.SP < maxJITFrame {
		pc, found := p.returnAt(frame.FP + 8)
		if found != noReturn || p.set == instructions.ARM64 {
			return words, interp.Registers{PC: pc, SP: frame.FP + 16, FP: p.memory.Pointer(frame.FP)}, found == returnToVM
		}
	}
	for pushed := range uint64(maxPushed + 1) {
		slot := frame.SP + 8*pushed
		if pc, found := p.returnAt(slot); found == returnToVM {
			// Unlike a probe, this cannot tell a JIT's code from a library's that has no rule.
			return words, interp.Registers{PC: pc, SP: slot + 8, FP: frame.FP, Guessed: pushed != usuallyPushed}, true
		}
	}
	return nil, caller, false
}

// returnAt is kt_ruby_return_at.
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
