package interp

import (
	"unsafe"

	"github.com/ktrace/ktrace/internal/system/proc"
)

// recordType is the first word of the records in the unwinder's ring that tell of a function.
const recordType = 4

// functionRecord is struct kt_function. The pieces of its parts follow it.
type functionRecord struct {
	Type, PID                  uint32
	Found, ID, Address, Number uint64
	Kind                       uint32
	Unread, Failed             uint16
	Parts                      [MaxParts]partRecord
}

type partRecord struct {
	Address     uint64
	Size, Width uint32
}

// Take keeps the function that a probe has sent. It passes over any other record.
func (s *Set) Take(data []byte) {
	const header = int(unsafe.Sizeof(functionRecord{}))
	if len(data) < header {
		return
	}
	record := (*functionRecord)(unsafe.Pointer(&data[0]))
	known := s.Build(uint32(record.Found >> buildBit))
	if record.Type != recordType || known.Build == nil {
		return
	}
	f, pieces := Function{Kind: record.Kind, Number: record.Number}, data[header:]
	isWhole := record.Unread == 0
	for i, part := range record.Parts {
		size := int(part.Size)
		if size <= len(pieces) && record.Failed>>i&1 == 0 {
			f.Parts[i] = Part{string(pieces[:size]), int(part.Width)}
		} else {
			isWhole = false
		}
		pieces = pieces[min((size+pieceSize-1)/pieceSize*pieceSize, len(pieces)):]
	}
	if !isWhole && record.PID != 0 {
		memory := proc.OpenMemory(int(record.PID))
		f = complete(f, known.Open(Process{memory, record.Found & (1<<buildBit - 1), &s.Functions}).Describe(record.Kind, record.Address))
	}
	if condenser, is := known.Build.(Condenser); is {
		f = condenser.Condense(f)
	}
	s.Functions.Add(record.ID, f)
}

// complete returns what has been read from outside, which brings pages in as a probe cannot.
// That was a moment later, so it counts only if it agrees with all that the probe did see.
func complete(seen, later Function) Function {
	if seen.Number != 0 && seen.Number != later.Number {
		return seen
	}
	for i, part := range seen.Parts {
		if part.Data != "" && part != later.Parts[i] {
			return seen
		}
	}
	return later
}
