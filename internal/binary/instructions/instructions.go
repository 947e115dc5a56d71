// Package instructions decodes machine code as far as placing a breakpoint takes: how long an
// instruction is, where control goes from it, what it points at, and whether the kernel can probe it.
//
// Lengths come from the encoding's structure alone, and not from a list of known operations,
// so an extension that is newer than this package has the right length or is refused.
package instructions

import (
	"debug/elf"
	"encoding/binary"
	"iter"
)

var le = binary.LittleEndian

// Set is an instruction set.
type Set uint8

// The sets. The zero value decodes nothing.
const (
	AMD64 Set = iota + 1
	I386
	ARM64
)

// SetOf returns the instruction set of a file's machine.
func SetOf(machine elf.Machine) Set {
	switch machine {
	case elf.EM_X86_64:
		return AMD64
	case elf.EM_386:
		return I386
	case elf.EM_AARCH64:
		return ARM64
	}
	return 0
}

// MaxLength is that of the longest instruction of any set.
const MaxLength = 15

// Kind is how an instruction passes control on.
type Kind uint8

// The kinds.
const (
	// Plain goes on to the next instruction.
	Plain Kind = iota
	Jump
	// Conditional goes to its target or to the next instruction.
	Conditional
	Call
	Return
	IndirectJump
	IndirectCall
	// Trap is there to end the program.
	Trap
)

// Instruction is one decoded instruction.
type Instruction struct {
	Address uint64
	// Target is where a direct jump or call goes.
	Target uint64
	// Operand is the address that its memory operand names outright, or 0. With Loads it reads or writes
	// there, and otherwise it only computes the address or indexes from it.
	Operand uint64
	Loads   bool
	// Constant is what it moves or pushes, which in code that is not position-independent may be an address.
	Constant uint32

	Len  uint8
	Kind Kind
	// Padding is set for what assemblers put between blocks.
	Padding bool
	// Transparent is set if it changes neither memory nor a general register, so that a probe sees the same after it as before.
	Transparent bool
	// Hazard says why it must have no uprobe, if so.
	Hazard Hazard
}

// End returns the address of the next instruction.
func (i Instruction) End() uint64 { return i.Address + uint64(i.Len) }

// Decode decodes the instruction at the start of code, which is loaded at address.
func (s Set) Decode(code []byte, address uint64) (_ Instruction, ok bool) {
	switch s {
	case AMD64, I386:
		x, ok := ParseX86(code, s == AMD64)
		if !ok {
			return Instruction{}, false
		}
		return x.instruction(address), true
	case ARM64:
		if len(code) < 4 || address%4 != 0 {
			return Instruction{}, false
		}
		return decodeARM64(le.Uint32(code), address), true
	}
	return Instruction{}, false
}

// Sweep decodes one instruction after another, and steps over bytes that are none. It takes data for
// code, so it proves nothing: only package flow says where a breakpoint may go.
func (s Set) Sweep(code []byte, address uint64) iter.Seq[Instruction] {
	return func(yield func(Instruction) bool) {
		for at := 0; at < len(code); {
			instruction, ok := s.Decode(code[at:], address+uint64(at))
			if ok && !yield(instruction) {
				return
			}
			at += max(int(instruction.Len), 1)
		}
	}
}

// Calls yields the address and the target of each direct call that code would have, wherever its instructions start. On x86 many are false.
func (s Set) Calls(code []byte, address uint64) iter.Seq2[uint64, uint64] {
	return func(yield func(from, to uint64) bool) {
		const x86Call, x86Length = 0xe8, 5
		for at := 0; s == ARM64 && at+4 <= len(code); at += 4 {
			if call := decodeARM64(le.Uint32(code[at:]), address+uint64(at)); call.Kind == Call && !yield(call.Address, call.Target) {
				return
			}
		}
		for at := 0; s != ARM64 && at+x86Length <= len(code); at++ {
			from := address + uint64(at)
			if code[at] == x86Call && !yield(from, from+x86Length+uint64(int32(le.Uint32(code[at+1:])))) {
				return
			}
		}
	}
}
