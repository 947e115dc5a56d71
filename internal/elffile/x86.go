package elffile

import (
	"bytes"
	"debug/elf"
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"
)

// importTable names the GOT's slots. The name is empty for a function chosen at load time (IFUNC).
type importTable struct {
	slots map[uint64]uint32
	names []byte
}

func (f *File) readImports() importTable {
	symbols, names, _ := f.headers.tableAndStrings(elf.SHT_DYNSYM)
	table := importTable{map[uint64]uint32{}, names}
	for _, section := range []string{".rela.plt", ".rela.dyn"} {
		for r := range f.headers.relocations(section) {
			switch elf.R_X86_64(elf.R_TYPE64(r.Info)) {
			case elf.R_X86_64_JMP_SLOT, elf.R_X86_64_GLOB_DAT, elf.R_X86_64_IRELATIVE:
				table.slots[r.Off] = uint32At(symbols, uint64(elf.R_SYM64(r.Info))*elf.Sym64Size)
			}
		}
	}
	f.hold(32*len(table.slots) + len(names))
	return table
}

func (f *File) isAMD64() bool { return f.headers.machine == elf.EM_X86_64 && f.headers.wide }

const (
	longestInstruction = 15
	longestFunction    = 64 << 10
	endbr64, endbr32   = "\xf3\x0f\x1e\xfa", "\xf3\x0f\x1e\xfb"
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

// Stub returns the name of the function that the PLT stub at an address leads to.
func (f *File) Stub(address uint64) (name string, ok bool) {
	code := f.headers.bytesAt(address, longestInstruction)
	jump := bytes.TrimPrefix(bytes.TrimPrefix(code, []byte(endbr64)), []byte{0xf2})
	if !f.isAMD64() || len(jump) < 6 || jump[0] != 0xff || jump[1] != 0x25 {
		return "", false
	}
	return f.importAt(address + uint64(len(code)-len(jump)) + 6 + uint64(int32(le.Uint32(jump[2:]))))
}

func (f *File) importAt(slot uint64) (string, bool) {
	table := f.imports()
	name, ok := table.slots[slot]
	return string(cString(table.names, name)), ok
}

// pltAt returns the section of stubs that holds an address, or nil.
func (h *headers) pltAt(address uint64) *elf.Section64 {
	for _, name := range []string{".plt", ".plt.sec", ".plt.got"} {
		if s := h.section(name); s != nil && address-s.Addr < s.Size {
			return s
		}
	}
	return nil
}

// stubSymbol names an address in the PLT.
func (f *File) stubSymbol(address uint64) (Symbol, bool) {
	s := f.headers.pltAt(address)
	if s == nil {
		return Symbol{}, false
	}
	size := max(s.Entsize, 8)
	start := address - (address-s.Addr)%size
	if name, _ := f.Stub(start); name != "" {
		return Symbol{Name: name + "@plt", Start: start, Size: size}, true
	}
	return Symbol{}, false
}

// decode returns an instruction of length 0 for what it does not know.
func decode(code []byte) x86asm.Inst { return decodeIn(code, 64) }

func decodeIn(code []byte, bits int) x86asm.Inst {
	if bytes.HasPrefix(code, []byte(endbr64)) || bytes.HasPrefix(code, []byte(endbr32)) {
		return x86asm.Inst{Op: x86asm.NOP, Len: len(endbr64)}
	}
	instruction, err := x86asm.Decode(code, bits)
	if err != nil || instruction.Op == 0 {
		return x86asm.Inst{}
	}
	return instruction
}

// Exits returns where a function jumps to outside itself: its tail calls, and
// its parts that the compiler has set aside. Jumps through the GOT give a name.
func (f *File) Exits(function Symbol) (addresses []uint64, imports []string) {
	if !f.isAMD64() {
		return nil, nil
	}
	code := f.headers.bytesAt(function.Start, min(function.Size, longestFunction))
	for done := 0; done < len(code); {
		instruction := decode(code[done:])
		done += max(instruction.Len, 1)
		if instruction.Op == x86asm.CALL {
			continue
		}
		next := function.Start + uint64(done)
		switch operand := instruction.Args[0].(type) {
		case x86asm.Rel:
			if target := next + uint64(operand); target-function.Start >= function.Size {
				addresses = append(addresses, target)
			}
		case x86asm.Mem:
			if instruction.Op == x86asm.JMP && operand.Base == x86asm.RIP {
				if name, ok := f.importAt(next + uint64(int32(operand.Disp))); ok {
					imports = append(imports, name)
				}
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
