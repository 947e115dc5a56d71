package elffile

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"iter"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/ktrace/ktrace/internal/binary/cursor"
)

// goTable is the table of functions and lines that every Go program keeps for
// itself, even when stripped. It is read in place. Before Go 1.18 only names are read.
type goTable struct {
	// A function is listed as two fields of fieldSize: its address less text, and where in descriptors its _func is.
	text, fieldSize uint64
	count           int
	// descriptorSize is that of a _func, or 0 if lines are not read.
	quantum, descriptorSize uint64
	// data is all of the table, and the rest are its parts.
	data, names, units, files, programs, list, descriptors []byte
	// funcData returns the address from which the functions' further data count, or 0.
	funcData func() uint64
}

// IsGo reports whether the Go toolchain built the file.
func (f *File) IsGo() bool {
	return slices.ContainsFunc([]string{".go.buildinfo", ".note.go.buildid", ".gopclntab"}, func(name string) bool { return f.headers.section(name) != nil })
}

// IsGoFunction reports whether Go's runtime knows a function, and so may move its stack.
func (f *File) IsGoFunction(function Symbol) bool {
	if !f.IsGo() {
		return false
	}
	if table := f.goTable(); table != nil {
		_, _, known := table.find(function.Start)
		return known
	}
	return strings.Contains(function.Name, ".")
}

// HasGoroutine reports whether a function is Go's and has its goroutine in a register, which one in assembly need not.
func (f *File) HasGoroutine(function Symbol) bool {
	return f.IsGoFunction(function) && !strings.HasSuffix(function.Name, ".abi0") && f.GoHasRegisters()
}

// GoHasRegisters reports whether the file's Go functions take their arguments in registers.
func (f *File) GoHasRegisters() bool {
	first := map[elf.Machine]int{elf.EM_X86_64: 17, elf.EM_AARCH64: 18}[f.Machine()]
	return first > 0 && (f.GoVersion() >= first || f.GoVersion() == 0)
}

// GoVersion returns the N of the Go 1.N that built the file, or 0.
func (f *File) GoVersion() int { return f.goVersion() }

func (f *File) readGoVersion() (minor int) {
	const headerSize, inline = 32, 2
	info := f.headers.content(".go.buildinfo", maxTable)
	if len(info) <= headerSize {
		return 0
	}
	text := info[headerSize+1:]
	if info[15]&inline == 0 { // before 1.18 it has a pointer to a string
		size := uint64(f.headers.wordSize())
		word := func(data []byte) uint64 { return (&cursor.Cursor{Data: data}).Fixed(int(size)) }
		text = f.headers.bytesAt(word(f.headers.bytesAt(word(info[16:]), size)), headerSize)
	}
	_, _ = fmt.Sscanf(strings.TrimPrefix(string(text[:min(len(text), headerSize)]), "devel "), "go1.%d", &minor)
	return minor
}

func (f *File) readGoTable() *goTable {
	data := f.headers.content(".gopclntab", maxTable)
	if data == nil {
		data = f.headers.content(".data.rel.ro.gopclntab", maxTable)
	}
	if data == nil && f.IsGo() {
		data = f.headers.mergedGoTable()
	}
	t := parseGoTable(data)
	if t == nil {
		return nil
	}
	if t.fieldSize == 4 && t.text == 0 {
		if t.text = f.headers.goText(); t.text == 0 {
			return nil
		}
	}
	f.hold(len(data))
	t.funcData = sync.OnceValue(func() uint64 { return f.goFuncData(t) })
	return t
}

// mergedGoTable finds the table in the section that a C linker has merged it into, for a PIE from before Go 1.26.
func (h *headers) mergedGoTable() []byte {
	const section, textField, headerSize = ".data.rel.ro", 24, 72
	data := h.content(section, maxTable)
	for at := 0; at+headerSize <= len(data); at += 8 {
		// The names follow the header at once, and the other parts in their order.
		table, word := data[at:], func(i int) uint64 { return le.Uint64(data[at+8+8*i:]) }
		if le.Uint32(table)|1 != 0xfffffff1 || le.Uint16(table[4:]) != 0 || word(3) > 2*headerSize || !slices.IsSorted([]uint64{headerSize, word(3), word(4), word(5), word(6), word(7), uint64(len(table))}) {
			continue
		}
		for r := range h.relocations(".rela.dyn") {
			if r.Off == h.section(section).Addr+uint64(at)+textField {
				le.PutUint64(table[textField:], uint64(r.Addend))
			}
		}
		return table
	}
	return nil
}

func parseGoTable(data []byte) *goTable {
	const go12, go116, go118, go120, headerSize = 0xfffffffb, 0xfffffffa, 0xfffffff0, 0xfffffff1, 72
	if len(data) < headerSize || data[7] != 8 {
		return nil
	}
	word := func(i int) uint64 { return le.Uint64(data[8+8*i:]) }
	part := func(i int) []byte { return data[min(word(i), uint64(len(data))):] }
	var t *goTable
	switch magic := le.Uint32(data); magic {
	case go12:
		t = &goTable{fieldSize: 8, names: data, list: data[16:], descriptors: data}
	case go116:
		t = &goTable{fieldSize: 8, names: part(2), list: part(6), descriptors: part(6)}
	case go118, go120:
		t = &goTable{
			text: word(2), fieldSize: 4, quantum: uint64(data[6]), descriptorSize: 44,
			names: part(3), units: part(4), files: part(5), programs: part(6), list: part(7), descriptors: part(7),
		}
		if magic == go118 {
			t.descriptorSize = 40
		}
	default:
		return nil
	}
	t.data, t.count = data, int(min(word(0), uint64(len(t.list))/(2*t.fieldSize)))
	return t
}

// goText returns where Go's code starts, or 0. From Go 1.26 on, only the runtime's moduledata says so.
func (h *headers) goText() uint64 {
	const textField = 22 * 8
	if module := h.content(".go.module", maxNote); len(module) >= textField+8 {
		if text := le.Uint64(module[textField:]); text != 0 {
			return text
		}
		for r := range h.relocations(".rela.dyn") { // lld leaves the field to the loader
			if r.Off == h.section(".go.module").Addr+textField {
				return uint64(r.Addend)
			}
		}
	}
	// A C linker, which adds .init, puts other code before Go's.
	if text := h.section(".text"); text != nil && h.section(".init") == nil {
		return text.Addr
	}
	return 0
}

func uint32At(data []byte, offset uint64) uint32 {
	if offset+4 > uint64(len(data)) {
		return 0
	}
	return le.Uint32(data[offset:])
}

func (t *goTable) field(i int) uint64 {
	offset := uint64(i) * t.fieldSize
	value := uint64(uint32At(t.list, offset))
	if t.fieldSize == 8 {
		value |= uint64(uint32At(t.list, offset+4)) << 32
	}
	return value
}

func (t *goTable) start(i int) uint64 { return t.text + t.field(2*i) }

// function also returns where the runtime's _func is.
func (t *goTable) function(i int) (symbol Symbol, descriptor uint64) {
	descriptor = uint64(uint32(t.field(2*i + 1)))
	name := cString(t.names, uint32At(t.descriptors, descriptor+t.fieldSize))
	return Symbol{Name: string(name), Start: t.start(i), Size: t.start(i+1) - t.start(i), Type: elf.STT_FUNC}, descriptor
}

// functions stops once the names take more room than they have, as they can if they overlap.
func (t *goTable) functions(yield func(Symbol) bool) {
	for i, room := 0, 2*len(t.names); i < t.count && room > 0; i++ {
		symbol, _ := t.function(i)
		if room -= len(symbol.Name); !yield(symbol) {
			return
		}
	}
}

func (t *goTable) find(address uint64) (symbol Symbol, descriptor uint64, ok bool) {
	i := sort.Search(t.count+1, func(i int) bool { return t.start(i) > address }) - 1
	if i < 0 || i >= t.count {
		return Symbol{}, 0, false
	}
	symbol, descriptor = t.function(i)
	return symbol, descriptor, true
}

// values runs a program of (value change, code length) pairs. It yields each value, and the offset in its function at which that ends.
func (t *goTable) values(program uint32) iter.Seq2[int32, uint64] {
	const longestProgram = 1 << 20
	return func(yield func(int32, uint64) bool) {
		code := t.programs[min(int(program), len(t.programs)):]
		code = code[:min(len(code), longestProgram)]
		value, covered := int32(-1), uint64(0)
		for program != 0 {
			change, n := binary.Varint(code)
			if n <= 0 || change == 0 && covered > 0 {
				return
			}
			length, m := binary.Uvarint(code[n:])
			if m <= 0 {
				return
			}
			code, value, covered = code[n+m:], value+int32(change), covered+length*t.quantum
			if !yield(value, covered) {
				return
			}
		}
	}
}

func (t *goTable) valueAt(program uint32, offset uint64) int32 {
	for value, end := range t.values(program) {
		if offset < end {
			return value
		}
	}
	return -1
}
