package prologue

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/internal/binary/location"
)

// A word is one instruction.
type word uint32

func (w word) field(from, width int) int { return int(w >> from & (1<<width - 1)) }

func (w word) signed(from, width int) int64 { return int64(w) << (64 - from - width) >> (64 - width) }

func (e *Effect) runARM64(code []byte) {
	e.carriers = strings.Fields("x0 x1 x2 x3 x4 x5 x6 x7")
	for ; len(code) >= 4 && !e.failed; code = code[4:] {
		e.stepARM64(word(binary.LittleEndian.Uint32(code)))
	}
}

// orSP and orZero differ in what the number 31 stands for.
func (e *Effect) orSP(number int) []cell {
	if number == 31 {
		return e.get("sp")
	}
	return e.get(fmt.Sprint("x", number))
}

func (e *Effect) orZero(number int) []cell {
	if number == 31 {
		return e.value(nil)
	}
	return e.orSP(number)
}

func (e *Effect) stepARM64(w word) {
	target, first, size := w.field(0, 5), w.field(5, 5), 4<<w.field(31, 1)
	switch {
	case w&0xfffff01f == 0xd503201f: // nop, bti, paciasp
	case w&0x3f800000 == 0x11000000: // add, sub
		amount := int64(w.field(10, 12)) << (12 * w.field(22, 1)) * int64(1-2*w.field(30, 1))
		assign(e.orSP(target), e.compute(e.orSP(first)[:size], location.Add, amount)[:size])
	case w&0x7fe0ffe0 == 0x2a0003e0: // mov
		assign(e.orZero(target), e.orZero(w.field(16, 5))[:size])
	case w&0x7f800000 == 0x12000000: // and
		assign(e.orSP(target), e.and(e.orZero(first)[:size], w))
	case w&0x1f800000 == 0x12800000, w&0x1f000000 == 0x10000000: // a constant, or an address in the program
		assign(e.orZero(target), nil)
	case w&0x7fbffc00 == 0x1e270000: // fmov from an integer
		assign(e.vector(target), e.orZero(first)[:size])
	case w&0x7fbffc00 == 0x1e260000: // and to one
		assign(e.orZero(target), e.vector(first)[:size])
	case w&0xffbffc00 == 0x1e204000: // and between floats
		assign(e.vector(target), e.vector(first)[:4<<w.field(22, 1)])
	case w&0x3a000000 == 0x28000000 && w&0x44000000 != 0x40000000: // ldp, stp
		if w.field(26, 1) == 1 {
			size = 4 << w.field(30, 2)
		}
		e.transfer(w, size, w.signed(15, 7)*int64(size), w.field(23, 2), w.field(22, 1) == 1, target, w.field(10, 5))
	case w&0x3b000000 == 0x39000000, w&0x3b200000 == 0x38000000: // ldr, str
		size = 1 << w.field(30, 2)
		isLoad := w.field(22, 2) != 0
		if w.field(26, 1) == 1 {
			size, isLoad = size<<(4*w.field(23, 1)), w.field(22, 1) == 1
		}
		if w.field(24, 1) == 1 {
			e.transfer(w, size, int64(w.field(10, 12)*size), 0, isLoad, target)
		} else {
			e.transfer(w, size, w.signed(12, 9), w.field(10, 2), isLoad, target)
		}
	default:
		e.failed = true
	}
}

// and knows the masks that are one run of ones.
func (e *Effect) and(cells []cell, w word) []cell {
	ones, rotation, isWide := w.field(10, 6)+1, w.field(16, 6), w.field(22, 1) == 1
	if isWide != (len(cells) == 8) || ones > 8*len(cells) || !isWide && rotation != 0 {
		return nil
	}
	return e.compute(cells, location.And, int64(bits.RotateLeft64(1<<ones-1, -rotation)))[:len(cells)]
}

// transfer loads or stores some registers. An odd mode adds the offset to the base register, afterwards if it is 1.
func (e *Effect) transfer(w word, size int, offset int64, mode int, isLoad bool, registers ...int) {
	const postIndex = 1
	base := e.orSP(w.field(5, 5))
	address := e.compute(base, location.Add, offset)
	moved := slices.Clone(address)
	if mode == postIndex {
		address = slices.Clone(base)
	}
	for _, number := range registers {
		register := e.orZero(number)
		if w.field(26, 1) == 1 {
			register = e.vector(number)
		}
		switch {
		case size > len(register):
			e.failed = true
		case isLoad:
			assign(register, e.load(address, size))
		default:
			e.store(address, register[:size])
		}
		address = e.compute(address, location.Add, int64(size))
	}
	if mode%2 == 1 {
		assign(base, moved)
	}
}
