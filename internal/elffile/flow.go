package elffile

import (
	"bytes"
	"debug/elf"
	"os"
	"runtime"
	"slices"

	"golang.org/x/arch/x86/x86asm"
)

// BranchKind is how an instruction passes control on.
type BranchKind uint8

// The kinds. An indirect call or jump has no Target, unless it goes through the GOT: then it is that slot.
const (
	Jump BranchKind = iota + 1
	Call
	Return
	IndirectCall
	// Switch is an indirect jump that is seen to go through a table of the function's own places.
	Switch
	IndirectJump
)

// Branch is an instruction that does not just go on to the next.
type Branch struct {
	Kind            BranchKind
	Address, Target uint64
}

// Branches decodes a function. It fails unless the function is all instructions, and its own jumps all lead to the start of one.
func (f *File) Branches(function Symbol) (branches []Branch, ok bool) {
	const longest = 4 << 20
	code := f.headers.bytesAt(function.Start, min(function.Size, longest))
	if len(code) == 0 || uint64(len(code)) != function.Size {
		return nil, false
	}
	if f.Machine() == elf.EM_AARCH64 {
		return arm64Branches(code, function.Start)
	}
	starts := make([]bool, len(code))
	var before [2]x86asm.Inst
	for at := 0; at < len(code); {
		instruction := decodeIn(code[at:], 8*f.headers.wordSize())
		if instruction.Len == 0 {
			return nil, false
		}
		if branch := x86Branch(instruction, before, function.Start+uint64(at), f.IsGo); branch.Kind != 0 {
			branches = append(branches, branch)
		}
		starts[at], before = true, [2]x86asm.Inst{instruction, before[0]}
		at += instruction.Len
	}
	astray := func(b Branch) bool {
		offset := b.Target - function.Start
		return b.Kind == Jump && offset < function.Size && !starts[offset] && code[offset-1] != lockPrefix // which a jump may skip
	}
	return branches, !slices.ContainsFunc(branches, astray)
}

// OwnBranches decodes as much as it can of code for this CPU that lies in no file, such as the running kernel's.
func OwnBranches(code []byte, start uint64) (branches []Branch) {
	if runtime.GOARCH == "arm64" {
		branches, _ = arm64Branches(code, start)
		return branches
	}
	for at := 0; at < len(code); {
		instruction := decodeIn(code[at:], 64)
		if branch := x86Branch(instruction, [2]x86asm.Inst{}, start+uint64(at), func() bool { return false }); branch.Kind != 0 {
			branches = append(branches, branch)
		}
		at += max(instruction.Len, 1)
	}
	return branches
}

const lockPrefix = 0xf0

func x86Branch(instruction x86asm.Inst, before [2]x86asm.Inst, address uint64, isGo func() bool) Branch {
	branch, next := Branch{Address: address}, address+uint64(instruction.Len)
	relative, direct := instruction.Args[0].(x86asm.Rel)
	memory, inMemory := instruction.Args[0].(x86asm.Mem)
	if direct {
		branch.Target = next + uint64(relative)
	} else if inMemory && memory.Base == x86asm.RIP {
		branch.Target = next + uint64(int32(memory.Disp))
	}
	// A table of offsets needs a sum, and only Go's tables of addresses are never those of functions.
	sums := func(i x86asm.Inst) bool { return i.Op == x86asm.ADD && i.Args[0] == instruction.Args[0] }
	switch {
	case instruction.Op == x86asm.RET:
		branch.Kind = Return
	case instruction.Op == x86asm.CALL && direct:
		branch.Kind = Call
	case instruction.Op == x86asm.CALL:
		branch.Kind = IndirectCall
	case direct:
		branch.Kind = Jump
	case instruction.Op != x86asm.JMP:
	case slices.ContainsFunc(before[:], sums), inMemory && memory.Index != 0 && isGo():
		branch.Kind = Switch
	default:
		branch.Kind = IndirectJump
	}
	return branch
}

func arm64Branches(code []byte, start uint64) (branches []Branch, ok bool) {
	for at := 0; at+4 <= len(code); at += 4 {
		word, branch := le.Uint32(code[at:]), Branch{Kind: Jump, Address: start + uint64(at)}
		target := func(bits, shift int) uint64 {
			return branch.Address + uint64(int32(word>>shift<<(32-bits))>>(32-bits))*4
		}
		switch {
		case word>>26 == 0x05:
			branch.Target = target(26, 0)
		case word>>26 == 0x25:
			branch.Kind, branch.Target = Call, target(26, 0)
		case word>>24 == 0x54, word>>25&0x3f == 0x1a: // b.cond, cbz
			branch.Target = target(19, 5)
		case word>>25&0x3f == 0x1b: // tbz
			branch.Target = target(14, 5)
		case word&0xfffffc1f == 0xd65f0000:
			branch.Kind = Return
		case word&0xfffffc1f == 0xd63f0000:
			branch.Kind = IndirectCall
		case word&0xfffffc1f == 0xd61f0000:
			branch.Kind = IndirectJump
		case word>>25 == 0x6b: // one that checks a signature, which the kernel cannot step
			return nil, false
		default:
			continue
		}
		branches = append(branches, branch)
	}
	return branches, true
}

// InPLT reports whether an address is that of a stub which leads to another file.
func (f *File) InPLT(address uint64) bool { return f.headers.pltAt(address) != nil }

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

// MayUnwind reports whether the file is in a language whose exceptions pass through its functions.
func (f *File) MayUnwind() bool {
	h := f.headers
	for _, section := range []string{".dynstr", ".strtab", ".comment"} {
		text := h.content(section, maxTable)
		for _, sign := range []string{"__gxx_personality_v0", "__cxa_throw", "libstdc++.so", "libc++.so", "rust_eh_personality", "rustc version"} {
			if bytes.Contains(text, []byte(sign)) {
				return true
			}
		}
	}
	return h.section(".dynstr") == nil && h.section(".strtab") == nil && h.section(".gcc_except_table") != nil
}

// SharesPageWithRelro reports whether writable data is in a page of the file that is also mapped as RELRO, as lld lays it out.
func (f *File) SharesPageWithRelro(address uint64) bool {
	page := uint64(os.Getpagesize())
	own := f.headers.segment(address, elf.PF_W)
	return own != nil && slices.ContainsFunc(f.headers.segments, func(p elf.Prog64) bool {
		writable := elf.ProgType(p.Type) == elf.PT_LOAD && elf.ProgFlag(p.Flags)&elf.PF_W != 0
		return writable && p.Vaddr < own.Vaddr && (p.Off+p.Filesz-1)/page >= (own.Off+address-own.Vaddr)/page
	})
}
