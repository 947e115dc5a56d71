package python

import (
	"encoding/binary"
	"strings"
	"unsafe"
)

// functionReport is struct kt_python_function.
type functionReport struct {
	Type, Build   uint32
	ID, FirstLine uint64
	Parts         [parts]partReport
}

type partReport struct {
	Address     uint64
	Size, Width uint32
}

const (
	typeFunction = 3
	pieceSize    = 1024
	// functionBudget bounds the bytes that the functions take. docs/reference/stacks.md states it.
	functionBudget = 128 << 20
)

// function is what a code object says. A part that could not be read is empty.
type function struct {
	name, file, lines string
	hasLines          bool
	minor, firstLine  int
}

// Take implements unwind.Interpreter.
func (p *Interpreters) Take(record []byte) {
	const header, overhead = int(unsafe.Sizeof(functionReport{})), 200
	if len(record) < header+partLines*pieceSize || binary.NativeEndian.Uint32(record) != typeFunction {
		return
	}
	report := (*functionReport)(unsafe.Pointer(&record[0]))
	content := func(part int) []byte {
		pieces := record[header+part*pieceSize:]
		return pieces[:min(int(report.Parts[part].Size), len(pieces))]
	}
	f := function{
		name: decodeString(content(partName), int(report.Parts[partName].Width)), file: decodeString(content(partFile), int(report.Parts[partFile].Width)),
		lines: string(content(partLines)), hasLines: report.Parts[partLines].Width != 0, minor: p.build(report.Build).minor, firstLine: int(int32(report.FirstLine)),
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch earlier, known := p.functions[report.ID]; {
	case known && earlier != f: // no name is better than perhaps the other's
		p.functions[report.ID] = function{}
	case !known && p.functionBytes < functionBudget:
		p.functions[report.ID] = f
		p.functionBytes += overhead + len(f.name) + len(f.file) + len(f.lines)
	}
}

func (p *Interpreters) function(id uint64) (f function, known bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f, known = p.functions[id]
	return f, known
}

// decodeString reads code points of one, two or four bytes each.
func decodeString(data []byte, width int) string {
	// A byte of a file's name that is no UTF-8 is kept as one of these.
	const firstEscape, lastEscape = 0xdc80, 0xdcff
	var text strings.Builder
	isCut := len(data) >= pieceSize
	for ; width > 0 && len(data) >= width; data = data[width:] {
		var point [4]byte
		copy(point[:], data[:width])
		if r := rune(binary.LittleEndian.Uint32(point[:])); r >= firstEscape && r <= lastEscape {
			text.WriteByte(byte(r))
		} else {
			text.WriteRune(r)
		}
	}
	if isCut {
		text.WriteRune('…')
	}
	return text.String()
}
