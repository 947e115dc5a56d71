package instructions

// signedField returns some bits of a word, widened by their sign.
func signedField(word uint32, shift, bits int) uint64 {
	return uint64(int32(word>>shift<<(32-bits)) >> (32 - bits))
}

func decodeARM64(word uint32, address uint64) Instruction {
	const nop = 0xd503201f
	i := Instruction{Address: address, Len: 4, Hazard: arm64Hazard(word)}
	switch {
	case word>>26 == 0x05:
		i.Kind, i.Target = Jump, address+4*signedField(word, 0, 26)
	case word>>26 == 0x25:
		i.Kind, i.Target = Call, address+4*signedField(word, 0, 26)
	case word>>24 == 0x54, word>>25&0x3f == 0x1a: // b.cond, cbz
		i.Kind, i.Target = Conditional, address+4*signedField(word, 5, 19)
	case word>>25&0x3f == 0x1b: // tbz
		i.Kind, i.Target = Conditional, address+4*signedField(word, 5, 14)
	case word>>25 == 0x6b: // to a register
		i.Kind = [8]Kind{IndirectJump, IndirectCall, Return, Trap, Trap, Trap, Trap, Trap}[word>>21&7]
		if i.Kind == Return && word&0x800 == 0 && word>>5&0x1f != 30 { // not to the link register
			i.Kind = IndirectJump
		}
	case word>>16 == 0, word&0xffe0001f == 0xd4200000, word&0xffe0001f == 0xd4400000: // udf, brk, hlt
		i.Kind, i.Padding, i.Hazard = Trap, word == 0, Refused
	case word == nop:
		i.Padding, i.Transparent = true, true
	case word&0x9f000000 == 0x10000000: // adr
		i.Operand = address + signedField(word, 5, 19)<<2 + uint64(word>>29&3)
	case word&0x3b000000 == 0x18000000: // a literal, which may go into a vector register
		i.Operand, i.Loads, i.Transparent = address+4*signedField(word, 5, 19), true, word>>26&1 == 1
	}
	return i
}

// A64 is an arm64 instruction.
type A64 uint32

// Rd returns the number of the register that most instructions set.
func (w A64) Rd() uint32 { return uint32(w) & 0x1f }

// Rn returns the number of the first operand's register, or of a load's base.
func (w A64) Rn() uint32 { return uint32(w) >> 5 & 0x1f }

// Page returns what adrp computes at an address.
func (w A64) Page(address uint64) (page uint64, ok bool) {
	return address&^0xfff + (signedField(uint32(w), 5, 19)<<2+uint64(w>>29&3))<<12, w&0x9f000000 == 0x90000000
}

// Addend returns the constant of a 64-bit add.
func (w A64) Addend() (addend uint64, ok bool) { return uint64(w >> 10 & 0xfff), w>>22 == 0x244 }

// LoadOffset returns the constant offset of a 64-bit load.
func (w A64) LoadOffset() (offset uint64, ok bool) { return uint64(w>>10&0xfff) * 8, w>>22 == 0x3e5 }

// IndexedLoad returns how many bytes a load with an index register reads, and whether it widens them by their sign.
func (w A64) IndexedLoad() (size int, signed, ok bool) {
	return 1 << (w >> 30), w>>23&1 == 1, w&0x3f200c00 == 0x38200800 && w>>22&3 != 0
}

// Sum returns how far a 64-bit add of two registers shifts the second, and whether it widens that by its sign.
func (w A64) Sum() (shift int, signed, ok bool) {
	switch w >> 21 {
	case 0x458:
		return int(w >> 10 & 0x3f), false, true
	case 0x459:
		return int(w >> 10 & 7), w>>15&1 == 1, true
	}
	return 0, false, false
}

// Exclusive reports whether it opens or closes an atomic sequence.
func (w A64) Exclusive() (opens, closes bool) {
	const clear = 0xd503305f
	isExclusive := w&0x3f800000 == 0x08000000 && (w>>21&1 == 0 || w>>31 == 1) // and not casp
	return isExclusive && w>>22&1 == 1, isExclusive && w>>22&1 == 0 || w&0xfffff0ff == clear
}
