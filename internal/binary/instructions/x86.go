package instructions

// X86 is the fields of an x86 instruction.
type X86 struct {
	Len      int
	Encoding Encoding
	// Map is 0 for an opcode of one byte, 1 after 0f, 2 after 0f 38 and 3 after 0f 3a.
	Map, Opcode byte
	ModRM, SIB  byte
	// Immediate is also a jump's distance.
	Displacement, Immediate int64

	wide, hasModRM bool
	// relative and absolute say what the displacement counts from: the next instruction, or no base register.
	relative, absolute bool

	rex, repeat                             byte
	lock, operandSize, addressSize, segment bool
	threadLocal                             bool
}

// Encoding is the kind of prefix that leads to an opcode.
type Encoding uint8

// The encodings.
const (
	Legacy Encoding = iota
	VEX
	EVEX
	XOP
)

const rexB, rexX, rexR, rexW = 1, 2, 4, 8

// What follows each opcode:
//
//	.  nothing              m  ModRM              r  ModRM that names a register, whatever its mode
//	b  a byte               B  ModRM and a byte   g  ModRM, and for test an immediate
//	w  two bytes            e  three bytes        o  an address
//	z  two or four bytes    Z  ModRM and those    v  two, four or eight bytes
//	j  a short distance     J  a long one         f  a far pointer
//	x  it is no opcode
const (
	oneByteMap = "" +
		"mmmmbz..mmmmbz.x" + "mmmmbz..mmmmbz.." + "mmmmbzx.mmmmbzx." + "mmmmbzx.mmmmbzx." +
		"................" + "................" + "..mmxxxxzZbB...." + "jjjjjjjjjjjjjjjj" +
		"BZBBmmmmmmmmmmmm" + "..........f....." + "oooo....bz......" + "bbbbbbbbvvvvvvvv" +
		"BBw.mmBZe.w..b.." + "mmmmbbx.mmmmmmmm" + "jjjjbbbbJJfj...." + "x.xx..gg......mm"
	twoByteMap = "" +
		"mmmmx.....x.xm.B" + "mmmmmmmmmmmmmmmm" + "rrrrxxxxmmmmmmmm" + "......x.xxxxxxxx" +
		"mmmmmmmmmmmmmmmm" + "mmmmmmmmmmmmmmmm" + "mmmmmmmmmmmmmmmm" + "BBBBmmm.mmxxmmmm" +
		"JJJJJJJJJJJJJJJJ" + "mmmmmmmmmmmmmmmm" + "...mBmmm...mBmmm" + "mmmmmmmmmmBmmmmm" +
		"mmBmBBBm........" + "mmmmmmmmmmmmmmmm" + "mmmmmmmmmmmmmmmm" + "mmmmmmmmmmmmmmmm"
)

// x86Parser reads zeros past the end of its code, and the length is checked last.
type x86Parser struct {
	X86
	code []byte
}

func (p *x86Parser) peek() byte {
	if p.Len < len(p.code) {
		return p.code[p.Len]
	}
	return 0
}

func (p *x86Parser) next() byte {
	b := p.peek()
	p.Len++
	return b
}

func (p *x86Parser) signed(size int) int64 {
	var value int64
	for i := range size {
		value |= int64(p.next()) << (8 * i)
	}
	unused := 64 - 8*size
	return value << unused >> unused
}

// ParseX86 takes apart the instruction at the start of code, which runs in 64-bit mode if wide is set.
func ParseX86(code []byte, wide bool) (_ X86, ok bool) {
	p := x86Parser{X86{wide: wide}, code[:min(len(code), MaxLength)]}
	for p.prefix(p.peek()) {
		p.Len++
	}
	if wide && p.peek()&0xf0 == 0x40 {
		p.rex = p.next()
	}
	ok = p.operands(p.opcode()) && p.Len <= len(p.code)
	return p.X86, ok
}

func (p *x86Parser) prefix(b byte) bool {
	switch b {
	case 0xf0:
		p.lock = true
	case 0xf2, 0xf3:
		p.repeat = b
	case 0x66:
		p.operandSize = true
	case 0x67:
		p.addressSize = true
	case 0x26, 0x2e, 0x36, 0x3e:
		p.segment = true
	case 0x64, 0x65:
		p.threadLocal = true
	default:
		return false
	}
	return true
}

// opcode reads up to the opcode, and returns its letter in the maps above, or W or D for ModRM and two or four bytes.
func (p *x86Parser) opcode() (form byte) {
	first := p.next()
	switch first {
	case 0x0f:
		return p.escaped()
	case 0xc4, 0xc5, 0x62:
		if p.wide || p.peek() >= 0xc0 { // in 32-bit code these are also instructions that need a memory operand
			return p.vector(first)
		}
	case 0x8f:
		if p.peek()&0x1f >= 8 {
			return p.vector(first)
		}
	case 0x06, 0x07, 0x0e, 0x16, 0x17, 0x1e, 0x1f, 0x27, 0x2f, 0x37, 0x3f, 0x60, 0x61, 0x82, 0x9a, 0xce, 0xd4, 0xd5, 0xea:
		if p.wide {
			return 'x'
		}
	}
	if p.wide && first&0xf0 == 0x40 { // a second REX
		return 'x'
	}
	p.Opcode = first
	return oneByteMap[first]
}

func (p *x86Parser) escaped() (form byte) {
	switch second := p.next(); second {
	case 0x38:
		p.Map, p.Opcode = 2, p.next()
		return 'm'
	case 0x3a:
		p.Map, p.Opcode = 3, p.next()
		return 'B'
	default:
		p.Map, p.Opcode = 1, second
		if second == 0x78 && (p.operandSize || p.repeat == 0xf2) { // extrq, insertq
			return 'W'
		}
		return twoByteMap[second]
	}
}

func (p *x86Parser) vector(first byte) (form byte) {
	if p.rex != 0 || p.lock || p.operandSize || p.repeat != 0 {
		return 'x'
	}
	second := p.next()
	switch first {
	case 0xc5:
		p.Encoding, p.Map = VEX, 1
	case 0xc4:
		p.Encoding, p.Map = VEX, second&0x1f
		p.Len++
	case 0x8f:
		p.Encoding, p.Map = XOP, second&0x1f
		p.Len++
	default:
		p.Encoding, p.Map = EVEX, second&7
		p.Len += 2
	}
	p.Opcode = p.next()
	switch {
	case p.Encoding == XOP:
		return "BmDx"[min(p.Map-8, 3)]
	case p.Map == 1 && p.Opcode == 0x77 && p.Encoding == VEX: // vzeroupper, vzeroall
		return '.'
	case p.Map == 3, p.Map == 1 && twoByteMap[p.Opcode] == 'B' && (p.Opcode>>4 == 0x7 || p.Opcode>>4 == 0xc):
		return 'B'
	case p.Map == 1, p.Map == 2, p.Encoding == EVEX && (p.Map == 5 || p.Map == 6):
		return 'm'
	}
	return 'x'
}

func (p *x86Parser) operands(form byte) bool {
	word := 4
	if p.operandSize && p.rex&rexW == 0 {
		word = 2
	}
	switch form {
	case 'm', 'B', 'W', 'D', 'Z', 'g':
		p.modRM()
	case 'r':
		p.ModRM, p.hasModRM = p.next()|0xc0, true
	}
	size := 0
	switch form {
	case 'x':
		return false
	case 'b', 'B', 'j':
		size = 1
	case 'w', 'W':
		size = 2
	case 'e':
		size = 3
	case 'D':
		size = 4
	case 'z', 'Z':
		size = word
	case 'f':
		size = word + 2
	case 'J':
		if size = word; word == 2 { // Intel's and AMD's CPUs differ over it
			return false
		}
	case 'v':
		if size = word; p.rex&rexW != 0 {
			size = 8
		}
	case 'o':
		size = p.addressBytes()
	case 'g':
		if p.Reg() < 2 {
			size = [2]int{1, word}[p.Opcode&1]
		}
	}
	if size > 0 {
		p.Immediate = p.signed(size)
	}
	return p.isDefined()
}

// isDefined rules out the unused members of the groups that move data and control, which is what most data looks like.
func (x *X86) isDefined() bool {
	if x.Encoding != Legacy || x.Map != 0 {
		return true
	}
	switch reg := x.Reg(); x.Opcode {
	case 0xff:
		return reg != 7 && (x.InMemory() || reg != 3 && reg != 5)
	case 0xfe:
		return reg < 2
	case 0xc6, 0xc7:
		return reg == 0 || x.ModRM == 0xf8
	case 0x8f:
		return reg == 0
	case 0x8d:
		return x.InMemory()
	}
	return true
}

func (x *X86) addressBytes() int {
	size := 4
	if x.wide {
		size = 8
	}
	if x.addressSize {
		size /= 2
	}
	return size
}

func (p *x86Parser) modRM() {
	p.ModRM, p.hasModRM = p.next(), true
	mode, base := p.ModRM>>6, p.ModRM&7
	long, noBase := 4, byte(5)
	switch {
	case mode == 3:
		return
	case p.addressBytes() == 2:
		long, noBase = 2, 6
	case base == 4:
		p.SIB = p.next()
		base = p.SIB & 7
	}
	switch {
	case mode == 0 && base == noBase:
		p.relative = p.wide && p.ModRM&7 != 4
		p.absolute = !p.relative
		p.Displacement = p.signed(long)
	case mode == 1:
		p.Displacement = p.signed(1)
	case mode == 2:
		p.Displacement = p.signed(long)
	}
}

// Is reports whether the instruction has an opcode of one byte, and which.
func (x *X86) Is(opcode byte) bool { return x.Encoding == Legacy && x.Map == 0 && x.Opcode == opcode }

// Reg returns ModRM's middle field, which is a register or a part of the opcode.
func (x *X86) Reg() byte { return x.ModRM >> 3 & 7 }

// InMemory reports whether ModRM names memory.
func (x *X86) InMemory() bool { return x.hasModRM && x.ModRM < 0xc0 }

// Indexed reports whether the memory operand adds an index register.
func (x *X86) Indexed() bool {
	const noIndex = 4
	return x.InMemory() && x.ModRM&7 == 4 && (x.SIB>>3&7 != noIndex || x.rex&rexX != 0)
}

// OnStack reports whether the memory operand is the stack pointer plus the displacement.
func (x *X86) OnStack() bool {
	return x.InMemory() && x.ModRM&7 == 4 && x.SIB&7 == 4 && !x.Indexed() && x.rex&rexB == 0
}

// Registers returns the numbers of the general registers in ModRM's middle and last field.
func (x *X86) Registers() (reg, rm byte) { return x.Reg() | x.rex&rexR<<1, x.ModRM&7 | x.rex&rexB<<3 }
