// Package cfi turns call frame information, as in .eh_frame and .debug_frame, into
// rows that say for each instruction where its function's caller is.
//
// A row keeps only what finding the next frames takes: the return address, the stack
// pointer, and the two registers by which compilers describe a frame while it calls.
// The input is not trusted. A damaged entry costs its own function's rows, and nothing else.
package cfi

import "debug/elf"

// Base is the register that a Place counts from. Below SP it is a register's DWARF
// number; such a one is known only in a frame that was interrupted, not in its callers.
type Base uint8

// The bases that mean the same on every CPU.
const (
	SP Base = 32 + iota
	FP
	// BX is rbx or x19, by which the dynamic linker's stubs describe their frames.
	BX
	// CFA, the canonical frame address, is the caller's stack pointer before its call.
	CFA
	// Lost is a value that cannot be found, and Same one that the function has not changed.
	Lost
	Same
)

// Place is Base+Offset or, with Load, the word at that address.
type Place struct {
	Base   Base
	Load   bool
	Offset int16
}

// Kind is how a frame is left.
type Kind uint32

// The kinds. The places of a Rule count for Call, Clone and Preempted.
const (
	// None is for code of which nothing is known.
	None Kind = iota
	Call
	// Outermost is the first function of a thread.
	Outermost
	// Signal is the code that a signal handler returns to, where the stack holds the registers of the code that was interrupted.
	Signal
	// Clone is the code just after clone(2). It is Outermost in the new thread, whose result is 0.
	Clone
	// Preempted is a function whose call was injected: its return address is an instruction that has yet to run.
	Preempted
	// Switched is a function that may have changed stacks, and keeps a frame pointer.
	Switched
)

// Rule says how to get from a frame's registers to its caller's.
type Rule struct {
	Kind Kind
	// The CFA is CFA.Base+CFAOffset, then loaded if CFA.Load is set, plus CFA.Offset.
	CFAOffset           int32
	CFA, SP, PC, FP, BX Place
}

// Arch is what the rules need to know of a CPU.
type Arch struct {
	// These are DWARF's numbers.
	sp, fp, bx uint64
	// ReturnAddressSize is what a call pushes.
	ReturnAddressSize int32
	// entryPC is where the return address is at a function's first instruction.
	entryPC Place
}

// The CPUs.
var (
	AMD64 = &Arch{sp: 7, fp: 6, bx: 3, ReturnAddressSize: 8, entryPC: Saved(-8)}
	ARM64 = &Arch{sp: 31, fp: 29, bx: 19, entryPC: Place{Base: 30}}
	// I386 is only for reading single entries.
	I386 = &Arch{sp: 4, fp: 5, bx: 3, ReturnAddressSize: 4, entryPC: Saved(-4)}
)

// ArchOf returns nil for a CPU whose stacks cannot be walked by rules.
func ArchOf(machine elf.Machine) *Arch {
	return map[elf.Machine]*Arch{elf.EM_X86_64: AMD64, elf.EM_AARCH64: ARM64}[machine]
}

// Saved is the place of a register that is kept on the stack, at an offset from the CFA.
func Saved(offset int16) Place { return Place{CFA, true, offset} }

// Frameless is the rule of a function that has moved the stack pointer down by depth bytes, and saved nothing.
func (a *Arch) Frameless(depth int32) Rule {
	return Rule{
		Kind: Call, CFAOffset: a.ReturnAddressSize + depth, CFA: Place{Base: SP}, SP: Place{Base: CFA},
		PC: a.entryPC, FP: Place{Base: Same}, BX: Place{Base: Same},
	}
}

// ByFramePointer is the rule of a function that keeps a frame pointer.
func (a *Arch) ByFramePointer() Rule {
	rule := Rule{Kind: Call, CFAOffset: 16, CFA: Place{Base: FP}, SP: Place{Base: CFA}, PC: Saved(-8), FP: Saved(-16), BX: Place{Base: Lost}}
	if a == ARM64 {
		rule.SP.Base = Lost // the frame record can be anywhere in the frame
	}
	return rule
}

// Base returns the base of a register, by DWARF's number.
func (a *Arch) Base(register uint64) Base {
	switch {
	case register == a.sp:
		return SP
	case register == a.fp:
		return FP
	case register == a.bx:
		return BX
	case register < uint64(SP):
		return Base(register)
	}
	return Lost
}

func place(base Base, load bool, offset int64) Place {
	if base == Lost || offset != int64(int16(offset)) {
		return Place{Base: Lost}
	}
	return Place{base, load, int16(offset)}
}
