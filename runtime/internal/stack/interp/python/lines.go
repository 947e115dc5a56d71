package python

// lineOf returns the line of an instruction, as a frame of that version counts them, or 0 if it has none.
// The table belongs to the traced process, and may be cut short.
func lineOf(minor int, table []byte, firstLine, instruction int) int {
	switch {
	case instruction < 0: // the function has not started
		return firstLine
	case minor == 9:
		return lineInLnotab(table, firstLine, instruction)
	case minor == 10:
		return lineInRanges(table, firstLine, 2*instruction)
	}
	return lineInLocations(table, firstLine, instruction)
}

// lineInLnotab reads pairs that say how many bytes on the line changes, and by how much.
func lineInLnotab(table []byte, line, offset int) int {
	for ; len(table) >= 2; table = table[2:] {
		if offset -= int(table[0]); offset < 0 {
			break
		}
		line += int(int8(table[1]))
	}
	return max(line, 0)
}

// lineInRanges reads pairs that give the length in bytes of a range of code, and the step to its line.
func lineInRanges(table []byte, line, offset int) int {
	const noLine = -128
	for ; len(table) >= 2; table = table[2:] {
		step := int(int8(table[1]))
		if step != noLine {
			line += step
		}
		if offset -= int(table[0]); offset < 0 && step != noLine {
			return max(line, 0)
		} else if offset < 0 {
			break
		}
	}
	return 0
}

// lineInLocations reads the table of 3.11 and later. Only an entry's first byte has its top
// bit set. That has the entry's form, and the number of instructions that it covers less one.
func lineInLocations(table []byte, line, instruction int) int {
	const oneLine, noColumns, noLocation = 10, 13, 15
	for i, first := range table {
		if first&0x80 == 0 {
			continue
		}
		form := int(first >> 3 & 15)
		switch {
		case form == noLocation:
		case form >= noColumns:
			line += signedVarint(table[i+1:])
		case form >= oneLine:
			line += form - oneLine
		}
		if instruction -= int(first&7) + 1; instruction < 0 && form != noLocation {
			return max(line, 0)
		} else if instruction < 0 {
			break
		}
	}
	return 0
}

// signedVarint reads six bits a byte, the lowest first. The lowest of all is the sign.
func signedVarint(data []byte) int {
	const more, longest = 0x40, 6
	var value int
	for i, b := range data[:min(len(data), longest)] {
		value |= int(b%more) << (6 * i)
		if b&more == 0 {
			break
		}
	}
	if value&1 != 0 {
		return -(value >> 1)
	}
	return value >> 1
}
