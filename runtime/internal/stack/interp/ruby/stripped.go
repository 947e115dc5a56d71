package ruby

import (
	"bytes"
	"encoding/binary"
	"iter"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/instructions"
)

// What a stripped file does not name is found in the code of the functions that it exports.

func codeOf(file *elffile.File, function elffile.Symbol) []byte {
	const maxSize = 1 << 16
	return file.Read(function.Start, min(function.Size, maxSize))
}

// callees returns the functions that one calls or jumps to directly.
func callees(file *elffile.File, function elffile.Symbol) (found []elffile.Symbol) {
	for i := range instructions.SetOf(file.Machine()).Sweep(codeOf(file, function), function.Start) {
		if i.Kind != instructions.Call && i.Kind != instructions.Jump || i.Target-function.Start < function.Size || file.InPLT(i.Target) {
			continue
		}
		if callee, has := file.UnnamedFunction(i.Target); has && callee.Start == i.Target {
			found = append(found, callee)
		}
	}
	return found
}

func largestCallee(file *elffile.File, function elffile.Symbol) (largest elffile.Symbol) {
	for _, callee := range callees(file, function) {
		if callee.Size > largest.Size {
			largest = callee
		}
	}
	return largest
}

// findNames returns the address of ruby_global_symbols.ids, or 0. That variable is the one near rb_id2str
// which starts out as the number of built-in IDs, and then nothing.
func findNames(file *elffile.File, idToString elffile.Symbol) uint64 {
	const ids, size, minBuiltIn, maxBuiltIn = 16, 24, 200, 400
	for _, function := range append([]elffile.Symbol{idToString}, callees(file, idToString)...) {
		for address := range variables(instructions.SetOf(file.Machine()), codeOf(file, function), function.Start) {
			data := file.Read(address, size)
			if len(data) < size || len(bytes.TrimRight(data, "\x00")) > 4 {
				continue
			}
			if count := binary.LittleEndian.Uint32(data); count >= minBuiltIn && count <= maxBuiltIn {
				return address + ids
			}
		}
	}
	return 0
}

// variables yields the addresses that some code names. On arm64 that takes two instructions, and some are false.
func variables(set instructions.Set, code []byte, start uint64) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		var pages [32]uint64
		for i := range set.Sweep(code, start) {
			address := i.Operand
			if set == instructions.ARM64 {
				word := instructions.A64(binary.LittleEndian.Uint32(code[i.Address-start:]))
				if page, is := word.Page(i.Address); is {
					pages[word.Rd()] = page
				} else if addend, is := word.Addend(); is && pages[word.Rn()] != 0 {
					address = pages[word.Rn()] + addend
				}
			}
			if address != 0 && !yield(address) {
				return
			}
		}
	}
}
