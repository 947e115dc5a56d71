package resolver

import (
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"
)

// These change no register but their first operand, and those in onlyRead not even that.
var (
	setFirst = []x86asm.Op{
		x86asm.MOV, x86asm.MOVZX, x86asm.MOVSX, x86asm.MOVSXD, x86asm.LEA, x86asm.POP, x86asm.AND, x86asm.OR, x86asm.XOR, x86asm.NOT,
		x86asm.NEG, x86asm.ADD, x86asm.SUB, x86asm.SHL, x86asm.SHR, x86asm.SAR,
	}
	onlyRead = []x86asm.Op{x86asm.CMP, x86asm.TEST, x86asm.BT, x86asm.PUSH, x86asm.NOP}
)

// number returns the general register that an operand is, or is a part of.
func number(operand x86asm.Arg) (n int, isRegister bool) {
	switch r, _ := operand.(x86asm.Reg); {
	case r >= x86asm.AL && r <= x86asm.BL:
		return int(r - x86asm.AL), true
	case r >= x86asm.AH && r <= x86asm.R15B:
		return int(r - x86asm.AH), true
	case r >= x86asm.AX && r <= x86asm.R15:
		return int(r-x86asm.AX) % 16, true
	}
	return 0, false
}

func runAMD64(s state, code []byte) []state {
	const endbr64, framePointer = "\xf3\x0f\x1e\xfa", 5
	if string(code) == endbr64 {
		return []state{s}
	}
	instruction, err := x86asm.Decode(code, 64)
	if err != nil {
		return []state{{}}
	}
	op := instruction.Op
	target, setsRegister := number(instruction.Args[0])
	isChoice := strings.HasPrefix(op.String(), "CMOV")
	switch {
	case slices.Contains(onlyRead, op):
		return []state{s}
	case op == x86asm.LEAVE:
		return []state{s.with(framePointer, 0)}
	case !isChoice && !slices.Contains(setFirst, op) && !strings.HasPrefix(op.String(), "SET"):
		return []state{{}}
	case !setsRegister:
		return []state{s}
	}
	var value uint64
	isWhole := instruction.Args[0].(x86asm.Reg) >= x86asm.RAX
	switch source := instruction.Args[1].(type) {
	case x86asm.Mem:
		if op == x86asm.LEA && source.Base == x86asm.RIP && isWhole {
			value = known | (s.address + uint64(len(code)) + uint64(int32(source.Disp)))
		}
	case x86asm.Imm: // in code that is not position-independent
		if op == x86asm.MOV && instruction.Args[0].(x86asm.Reg) >= x86asm.EAX && source > 0 {
			value = known | uint64(source)
		}
	case x86asm.Reg:
		if from, isGeneral := number(source); isGeneral && isWhole && (op == x86asm.MOV || isChoice) {
			value = s.registers[from]
		}
	}
	if isChoice && isWhole {
		return []state{s, s.with(target, value)}
	}
	return []state{s.with(target, value)}
}
