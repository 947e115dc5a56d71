package image

import (
	"bytes"
	"debug/elf"
	"slices"
	"sort"
	"strings"

	"golang.org/x/arch/x86/x86asm"
)

// codeTables is what has been learnt of an x86-64 file's machine code.
type codeTables struct {
	read bool
	// unwindIndex is the table of .eh_frame_hdr, which lists even the functions without a name.
	unwindIndex []byte
	unwindBase  uint64
	// imports names the GOT's slots. The name is empty for a function chosen at load time (IFUNC).
	imports map[uint64]uint32
	names   []byte
}

func (c *codeTables) weight() int { return len(c.unwindIndex) + 32*len(c.imports) + len(c.names) }

func (m *Image) codeTables() *codeTables {
	c := &m.code
	if c.read {
		return c
	}
	c.read = true
	// Every linker writes a count of 4 bytes, and then pairs of 4-byte offsets from the section.
	if header := m.file.content(".eh_frame_hdr", mostTable); len(header) > 12 && bytes.HasPrefix(header, []byte{1, 0x1b, 3, 0x3b}) {
		c.unwindIndex, c.unwindBase = header[12:], m.file.section(".eh_frame_hdr").Addr
	}
	const relocationSize, mostRelocations = 24, 1 << 20
	var symbols []byte
	symbols, c.names, _ = m.file.rawSymbols(elf.SHT_DYNSYM)
	c.imports = map[uint64]uint32{}
	for _, section := range []string{".rela.plt", ".rela.dyn"} {
		for r := m.file.content(section, mostRelocations*relocationSize); len(r) >= relocationSize; r = r[relocationSize:] {
			switch info := le.Uint64(r[8:]); elf.R_X86_64(elf.R_TYPE64(info)) {
			case elf.R_X86_64_JMP_SLOT, elf.R_X86_64_GLOB_DAT, elf.R_X86_64_IRELATIVE:
				c.imports[le.Uint64(r)] = uint32At(symbols, uint64(elf.R_SYM64(info))*elf.Sym64Size)
			}
		}
	}
	return c
}

func (m *Image) isAMD64() bool { return m.file.machine == elf.EM_X86_64 && m.file.wide }

// Function returns the extent of the function that holds an address, even if it has no name.
func (m *Image) Function(address uint64) (Symbol, bool) {
	if symbol, ok := m.Symbol(address); ok {
		return symbol, true
	}
	c := m.codeTables()
	count := len(c.unwindIndex) / 8
	start := func(i int) uint64 { return c.unwindBase + uint64(int32(le.Uint32(c.unwindIndex[8*i:]))) }
	next := sort.Search(count, func(i int) bool { return start(i) > address })
	switch next {
	case 0:
		return Symbol{}, false
	case count:
		return Symbol{Start: start(next - 1), Size: longestFunction}, true
	}
	return Symbol{Start: start(next - 1), Size: start(next) - start(next-1)}, true
}

const (
	longestInstruction = 15
	longestFunction    = 64 << 10
	endbr64            = "\xf3\x0f\x1e\xfa"
)

// Call decodes the call instruction at an address. The target of an indirect call is 0.
func (m *Image) Call(address uint64) (length int, target uint64, ok bool) {
	instruction, err := x86asm.Decode(m.file.bytesAt(address, longestInstruction), 64)
	if err != nil || !m.isAMD64() || instruction.Op != x86asm.CALL {
		return 0, 0, false
	}
	if relative, direct := instruction.Args[0].(x86asm.Rel); direct {
		target = address + uint64(instruction.Len) + uint64(relative)
	}
	return instruction.Len, target, true
}

// IsOutermost reports whether the call at an address is the first of its thread.
// Such code clears the frame pointer, and pops or is handed the thread's function.
func (m *Image) IsOutermost(address uint64) bool {
	const reach, clearBP, popTwo = 16, "\x31\xed", "\x58\x5f"
	if function, ok := m.Function(address); ok && function.Start == m.file.entry {
		return true
	}
	before := m.file.bytesAt(address-reach, reach)
	function, _ := m.Symbol(address)
	return bytes.Contains(before, []byte(clearBP)) && (bytes.Contains(before, []byte(popTwo)) || strings.Contains(function.Name, "clone"))
}

// Stub returns the name of the function that the PLT stub at an address leads to.
func (m *Image) Stub(address uint64) (name string, ok bool) {
	code := m.file.bytesAt(address, longestInstruction)
	jump := bytes.TrimPrefix(bytes.TrimPrefix(code, []byte(endbr64)), []byte{0xf2})
	if !m.isAMD64() || len(jump) < 6 || jump[0] != 0xff || jump[1] != 0x25 {
		return "", false
	}
	return m.importAt(address + uint64(len(code)-len(jump)) + 6 + uint64(int32(le.Uint32(jump[2:]))))
}

func (m *Image) importAt(slot uint64) (string, bool) {
	c := m.codeTables()
	name, ok := c.imports[slot]
	return string(cString(c.names, name)), ok
}

// stubSymbol names an address in the PLT.
func (m *Image) stubSymbol(address uint64) (Symbol, bool) {
	for _, section := range []string{".plt", ".plt.sec", ".plt.got"} {
		s := m.file.section(section)
		if s == nil || address-s.Addr >= s.Size {
			continue
		}
		size := max(s.Entsize, 8)
		start := address - (address-s.Addr)%size
		if name, _ := m.Stub(start); name != "" {
			return Symbol{Name: name + "@plt", Start: start, Size: size}, true
		}
	}
	return Symbol{}, false
}

// Exits returns where a function jumps to outside itself: its tail calls, and
// its parts that the compiler has set aside. Jumps through the GOT give a name.
func (m *Image) Exits(function Symbol) (addresses []uint64, imports []string) {
	if !m.isAMD64() {
		return nil, nil
	}
	code := m.file.bytesAt(function.Start, min(function.Size, longestFunction))
	for done := 0; done < len(code); {
		if bytes.HasPrefix(code[done:], []byte(endbr64)) {
			done += len(endbr64)
			continue
		}
		instruction, err := x86asm.Decode(code[done:], 64)
		if done += max(instruction.Len, 1); err != nil || instruction.Op == x86asm.CALL {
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
				if name, ok := m.importAt(next + uint64(int32(operand.Disp))); ok {
					imports = append(imports, name)
				}
			}
		}
	}
	return addresses, imports
}

// IsChooser reports whether the symbol at an address is an IFUNC, which picks a function at load time.
func (m *Image) IsChooser(address uint64) bool {
	return slices.ContainsFunc(m.tables, func(t symbolTable) bool {
		return slices.ContainsFunc(t.entries, func(e symbolEntry) bool {
			return e.start == address && elf.ST_TYPE(e.info) == elf.STT_GNU_IFUNC
		})
	})
}
