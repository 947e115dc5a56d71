package prologue

import (
	"bytes"
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"

	"github.com/ktrace/ktrace/internal/binary/location"
)

// amd64Registers is in the decoder's order.
var amd64Registers = strings.Fields("ax cx dx bx sp bp si di r8 r9 r10 r11 r12 r13 r14 r15")

func (e *Effect) runAMD64(code []byte) {
	const endbr64 = "\xf3\x0f\x1e\xfa"
	// Those after r9 are for regcall.
	e.carriers = strings.Fields("di si dx cx r8 r9 ax r12 r13 r14 r15")
	for code = bytes.TrimPrefix(code, []byte(endbr64)); len(code) > 0 && !e.failed; {
		i, err := x86asm.Decode(code, 64)
		if e.failed = err != nil; !e.failed {
			code = code[i.Len:]
			e.stepAMD64(&i, code)
		}
	}
}

func (e *Effect) stepAMD64(i *x86asm.Inst, following []byte) {
	target, operand := i.Args[0], i.Args[1]
	constant, isConstant := operand.(x86asm.Imm)
	switch op := i.Op; {
	case op == x86asm.NOP, op == x86asm.TEST, op == x86asm.CMP:
	case op == x86asm.JE: // a variadic function skips the saving of its vector registers, which matters to no argument
		distance, _ := target.(x86asm.Rel)
		e.failed = distance <= 0 || int(distance) > len(following) || !bytes.HasPrefix(following, []byte{0x0f, 0x29})
	case op == x86asm.PUSH:
		pushed := e.read(i, target)
		assign(e.get("sp"), e.compute(e.get("sp"), location.Add, -8))
		e.store(e.get("sp"), pushed)
	case op == x86asm.LEA:
		memory, _ := operand.(x86asm.Mem)
		e.write(i, target, e.address(memory))
	case slices.Contains([]x86asm.Op{x86asm.MOV, x86asm.MOVZX, x86asm.MOVSX, x86asm.MOVSXD, x86asm.MOVAPS, x86asm.MOVUPS, x86asm.MOVAPD, x86asm.MOVUPD, x86asm.MOVDQA, x86asm.MOVDQU}, op):
		e.write(i, target, e.read(i, operand))
	case op == x86asm.MOVQ, op == x86asm.MOVSD_XMM, op == x86asm.MOVD, op == x86asm.MOVSS:
		cells := e.read(i, operand)
		e.write(i, target, cells[:min(len(cells), map[bool]int{false: 8, true: 4}[op == x86asm.MOVD || op == x86asm.MOVSS])])
	case op == x86asm.SUB && isConstant:
		e.write(i, target, e.compute(e.read(i, target), location.Add, -int64(constant)))
	case op == x86asm.ADD && isConstant:
		e.write(i, target, e.compute(e.read(i, target), location.Add, int64(constant)))
	case op == x86asm.AND && isConstant:
		e.write(i, target, e.compute(e.read(i, target), location.And, int64(constant)))
	case op == x86asm.SHR && isConstant && constant%8 == 0:
		cells := e.read(i, target)
		e.write(i, target, cells[min(int(constant/8), len(cells)):])
	case slices.Contains([]x86asm.Op{x86asm.XOR, x86asm.OR, x86asm.AND, x86asm.SUB, x86asm.ADD, x86asm.SHL, x86asm.SHR, x86asm.XORPS, x86asm.PXOR}, op):
		e.write(i, target, nil)
	default:
		e.failed = true
	}
}

// register returns the bytes that a name covers, and those that a write to it changes.
func (e *Effect) register(r x86asm.Reg) (named, changed []cell) {
	whole := func(first x86asm.Reg) []cell { return e.get(amd64Registers[r-first]) }
	switch {
	case r >= x86asm.AL && r <= x86asm.BL:
		named = whole(x86asm.AL)[:1]
	case r >= x86asm.AH && r <= x86asm.BH:
		named = whole(x86asm.AH)[1:2]
	case r >= x86asm.SPB && r <= x86asm.R15B:
		named = whole(x86asm.AH)[:1]
	case r >= x86asm.AX && r <= x86asm.R15W:
		named = whole(x86asm.AX)[:2]
	case r >= x86asm.EAX && r <= x86asm.R15L:
		return whole(x86asm.EAX)[:4], whole(x86asm.EAX)
	case r >= x86asm.RAX && r <= x86asm.R15:
		named = whole(x86asm.RAX)
	case r >= x86asm.X0 && r <= x86asm.X15:
		named = e.vector(int(r - x86asm.X0))
	default:
		named, e.failed = make([]cell, 8), true
	}
	return named, named
}

func (e *Effect) address(m x86asm.Mem) []cell {
	if m.Segment != 0 || m.Index != 0 || m.Base < x86asm.RAX || m.Base > x86asm.R15 {
		return e.value(nil)
	}
	base, _ := e.register(m.Base)
	return e.compute(base, location.Add, int64(int32(m.Disp)))
}

func (e *Effect) read(i *x86asm.Inst, operand x86asm.Arg) []cell {
	switch operand := operand.(type) {
	case x86asm.Reg:
		named, _ := e.register(operand)
		return slices.Clone(named)
	case x86asm.Mem:
		return e.load(e.address(operand), max(i.MemBytes, 1))
	}
	return e.value(nil)
}

func (e *Effect) write(i *x86asm.Inst, operand x86asm.Arg, cells []cell) {
	switch operand := operand.(type) {
	case x86asm.Reg:
		named, changed := e.register(operand)
		assign(changed, cells[:min(len(cells), len(named))])
	case x86asm.Mem:
		stored := make([]cell, i.MemBytes)
		copy(stored, cells)
		e.store(e.address(operand), stored)
	default:
		e.failed = true
	}
}
