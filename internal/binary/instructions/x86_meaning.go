package instructions

func (x *X86) instruction(address uint64) Instruction {
	i := Instruction{Address: address, Len: uint8(x.Len), Kind: x.kind(), Hazard: x.hazard()}
	i.Padding, i.Transparent = x.isPadding(), x.isTransparent()
	if i.Kind == Jump || i.Kind == Conditional || i.Kind == Call {
		i.Target = i.End() + uint64(x.Immediate)
	}
	switch {
	case x.threadLocal || i.Padding:
	case x.relative:
		i.Operand = i.End() + uint64(x.Displacement)
	case x.absolute, !x.wide && x.ModRM>>6 == 2: // 32-bit code adds a register to an address
		i.Operand = uint64(uint32(x.Displacement))
	}
	if x.Is(0xb8|x.Opcode&7) || x.Is(0xc7) || x.Is(0x68) {
		i.Constant = uint32(x.Immediate)
	}
	i.Loads = i.Operand != 0 && !x.Is(0x8d) && !x.Indexed() && x.ModRM>>6 == 0 && (x.Map != 1 || x.Opcode != 0x18) // lea, prefetch
	return i
}

func (x *X86) kind() Kind {
	op := x.Opcode
	switch {
	case x.Encoding != Legacy || x.Map > 1:
		return Plain
	case x.Map == 1 && op&0xf0 == 0x80:
		return Conditional
	case x.Map == 1 && (op == 0x0b || op == 0xb9 || op == 0xff): // ud2, ud1, ud0
		return Trap
	case x.Map == 1:
		return Plain
	case op&0xf0 == 0x70, op&0xfc == 0xe0, op == 0xc7 && x.ModRM == 0xf8: // the last is xbegin
		return Conditional
	}
	switch op {
	case 0xe8:
		return Call
	case 0xe9, 0xeb:
		return Jump
	case 0xc2, 0xc3:
		return Return
	case 0xca, 0xcb, 0xcf, 0xea: // far returns and jumps
		return IndirectJump
	case 0x9a:
		return IndirectCall
	case 0xcc, 0xf4:
		return Trap
	case 0xff:
		return [8]Kind{2: IndirectCall, 3: IndirectCall, 4: IndirectJump, 5: IndirectJump}[x.Reg()]
	}
	return Plain
}

func (x *X86) isPadding() bool {
	switch {
	case x.Encoding != Legacy:
		return false
	case x.Map == 1:
		return x.Opcode == 0x1f
	case x.Is(0x90):
		return x.rex&rexB == 0 && x.repeat == 0
	case x.Is(0x8d): // 32-bit code is padded with lea 0(%esi),%esi
		base := x.ModRM & 7
		if base == 4 {
			base = x.SIB & 7
		}
		return !x.wide && x.Displacement == 0 && !x.absolute && !x.Indexed() && base == x.Reg()
	}
	return x.Is(0xcc)
}

// isTransparent knows nop, and the vector instructions that only set a vector register. It need not know them all.
func (x *X86) isTransparent() bool {
	op := x.Opcode
	switch {
	case x.Encoding != VEX && x.Encoding != EVEX:
		return x.isPadding() && !x.Is(0xcc)
	case x.Map == 1:
		switch op {
		case 0x10, 0x12, 0x14, 0x15, 0x16, 0x28, 0x2a, 0x2e, 0x2f, 0xc2, 0xc4, 0xc6:
			return true
		case 0xd6, 0xd7, 0xe7, 0xf7: // stores, and a mask into a register
			return false
		}
		return 0x51 <= op && op <= 0x77 || op >= 0xd0
	case x.Map == 2:
		return op <= 0x0f || 0x16 <= op && op <= 0x1f || 0x58 <= op && op <= 0x5b || 0x75 <= op && op <= 0x7f || 0x96 <= op && op <= 0x9f
	}
	return x.Map == 3 && op <= 0x0f
}
