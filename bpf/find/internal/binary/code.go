package binary

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/arch/x86/x86asm"
)

// ErrUnchecked says that an address may or may not be the start of an instruction.
var ErrUnchecked = errors.New("ktrace cannot tell whether an instruction starts there, and a probe inside one corrupts the program")

// FunctionAt returns the function that holds an address. In a stripped file it
// comes from the unwind table, and has no name.
func (f *File) FunctionAt(address uint64) (Symbol, bool) {
	symbols, _ := f.Symbols() // the unwind table may still be whole
	for _, symbol := range symbols {
		if symbol.IsCode() && address >= symbol.Address && address-symbol.Address < max(symbol.Size, 1) {
			return symbol, true
		}
	}
	start := f.unwindStart(address)
	return Symbol{Address: start, Type: elf.STT_FUNC}, start != 0
}

// unwindStart returns the last address at or before this one that .eh_frame_hdr has an entry for, or 0.
func (f *File) unwindStart(address uint64) (start uint64) {
	// Version 1, and entries of two 32-bit offsets from the table, as all linkers write it.
	usualHeader := []byte{1, 0x1b, 0x03, 0x3b}
	table, err := sectionData(f.elf, ".eh_frame_hdr")
	if err != nil || !bytes.HasPrefix(table, usualHeader) {
		return 0
	}
	base := f.elf.Section(".eh_frame_hdr").Addr
	for at := 12; at+8 <= len(table); at += 8 {
		if entry := base + uint64(int32(binary.LittleEndian.Uint32(table[at:]))); entry <= address {
			start = max(start, entry)
		}
	}
	return start
}

// CheckBoundary decodes from a function's start to see that an instruction starts at address.
func (f *File) CheckBoundary(start, address uint64) error {
	const longestFunction, longestInstruction = 4 << 20, 15
	misplaced := fmt.Errorf("%#x is in the middle of an instruction", address)
	if f.elf.Machine == elf.EM_AARCH64 {
		if address%4 != 0 {
			return misplaced
		}
		return nil
	}
	segment := f.segment(start, elf.PF_X)
	if segment == nil || address-start > longestFunction {
		return ErrUnchecked
	}
	code := make([]byte, address-start+longestInstruction)
	n, _ := segment.ReadAt(code, int64(start-segment.Vaddr)) // a short read fails to decode
	at := 0
	for at < int(address-start) {
		length := instructionLength(code[min(at, n):n])
		if length == 0 {
			return ErrUnchecked
		}
		at += length
	}
	if at != int(address-start) {
		return misplaced
	}
	return nil
}

// instructionLength returns 0 for what the decoder does not know.
func instructionLength(code []byte) int {
	if endbr64 := []byte{0xf3, 0x0f, 0x1e, 0xfa}; bytes.HasPrefix(code, endbr64) {
		return len(endbr64)
	}
	instruction, err := x86asm.Decode(code, 64)
	if err != nil || instruction.Op == 0 {
		return 0
	}
	return instruction.Len
}
