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
	pieceSize = 1024
	// functionBudget bounds the bytes that the functions take. docs/reference/limits.md states it.
	functionBudget = 128 << 20
)

// function is what a code object says. A part that could not be read is empty.
type function struct {
	name, file, lines string
	hasLines          bool
	minor, firstLine  int
}

func (b build) Take(record []byte) {
	const header = int(unsafe.Sizeof(functionReport{}))
	if len(record) < header+partLines*pieceSize {
		return
	}
	report := (*functionReport)(unsafe.Pointer(&record[0]))
	content := func(part int) []byte {
		pieces := record[header+part*pieceSize:]
		return pieces[:min(int(report.Parts[part].Size), len(pieces))]
	}
	f := function{
		name: decodeString(content(partName), int(report.Parts[partName].Width)), file: decodeString(content(partFile), int(report.Parts[partFile].Width)),
		lines: string(content(partLines)), hasLines: report.Parts[partLines].Width != 0, minor: b.minor, firstLine: int(int32(report.FirstLine)),
	}
	b.runtime.add(report.ID, f)
}

func (r *runtime) add(id uint64, f function) {
	const overhead = 200
	r.mu.Lock()
	defer r.mu.Unlock()
	switch earlier, known := r.functions[id]; {
	case known && earlier != f: // no name is better than perhaps the other's
		r.functions[id] = function{}
	case !known && r.functionBytes < functionBudget:
		r.functions[id] = f
		r.functionBytes += overhead + len(f.name) + len(f.file) + len(f.lines)
	}
}

func (r *runtime) function(id uint64) (f function, known bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f, known = r.functions[id]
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
