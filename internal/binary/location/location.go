// Package location says where a program's values are at one instruction. It turns
// DWARF's expressions and USDT's operands into operations, which a small stack machine
// in the probe runs: see bpf/cc/support/locate.h.
package location

import (
	"slices"

	"github.com/cilium/ebpf/btf"
)

// Op is what an operation does to the stack.
type Op uint8

// The operations, in the order of locate.h. Those from Add on replace the two top values by one.
const (
	End Op = iota
	Register
	Constant
	Load  // replaces an address by the Size bytes that are there
	Store // pops Size bytes to the offset Value of the area that is being filled
	Dup
	Swap
	Drop
	Add
	Subtract
	Multiply
	And
	Or
	Xor
	ShiftLeft
	ShiftRight
	ShiftSigned
)

// Depth is how many values the stack holds.
const Depth = 4

// Operation is one instruction.
type Operation struct {
	Op   Op
	Size uint8
	// Register is named as in the kernel's pt_regs.
	Register string
	Value    uint64
}

// Operations leave one value on the stack, or store all that they push.
type Operations []Operation

// Of returns the operations that give a register.
func Of(register string) Operations { return Operations{{Op: Register, Register: register}} }

// Number returns the operations that give a constant.
func Number(value uint64) Operations { return Operations{{Op: Constant, Value: value}} }

// Then returns s, and more operations after it.
func (s Operations) Then(more ...Operation) Operations { return slices.Concat(s, more) }

// With applies an operation to s and a constant.
func (s Operations) With(op Op, value uint64) Operations {
	return s.Then(Operation{Op: Constant, Value: value}, Operation{Op: op})
}

// Plus adds a constant.
func (s Operations) Plus(offset int64) Operations {
	if n := len(s); n >= 3 && s[n-1].Op == Add && s[n-2].Op == Constant {
		s, offset = s[:n-2], offset+int64(s[n-2].Value)
	}
	if offset == 0 {
		return s
	}
	return s.With(Add, uint64(offset))
}

// Split reports whether s is a register plus a constant, and gives the two.
func (s Operations) Split() (register string, offset int64, ok bool) {
	switch {
	case len(s) == 0 || s[0].Op != Register:
	case len(s) == 1:
		return s[0].Register, 0, true
	case len(s) == 3 && s[1].Op == Constant && s[2].Op == Add:
		return s[0].Register, int64(s[1].Value), true
	}
	return "", 0, false
}

// fits reports whether the operations keep within the stack, and leave a value on it.
func (s Operations) fits() bool {
	depth := 0
	for _, operation := range s {
		takes, gives := 2, 1
		switch operation.Op {
		case Register, Constant:
			takes = 0
		case Load:
			takes = 1
		case Dup:
			takes, gives = 1, 2
		case Swap:
			gives = 2
		case Drop, Store:
			takes, gives = 1, 0
		}
		if depth < takes || depth-takes+gives > Depth {
			return false
		}
		depth += gives - takes
	}
	return depth > 0
}

// Piece is some of a value's bytes.
type Piece struct {
	Offset, Size int
	// Operations give the bytes, of which there are then at most 8, or with InMemory their address.
	Operations Operations
	InMemory   bool
}

// Location is where a value is. It has no piece for what is optimised out.
type Location struct {
	Pieces []Piece
	// Lacking, unless it is empty, says why the value cannot be read.
	Lacking string
	// InFrame is set if it counts from the stack or the frame pointer, which only the prologue makes right.
	InFrame bool
	// Listed is set if the compiler gave it for this instruction, and not for all of a function.
	Listed bool
	// Proven is set if it comes from following the function's own prologue.
	Proven bool
}

// Variable is a parameter, a result or a local variable.
type Variable struct {
	Name     string
	Type     btf.Type
	Location Location
}

// The reasons that several sources give. Any reason that starts with OptimisedOut prints as that.
const (
	OptimisedOut = "it is optimised out"
	InFloat      = "it is passed in a floating-point register, which a probe cannot read"
)

// Nowhere is the location of a value that cannot be read.
func Nowhere(reason string) Location { return Location{Lacking: reason} }

// Value is the location of what the operations give.
func (s Operations) Value(size int) Location {
	return Location{Pieces: []Piece{{Size: size, Operations: s}}}
}

// At is the location of a value in memory.
func At(address Operations, size int) Location {
	return Location{Pieces: []Piece{{Size: size, Operations: address, InMemory: true}}}
}

// Address returns the operations that give the address of a value that lies in memory as a whole, or nil.
func (l Location) Address(size int) Operations {
	if len(l.Pieces) == 1 && l.Pieces[0].InMemory && l.Pieces[0].Offset == 0 && l.Pieces[0].Size >= size {
		return l.Pieces[0].Operations
	}
	return nil
}

// AddressOf returns the location of a pointer to the value.
func (l Location) AddressOf(size, wordSize int) Location {
	if address := l.Address(size); address != nil {
		l.Pieces = []Piece{{Size: 8, Operations: address.With(And, 1<<(8*wordSize)-1)}}
		if wordSize == 8 {
			l.Pieces[0].Operations = address
		}
	} else if l.Lacking == "" {
		l = Nowhere(OptimisedOut)
	}
	return l
}

// word returns the operations that give the first bytes of the value, or nil.
func (l Location) word(size uint8) Operations {
	switch {
	case len(l.Pieces) == 0 || l.Pieces[0].Offset != 0:
		return nil
	case l.Pieces[0].InMemory:
		return l.Pieces[0].Operations.Then(Operation{Op: Load, Size: size})
	}
	return l.Pieces[0].Operations
}

// Target returns the location of what a pointer leads to.
func (l Location) Target(size int) Location {
	if address := l.word(8); address != nil {
		l.Pieces = At(address, size).Pieces
	}
	return l
}

// Widened returns a 32-bit program's pointer as one of 64 bits.
func (l Location) Widened() Location {
	if address := l.word(4); address != nil {
		l.Pieces = []Piece{{Size: 8, Operations: address.With(And, 1<<32-1)}}
	}
	return l
}

// Covers reports whether the pieces hold each of some bytes.
func (l Location) Covers(offset, size int) bool {
	end := offset + size
	for _, piece := range l.Pieces {
		if piece.Offset <= offset {
			offset = max(offset, piece.Offset+piece.Size)
		}
	}
	return offset >= end
}

// CopyTo returns the operations that store the first size bytes of the value at an offset.
func (l Location) CopyTo(offset, size int) (ops Operations) {
	for _, piece := range l.Pieces {
		for done := 0; done < min(piece.Size, size-piece.Offset); done += 8 {
			width := uint8(min(piece.Size-done, size-piece.Offset-done, 8))
			word := piece.Operations
			if piece.InMemory {
				word = word.Plus(int64(done)).Then(Operation{Op: Load, Size: width})
			}
			ops = append(append(ops, word...), Operation{Op: Store, Size: width, Value: uint64(offset + piece.Offset + done)})
		}
	}
	return ops
}
