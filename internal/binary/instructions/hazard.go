package instructions

// Hazard is a reason why a uprobe on an instruction would not fire, or would change what the program does.
//
// The kernel emulates a few instructions, and single-steps a copy of any other. It refuses some,
// but says so only if a process has the file mapped just then. Others it gets wrong. The
// rules here hold for every kernel that ktrace runs on, so they refuse some that a newer one would take.
type Hazard uint8

// The hazards.
const (
	None Hazard = iota
	Refused
	Prefixed
	Mistaken
	Unknown
	Repeated
	SystemCall
	SeesStep
	Atomic
	Overlapped
	Restartable
	Patched
)

func (h Hazard) String() string {
	return [...]string{
		None:        "",
		Refused:     "the kernel refuses to probe that instruction",
		Prefixed:    "the kernel refuses to probe an instruction with a lock or a segment prefix",
		Mistaken:    "the kernel takes that instruction for another, and the program would compute wrong results",
		Unknown:     "not every kernel can decode that instruction",
		Repeated:    "that instruction repeats itself, and the probe would fire each time",
		SystemCall:  "that instruction enters the kernel, which cannot be single-stepped safely",
		SeesStep:    "that instruction would notice that it is single-stepped",
		Atomic:      "that instruction is part of an atomic sequence, which a probe would make fail for ever",
		Overlapped:  "that instruction is also the end of a longer one",
		Restartable: "that instruction is part of a restartable sequence, which a probe would restart for ever",
		Patched:     "some kernels turn that nop into a call, which overwrites the stack below its pointer and which a signal handler cannot unwind",
	}[h]
}

// x86Hazard follows arch/x86/kernel/uprobes.c, which looks at an instruction's opcode byte even after a VEX prefix.
func (x *X86) hazard() Hazard {
	op := x.Opcode
	switch {
	case x.lock || x.segment:
		return Prefixed
	case x.Encoding == VEX:
		return x.vexHazard()
	case x.Encoding != Legacy, x.Map == 1 && op == 0x0f:
		return Unknown
	case x.wide && (x.Len == 5 || x.Len == 10) && x.isPadding(): // the first in Linux 6.18 to 7.1, the second from 7.2
		return Patched
	case x.addressSize && x.relative:
		return Mistaken
	case x.Map == 1 && (op == 0x05 || op == 0x34), x.Map == 0 && op == 0xcd:
		return SystemCall
	case x.Map == 1 && op&0xf0 == 0x80 && x.operandSize:
		return Refused
	case x.Map == 1 && op == 0x01 && (x.ModRM == 0xd5 || x.ModRM == 0xd6): // xend, xtest
		return Atomic
	case x.Map != 0:
		return None
	case refusedOpcode(op, x.wide), op == 0x8e && x.Reg() == 2: // the last sets the stack segment
		return Refused
	case x.operandSize && (op&0xf0 == 0x70 || op == 0xe8 || op == 0xe9 || op == 0xeb):
		return Refused
	case op == 0x90 && x.rex&rexB != 0: // an exchange with r8, which looks like a nop
		return Mistaken
	case x.repeat != 0 && (0xa4 <= op && op <= 0xa7 || 0xaa <= op && op <= 0xaf):
		return Repeated
	case op == 0x9c: // pushf
		return SeesStep
	case (op == 0xc6 || op == 0xc7) && x.ModRM == 0xf8: // xabort, xbegin
		return Atomic
	}
	return None
}

func (x *X86) vexHazard() Hazard {
	op := x.Opcode
	switch {
	case op&0xf0 == 0x70, op == 0x90, op == 0xe8, op == 0xe9, op == 0xeb: // emulated as jumps, a call and a nop
		return Mistaken
	case op == 0x9a, op == 0x9d, op == 0xc2, op == 0xc3, op == 0xca, op == 0xcb, op == 0xea, op == 0xff: // mended as if they had set ip or the flags
		return Mistaken
	case refusedOpcode(op, x.wide):
		return Refused
	case x.Map == 2 && (0x48 <= op && op <= 0x57 || 0x5b <= op && op <= 0x6f || op == 0xb0 || op == 0xb1 || op == 0xb4 || op == 0xb5 || 0xc0 <= op && op <= 0xda || 0xe0 <= op && op <= 0xef),
		x.Map == 3 && op == 0xde: // extensions since AVX2
		return Unknown
	}
	return None
}

// refusedOpcode is for a byte that by itself is a privileged or an invalid instruction, or a trap.
func refusedOpcode(op byte, wide bool) bool {
	switch op {
	case 0x07, 0x17, 0x1f, 0x6c, 0x6d, 0x6e, 0x6f, 0xcc, 0xcd, 0xce, 0xcf, 0xe4, 0xe5, 0xe6, 0xe7, 0xec, 0xed, 0xee, 0xef, 0xf1, 0xf4, 0xfa, 0xfb:
		return true
	case 0x06, 0x0e, 0x16, 0x1e, 0x27, 0x2f, 0x37, 0x3f, 0x60, 0x61, 0x62, 0x82, 0x9a, 0xd4, 0xd5, 0xd6, 0xea:
		return wide
	}
	return false
}

// arm64Hazard follows arch/arm64/kernel/probes/decode-insn.c.
func arm64Hazard(word uint32) Hazard {
	const readFlags = 0xd53b4220
	switch {
	case word&0xffe0001f == 0xd4000001: // svc
		return SystemCall
	case word>>24 == 0xd4: // other exceptions
		return Refused
	case word&0x3f800000 == 0x08000000: // exclusive loads and stores
		return Atomic
	case word&0x3b000000 == 0x18000000, word&0x3b200c00 == 0x19000400: // loads of literals; memory copies
		return Refused
	case word&0xfffff01f == 0xd503201f:
		return hintHazard(word >> 5 & 0x7f)
	case word&0xfff8f01f == 0xd500401f, word&0xfff00000 == 0xd5100000, word&^0x1f == readFlags: // msr, mrs
		return Refused
	case word>>25 == 0x6b && word&0xff9ffc1f != 0xd61f0000: // a jump, call or return that checks a signature
		return Refused
	case word&0xff000010 == 0x54000010: // bc.cond
		return Unknown
	}
	return None
}

// hintHazard allows nop, the landing pads, and the hints that sign a return address.
func hintHazard(hint uint32) Hazard {
	switch hint {
	case 0, 7, 8, 10, 24, 25, 26, 27, 32, 34, 36, 38:
		return None
	}
	return Refused
}
