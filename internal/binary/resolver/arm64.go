package resolver

import (
	"encoding/binary"

	"github.com/ktrace/ktrace/internal/binary/instructions"
)

func runARM64(s state, code []byte) []state {
	// The last register is the stack pointer or zero, and never an address of code.
	const none = 31
	word := instructions.A64(binary.LittleEndian.Uint32(code))
	target, first, second := int(word.Rd()), s.registers[word.Rn()], s.registers[word>>16&31]
	page, isPage := word.Page(s.address)
	addend, isSum := word.Addend()
	var next []state
	switch {
	case isPage:
		next = append(next, s.with(target, known|page))
	case isSum && first != 0:
		next = append(next, s.with(target, first+addend))
	case word&0xffe0ffe0 == 0xaa0003e0: // mov
		next = append(next, s.with(target, second))
	case word&0xffe00c00 == 0x9a800000: // csel
		next = append(next, s.with(target, first), s.with(target, second))
	case word&0x3fe00410 == 0x3a400000, word&0xfffff01f == 0xd503201f: // ccmp and the hints have no target
		next = append(next, s)
	case word&0x3b000000 == 0x39000000, word&0x3b200c00 == 0x38200800, word&0x0a000000 != 0x08000000: // all but a load or a store that may set more
		next = append(next, s.with(target, 0))
	default:
		next = append(next, s.with(target, 0).with(int(word.Rn()), 0).with(int(word>>10&31), 0).with(int(word>>16&31), 0))
	}
	for i := range next {
		next[i].registers[none] = 0
	}
	return next
}
