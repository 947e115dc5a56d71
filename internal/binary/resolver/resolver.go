// Package resolver proves which functions the resolver of an indirect function (IFUNC) can pick, without running it.
//
// It takes every path through the code, and keeps track of the registers that hold constants.
// The proof fails if some path returns anything else, such as a pointer that it has looked up.
package resolver

import (
	"slices"

	"github.com/ktrace/ktrace/internal/binary/instructions"
)

// known is set in a register whose value is, and any other is 0.
const known = 1 << 63

// A state is a place on a path.
type state struct {
	address   uint64
	registers [32]uint64
}

// A cpu says what instructions do to the registers. The first of those has a function's result.
type cpu struct {
	// run returns the states that an instruction may leave, or none if it cannot tell.
	run func(s state, code []byte) []state
	// kept lists the registers that a call leaves as they were.
	kept []int
}

var cpus = map[instructions.Set]cpu{
	instructions.AMD64: {runAMD64, []int{3, 5, 12, 13, 14, 15}},
	instructions.ARM64: {runARM64, []int{19, 20, 21, 22, 23, 24, 25, 26, 27, 28}},
}

// Choices returns, in order, all that the function at an address can return.
func Choices(set instructions.Set, read func(address, size uint64) []byte, start uint64) (choices []uint64, proven bool) {
	const maxStates = 1 << 14
	cpu, supported := cpus[set]
	seen := map[state]bool{}
	for pending := []state{{address: start}}; len(pending) > 0; {
		s := pending[len(pending)-1]
		if pending = pending[:len(pending)-1]; seen[s] {
			continue
		}
		seen[s] = true
		code := read(s.address, instructions.MaxLength)
		instruction, decoded := set.Decode(code, s.address)
		if !supported || !decoded || len(seen) > maxStates {
			return nil, false
		}
		next, followed := cpu.step(s, instruction, code)
		if !followed {
			return nil, false
		}
		if pending = append(pending, next...); instruction.Kind == instructions.Return {
			choices = append(choices, s.registers[0]&^known)
		}
	}
	slices.Sort(choices)
	return slices.Compact(choices), len(choices) > 0
}

func (c cpu) step(s state, instruction instructions.Instruction, code []byte) (next []state, followed bool) {
	at := func(s state, address uint64) state { return state{address, s.registers} }
	switch instruction.Kind {
	case instructions.Return:
		return nil, s.registers[0] != 0
	case instructions.Trap:
		return nil, true
	case instructions.IndirectJump:
		return nil, false
	case instructions.Jump:
		return []state{at(s, instruction.Target)}, true
	case instructions.Conditional:
		return []state{at(s, instruction.Target), at(s, instruction.End())}, true
	case instructions.Call, instructions.IndirectCall:
		after := state{address: instruction.End()}
		for _, register := range c.kept {
			after.registers[register] = s.registers[register]
		}
		return []state{after}, true
	}
	next = c.run(s, code[:instruction.Len])
	for i := range next {
		next[i].address = instruction.End()
	}
	return next, len(next) > 0
}

func (s state) with(register int, value uint64) state {
	s.registers[register] = value
	return s
}
