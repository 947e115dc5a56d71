package image

import (
	"encoding/binary"
	"sort"
)

// goTable is the table of functions and lines that every Go program keeps for
// itself, even when stripped. It reads the layout of Go 1.18 and later in place.
type goTable struct {
	text                                       uint64
	quantum, descriptorSize                    uint64
	count, size                                int
	names, units, files, programs, descriptors []byte
}

func (f *elfFile) goTable() *goTable {
	const go118, go120, headerSize = 0xfffffff0, 0xfffffff1, 72
	data := f.content(".gopclntab", mostTable)
	if data == nil {
		data = f.content(".data.rel.ro.gopclntab", mostTable)
	}
	if len(data) < headerSize || data[7] != 8 || le.Uint32(data) != go118 && le.Uint32(data) != go120 {
		return nil
	}
	word := func(i int) uint64 { return le.Uint64(data[8+8*i:]) }
	part := func(i int) []byte { return data[min(word(i), uint64(len(data))):] }
	t := &goTable{
		text: word(2), quantum: uint64(data[6]), descriptorSize: 44, size: len(data),
		names: part(3), units: part(4), files: part(5), programs: part(6), descriptors: part(7),
	}
	if le.Uint32(data) == go118 {
		t.descriptorSize = 40
	}
	t.count = int(min(word(0), uint64(len(t.descriptors)/8)))
	// From Go 1.26 on, only the runtime's moduledata says where the code starts.
	const textField = 22 * 8
	if module := f.content(".go.module", mostNote); t.text == 0 && len(module) >= textField+8 {
		t.text = le.Uint64(module[textField:])
	}
	if text := f.section(".text"); t.text == 0 && text != nil {
		t.text = text.Addr
	}
	return t
}

func uint32At(data []byte, offset uint64) uint32 {
	if offset+4 > uint64(len(data)) {
		return 0
	}
	return le.Uint32(data[offset:])
}

// find returns the function at an address, and where the runtime's _func for it is.
func (t *goTable) find(address uint64) (symbol Symbol, descriptor uint64, ok bool) {
	start := func(i int) uint64 { return t.text + uint64(uint32At(t.descriptors, 8*uint64(i))) }
	i := sort.Search(t.count+1, func(i int) bool { return start(i) > address }) - 1
	if i < 0 || i >= t.count {
		return Symbol{}, 0, false
	}
	descriptor = uint64(uint32At(t.descriptors, 8*uint64(i)+4))
	name := cString(t.names, uint32At(t.descriptors, descriptor+4))
	return Symbol{Name: string(name), Start: start(i), Size: start(i+1) - start(i)}, descriptor, true
}

func (t *goTable) place(address uint64) []Place {
	const fileProgram, lineProgram, programCount, unitOffset = 20, 24, 28, 32 // in _func
	const inlineProgram = 2                                                   // among those that follow it
	symbol, descriptor, ok := t.find(address)
	if !ok {
		return nil
	}
	field := func(offset uint64) uint32 { return uint32At(t.descriptors, descriptor+offset) }
	file, line := t.valueAt(field(fileProgram), address-symbol.Start), t.valueAt(field(lineProgram), address-symbol.Start)
	// The line of inlined code is in another function, which this table does not name.
	inlined := field(programCount) > inlineProgram && t.valueAt(field(t.descriptorSize+4*inlineProgram), address-symbol.Start) >= 0
	if file < 0 || line < 0 || inlined {
		return nil
	}
	name := cString(t.files, uint32At(t.units, 4*(uint64(field(unitOffset))+uint64(file))))
	return []Place{{File: string(name), Line: int(line)}}
}

// valueAt runs a program of (value change, code length) pairs up to an offset in its function.
func (t *goTable) valueAt(program uint32, offset uint64) int32 {
	const longestProgram = 1 << 20
	code := t.programs[min(int(program), len(t.programs)):]
	code = code[:min(len(code), longestProgram)]
	value, covered := int32(-1), uint64(0)
	for program != 0 {
		change, n := binary.Varint(code)
		if n <= 0 || change == 0 && covered > 0 {
			break
		}
		length, m := binary.Uvarint(code[n:])
		if m <= 0 {
			break
		}
		code, value, covered = code[n+m:], value+int32(change), covered+length*t.quantum
		if offset < covered {
			return value
		}
	}
	return -1
}
