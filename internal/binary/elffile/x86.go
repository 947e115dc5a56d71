package elffile

import (
	"bytes"
	"debug/elf"
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"

	"github.com/ktrace/ktrace/internal/binary/instructions"
)

func (f *File) isAMD64() bool { return f.headers.machine == elf.EM_X86_64 && f.headers.wide }

const (
	longestInstruction = instructions.MaxLength
	longestFunction    = 64 << 10
)

// Call decodes the call instruction at an address. The target of an indirect call is 0.
func (f *File) Call(address uint64) (length int, target uint64, ok bool) {
	instruction := decode(f.headers.bytesAt(address, longestInstruction))
	if !f.isAMD64() || instruction.Op != x86asm.CALL {
		return 0, 0, false
	}
	if relative, direct := instruction.Args[0].(x86asm.Rel); direct {
		target = address + uint64(instruction.Len) + uint64(relative)
	}
	return instruction.Len, target, true
}

// IsOutermost reports whether the call at an address is the first of its thread.
// Such code clears the frame pointer, and pops or is handed the thread's function.
func (f *File) IsOutermost(address uint64) bool {
	const reach, clearBP, popTwo = 16, "\x31\xed", "\x58\x5f"
	if function, ok := f.Function(address); ok && function.Start == f.headers.entry {
		return true
	}
	before := f.headers.bytesAt(address-reach, reach)
	function, _ := f.Symbol(address)
	return bytes.Contains(before, []byte(clearBP)) && (bytes.Contains(before, []byte(popTwo)) || strings.Contains(function.Name, "clone"))
}

// decode returns an instruction of length 0 for bytes that are none, and one with only a length for what x86asm does not know.
func decode(code []byte) x86asm.Inst { return decodeIn(code, 64) }

func decodeIn(code []byte, bits int) x86asm.Inst {
	fields, ok := instructions.ParseX86(code, bits == 64)
	if !ok {
		return x86asm.Inst{}
	}
	// x86asm takes some instructions for longer or shorter ones.
	if instruction, err := x86asm.Decode(code, bits); err == nil && instruction.Len == fields.Len {
		return instruction
	}
	return x86asm.Inst{Len: fields.Len}
}

// Exits returns where a function jumps to outside itself: its tail calls, and
// its parts that the compiler has set aside. Jumps through the GOT give a name.
func (f *File) Exits(function Symbol) (addresses []uint64, imports []string) {
	if !f.isAMD64() {
		return nil, nil
	}
	code := f.headers.bytesAt(function.Start, min(function.Size, longestFunction))
	for i := range instructions.AMD64.Sweep(code, function.Start) {
		switch i.Kind {
		case instructions.Jump, instructions.Conditional:
			if i.Target-function.Start >= function.Size {
				addresses = append(addresses, i.Target)
			}
		case instructions.IndirectJump:
			if imported, ok := f.ImportAt(i.Operand); ok {
				imports = append(imports, imported.Name)
			}
		}
	}
	return addresses, imports
}

// IsIndirect reports whether the symbol at an address is an IFUNC, which picks a function at load time.
func (f *File) IsIndirect(address uint64) bool {
	tables, _ := f.symbolTables()
	return slices.ContainsFunc(tables, func(t symbolTable) bool {
		return slices.ContainsFunc(t.entries, func(e symbolEntry) bool {
			return e.start == address && elf.ST_TYPE(e.info) == elf.STT_GNU_IFUNC
		})
	})
}

// ColdPart returns the largest part of a function that the compiler has set aside, which in a stripped file has no name.
// A tail call leads to a function's start, so a function that is entered at several places is such a part.
func (f *File) ColdPart(function Symbol) (cold Symbol) {
	exits, _ := f.Exits(function)
	slices.Sort(exits)
	entrances, most := map[Symbol]int{}, 2
	for _, exit := range slices.Compact(exits) {
		if part, found := f.UnnamedFunction(exit); found && part.Start != function.Start {
			if entrances[part]++; entrances[part] > most {
				cold, most = part, entrances[part]
			}
		}
	}
	return cold
}
