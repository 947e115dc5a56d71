package location

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/internal/binary/cursor"
)

// CPU is what DWARF's expressions need to know of one.
type CPU struct {
	// Registers names the general registers, by DWARF's numbers.
	Registers  []string
	SP, FP, IP string
	WordSize   int
}

// The CPUs. I386 is a 32-bit program on x86-64.
var (
	AMD64 = CPU{strings.Fields("ax dx cx bx si di bp sp r8 r9 r10 r11 r12 r13 r14 r15"), "sp", "bp", "ip", 8}
	I386  = CPU{strings.Fields("ax cx dx bx sp bp si di"), "sp", "bp", "ip", 4}
	ARM64 = CPU{
		strings.Fields("x0 x1 x2 x3 x4 x5 x6 x7 x8 x9 x10 x11 x12 x13 x14 x15 x16 x17 x18 x19 x20 x21 x22 x23 x24 x25 x26 x27 x28 x29 x30 sp"),
		"sp", "x29", "pc", 8,
	}
)

// Frame is the instruction for which expressions are read.
type Frame struct {
	CPU
	// PC is its address as linked.
	PC uint64
	// AtEntry is set at a function's first instruction, where the registers have their entry values.
	AtEntry bool
	// CFA and Base give the canonical frame address and the function's frame base, or nil where they are unknown.
	CFA  func() Operations
	Base Operations
	// Loaded, if set, takes the place of Linked. The sections of a kernel module move apart.
	Loaded func(address uint64) (Operations, error)
}

// Linked returns the operations that give where an address of the file is loaded.
func (f *Frame) Linked(address uint64) Operations { return Of(f.IP).Plus(int64(address - f.PC)) }

// The operations of DWARF that need more than a row in simpleOps.
const (
	opAddr, opDeref, opConst1u, opConst8s, opConstu, opConsts = 0x03, 0x06, 0x08, 0x0f, 0x10, 0x11
	opPlusUconst, opLit0, opReg0, opBreg0                     = 0x23, 0x30, 0x50, 0x70
	opRegx, opFbreg, opBregx, opPiece, opDerefSize            = 0x90, 0x91, 0x92, 0x93, 0x94
	opFormTLS, opCFA, opBitPiece, opImplicitValue             = 0x9b, 0x9c, 0x9d, 0x9e
	opStackValue, opImplicitPointer, opAddrx, opEntryValue    = 0x9f, 0xa0, 0xa1, 0xa3
	opRegvalType                                              = 0xa5

	opGNUTLS, opGNUImplicitPointer, opGNUEntryValue, opGNUParameterRef, opGNUAddrIndex = 0xe0, 0xf2, 0xf3, 0xfa, 0xfb
)

var simpleOps = map[byte]Operations{
	0x12: {{Op: Dup}}, 0x13: {{Op: Drop}}, 0x16: {{Op: Swap}}, 0x1a: {{Op: And}}, 0x1c: {{Op: Subtract}}, 0x1e: {{Op: Multiply}},
	0x1f: Operations{}.With(Multiply, 1<<64-1), 0x20: Operations{}.With(Xor, 1<<64-1), 0x21: {{Op: Or}}, 0x22: {{Op: Add}},
	0x24: {{Op: ShiftLeft}}, 0x25: {{Op: ShiftRight}}, 0x26: {{Op: ShiftSigned}}, 0x27: {{Op: Xor}}, 0x96: {},
}

// An evaluation reads one expression.
type evaluation struct {
	*Frame
	cursor.Cursor
	unit *Unit

	result Location
	// offset is where the open piece starts, which has these operations or these bytes.
	offset  int
	ops     Operations
	isValue bool
	literal []byte
}

// Parse reads a DWARF expression for a value of some size.
func (u *Unit) Parse(expression []byte, size int, frame *Frame) Location {
	e := evaluation{Frame: frame, Cursor: cursor.Cursor{Data: expression}, unit: u}
	for !e.Done() && e.result.Lacking == "" {
		e.read(byte(e.Fixed(1)))
	}
	if e.offset == 0 {
		e.endPiece(size)
	}
	switch {
	case e.Failed:
		return Nowhere("its location in the debug information is damaged")
	case e.result.Lacking != "":
		return Location{Lacking: e.result.Lacking, InFrame: e.result.InFrame}
	case len(e.result.Pieces) == 0:
		return Nowhere(OptimisedOut)
	}
	return e.result
}

func (e *evaluation) read(op byte) {
	switch more, simple := simpleOps[op]; {
	case simple:
		e.push(more)
	case op >= opConst1u && op <= opConst8s:
		size := 1 << ((op - opConst1u) / 2)
		value := e.Fixed(size)
		if op%2 == 1 {
			value = uint64(int64(value<<(64-8*size)) >> (64 - 8*size))
		}
		e.push(Number(value))
	case op >= opLit0 && op < opReg0:
		e.push(Number(uint64(op - opLit0)))
	case op >= opReg0 && op < opBreg0:
		e.inRegister(uint64(op - opReg0))
	case op >= opBreg0 && op < opRegx:
		e.fromRegister(uint64(op - opBreg0))
	default:
		e.readNamed(op)
	}
}

func (e *evaluation) readNamed(op byte) {
	switch op {
	case opAddr:
		e.pushAddress(e.Fixed(e.WordSize))
	case opAddrx, opGNUAddrIndex:
		e.pushAddress(e.unit.address(e.Unsigned()))
	case opDeref:
		e.push(Operations{{Op: Load, Size: uint8(e.WordSize)}})
	case opDerefSize:
		e.push(Operations{{Op: Load, Size: uint8(min(e.Fixed(1), 8))}})
	case opConstu:
		e.push(Number(e.Unsigned()))
	case opConsts:
		e.push(Number(uint64(e.Signed())))
	case opPlusUconst:
		e.ops = e.ops.Plus(int64(e.Unsigned()))
	case opRegx:
		e.inRegister(e.Unsigned())
	case opBregx:
		e.fromRegister(e.Unsigned())
	case opFbreg:
		e.pushFrame(e.Base, e.Signed())
	case opCFA:
		e.pushFrame(e.CFA(), 0)
	case opPiece:
		e.endPiece(int(min(e.Unsigned(), 1<<20)))
	case opBitPiece:
		bits := e.Unsigned()
		if offset := e.Unsigned(); bits%8 != 0 || offset != 0 {
			e.result.Lacking = "the compiler has split it into bits"
		}
		e.endPiece(int(min(bits/8, 1<<20)))
	case opImplicitValue:
		e.literal = e.Take(e.Unsigned())
	case opStackValue:
		e.isValue = true
	case opEntryValue, opGNUEntryValue:
		if inner := e.Take(e.Unsigned()); e.AtEntry && len(inner) == 1 {
			e.push(e.register(uint64(inner[0] - opReg0)))
		} else {
			e.result.Lacking = OptimisedOut + ": only the caller knew it"
		}
	case opImplicitPointer, opGNUImplicitPointer, opGNUParameterRef:
		e.result.Lacking = OptimisedOut
	case opFormTLS, opGNUTLS:
		e.result.Lacking = "it is local to a thread, and ktrace does not find such storage"
	case opRegvalType:
		e.result.Lacking = InFloat
	default:
		e.result.Lacking = fmt.Sprintf("its location takes the DWARF operation %#x, which ktrace lacks", op)
	}
}

func (e *evaluation) push(ops Operations) { e.ops = append(e.ops, ops...) }

func (e *evaluation) register(number uint64) Operations {
	if number >= uint64(len(e.Registers)) {
		e.result.Lacking = InFloat
		return nil
	}
	return Of(e.Registers[number])
}

func (e *evaluation) inRegister(number uint64) { e.ops, e.isValue = e.register(number), true }

func (e *evaluation) fromRegister(number uint64) {
	ops := e.register(number)
	name, _, _ := ops.Split()
	e.result.InFrame = e.result.InFrame || name == e.SP || name == e.FP
	e.push(ops.Plus(e.Signed()))
}

func (e *evaluation) pushFrame(base Operations, offset int64) {
	if e.result.InFrame = true; base == nil {
		e.result.Lacking = "it is in the function's frame, which cannot be found at this instruction"
	}
	e.push(base.Plus(offset))
}

func (e *evaluation) pushAddress(address uint64) {
	if address == 0 { // the linker has dropped it
		e.result.Lacking = OptimisedOut
	}
	if e.Loaded == nil || address == 0 {
		e.push(e.Linked(address))
	} else if ops, err := e.Loaded(address); err == nil {
		e.push(ops)
	} else {
		e.result.Lacking = err.Error()
	}
}

func (e *evaluation) endPiece(size int) {
	// Reading on through a value in memory takes a place on the stack too.
	const longest = 64
	switch {
	case e.result.Lacking != "":
	case e.literal != nil:
		e.result.Pieces = append(e.result.Pieces, Literal(e.literal[:min(size, len(e.literal))], e.offset)...)
	case len(e.ops) == 0:
	case !e.ops.With(Add, 0).fits() || len(e.ops) > longest:
		e.result.Lacking = "its location is more than ktrace can work out"
	case e.isValue:
		e.result.Pieces = append(e.result.Pieces, Piece{Offset: e.offset, Size: min(size, e.WordSize), Operations: e.ops})
	default:
		e.result.Pieces = append(e.result.Pieces, Piece{Offset: e.offset, Size: size, Operations: e.ops, InMemory: true})
	}
	e.offset += size
	e.ops, e.isValue, e.literal = nil, false, nil
}

// Literal returns the pieces of constant bytes that lie at an offset in their value.
func Literal(data []byte, offset int) (pieces []Piece) {
	for word := range slices.Chunk(data, 8) {
		var padded [8]byte
		copy(padded[:], word)
		pieces = append(pieces, Piece{Offset: offset, Size: len(word), Operations: Number(binary.LittleEndian.Uint64(padded[:]))})
		offset += 8
	}
	return pieces
}
