package v8

import (
	"encoding/binary"
	"sort"

	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// A place is V8's SourcePosition: an offset in a script, and the inlining whose script that is.
type place uint64

const nowhere place = 0

const noOffset = -1

func (p place) offset() int {
	const isExternal = 1 // it is in V8's own source
	if p&isExternal != 0 {
		return noOffset
	}
	return int(p>>1&(1<<30-1)) - 1
}

// inlining is negative in the function that the code was made for.
func (p place) inlining() int { return int(p>>31&(1<<16-1)) - 1 }

// varint cuts a number of seven bits a byte off some data.
func varint(data string) (value uint64, rest string, isWhole bool) {
	for i := range min(len(data), binary.MaxVarintLen64) {
		value |= uint64(data[i]&0x7f) << (7 * i)
		if data[i] < 0x80 {
			return value, data[i+1:], true
		}
	}
	return 0, "", false
}

// placeAt returns the last place that a table gives at or before an offset in code. Each entry has the steps
// to its offset and to its place. Both have their sign in the lowest bit, where the first's marks a statement.
func placeAt(table string, position int) (found place) {
	if position == interp.NoPosition {
		return nowhere
	}
	offset := -1 // where bytecode checks the stack at entry
	for rest := table; rest != ""; {
		var offsetStep, placeStep uint64
		var isWhole bool
		offsetStep, rest, _ = varint(rest)
		if placeStep, rest, isWhole = varint(rest); !isWhole {
			return nowhere
		}
		if offset += int(uint32(offsetStep >> 1)); offset > position {
			return found
		}
		found += place(placeStep>>1 ^ -(placeStep & 1))
	}
	if len(table) >= interp.MaxTable { // it has been cut
		return nowhere
	}
	return found
}

// inliningAt returns which of the code's literals an inlined function is, or -1 for the code's own, and where it was called.
func inliningAt(table string, inlining int) (literal int, caller place, isListed bool) {
	const entrySize = 16
	at := inlining * entrySize
	if at+entrySize > len(table) {
		return 0, nowhere, false
	}
	return int(int32(uint32At(table, at+8))), place(uint32At(table, at)) | place(uint32At(table, at+4))<<32, true
}

// operandScales is how many widths operands have. The first bytecodes are prefixes that choose the wider ones.
const operandScales = 3

// bytecodeOffset finds the bytecode that an offset in baseline code was made of. The table has
// the length of the prologue, and then that of the code for each bytecode.
func bytecodeOffset(lengths, bytecodes, sizes string, position int) int {
	count := len(sizes) / operandScales
	end, lengths, isWhole := varint(lengths)
	if position == interp.NoPosition || uint64(position) < end {
		return interp.NoPosition
	}
	for offset := 0; isWhole && offset < len(bytecodes); {
		var length uint64
		if length, lengths, isWhole = varint(lengths); isWhole && end+length > uint64(position) {
			return offset
		}
		end += length
		var scale int
		if prefix := int(bytecodes[offset]); prefix < operandScales-1 {
			scale, offset = prefix+1, offset+1
		}
		if offset == len(bytecodes) || int(bytecodes[offset]) >= count {
			break
		}
		offset += int(sizes[scale*count+int(bytecodes[offset])])
	}
	return interp.NoPosition
}

// lineEnds lists where a source's lines end, as JavaScript defines them.
func lineEnds(source interp.Part) interp.Part {
	const lineSeparator, paragraphSeparator = 0x2028, 0x2029
	var ends []byte
	var before uint16
	for i := range len(source.Data) / source.Width {
		unit := uint16(source.Data[i*source.Width])
		if source.Width == 2 {
			unit |= uint16(source.Data[2*i+1]) << 8
		}
		if unit == '\n' && before == '\r' {
			ends = ends[:len(ends)-4]
		}
		if unit == '\n' || unit == '\r' || unit == lineSeparator || unit == paragraphSeparator {
			ends = binary.LittleEndian.AppendUint32(ends, uint32(i))
		}
		before = unit
	}
	return interp.Part{Data: string(ends), Width: 4}
}

// lineOf returns the line of an offset in a condensed script, or 0.
func lineOf(script interp.Function, offset int) int {
	ends := script.Parts[partSource]
	before, has := integer(script.Parts[partLine])
	if offset < 0 || ends.Width == 0 || !has {
		return 0
	}
	line := sort.Search(len(ends.Data)/4, func(i int) bool { return int(uint32At(ends.Data, 4*i)) >= offset })
	return max(before+line+1, 0)
}
