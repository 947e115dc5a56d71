package elffile

import (
	"debug/elf"
	"errors"
	"fmt"
)

// ErrUnchecked says that an address may or may not be the start of an instruction.
var ErrUnchecked = errors.New("ktrace cannot tell whether an instruction starts there, and a probe inside one corrupts the program")

// CheckBoundary decodes from a function's start to see that an instruction starts at address.
func (f *File) CheckBoundary(start, address uint64) error {
	const farthest = 4 << 20
	misplaced := fmt.Errorf("%#x is in the middle of an instruction", address)
	if f.Machine() == elf.EM_AARCH64 {
		if address%4 != 0 {
			return misplaced
		}
		return nil
	}
	if f.headers.segment(start, elf.PF_X) == nil || address-start > farthest {
		return ErrUnchecked
	}
	code := f.headers.bytesAt(start, address-start+longestInstruction) // a short read fails to decode
	at := 0
	for at < int(address-start) {
		length := decodeIn(code[min(at, len(code)):], 8*f.headers.wordSize()).Len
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
