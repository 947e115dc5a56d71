package elffile

import (
	"debug/elf"

	"golang.org/x/arch/x86/x86asm"
)

// AfterStackCheck returns where a Go function is sure of its stack. Until there it may grow that, and start again.
func (f *File) AfterStackCheck(start uint64) uint64 {
	const reach, guardOffset = 48, 16
	code := f.headers.bytesAt(start, reach)
	if f.Machine() == elf.EM_AARCH64 {
		const loadGuard, branchIfLowerOrSame, immediateToX27 = 0xf9400b90, 0x54000009, 0x1000001b
		for at := uint64(4); uint32At(code, 0) == loadGuard && at < reach; at += 4 {
			if uint32At(code, at)&0xff00001f == branchIfLowerOrSame {
				// A preempted goroutine starts again at an instruction that sets the assembler's own register.
				for at += 4; uint32At(code, at)&0x1c00001f == immediateToX27; at += 4 {
				}
				return start + at
			}
		}
		return start
	}
	for at, compared := 0, false; at < len(code); {
		instruction := decodeIn(code[at:], 8*f.headers.wordSize())
		at += instruction.Len
		guard, inMemory := instruction.Args[1].(x86asm.Mem)
		switch instruction.Op {
		case x86asm.CMP:
			compared = inMemory && (guard.Base == x86asm.R14 && (guard.Disp == guardOffset || guard.Disp == guardOffset+8) || !f.headers.wide)
		case x86asm.JBE:
			if compared {
				return start + uint64(at)
			}
			return start
		case x86asm.MOV, x86asm.LEA, x86asm.SUB, x86asm.JB:
		default:
			return start
		}
	}
	return start
}
