package v8

import (
	"encoding/binary"

	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// Maglev's code has no table of positions. But each call that can lead back to JavaScript has an
// exit, for when the code is deoptimized meanwhile, whose translation lists the interpreter's frames.
// V8's own stack traces come from there. The positions in the relocations would be simpler, but are wrong in peeled loops.

// maglevVersion is the one whose tables are known. Node 20 and 22 leave Maglev off.
var maglevVersion = version{13, 6}

const noExit = -1

// exitOfCall looks a return address up in a table of safepoints. In deoptimized code that is the exit's own.
func exitOfCall(safepoints string, offset int) int {
	const countField, sizesField, header, hasExits = 4, 8, 16, 1
	if len(safepoints) < header {
		return noExit
	}
	count, sizes := uint32At(safepoints, countField), int(uint32At(safepoints, sizesField))
	registersSize, pcSize, exitSize := sizes>>1&7, sizes>>4&7, sizes>>7&7
	entrySize := 2*pcSize + exitSize + 1 + registersSize
	for rest := safepoints[header:]; sizes&hasExits != 0 && count > 0 && len(rest) >= entrySize; rest, count = rest[entrySize:], count-1 {
		// The last two are one more than their values, which are -1 if the call has no exit.
		call, exit, exitPC := number(rest[:pcSize]), number(rest[pcSize:][:exitSize]), number(rest[pcSize+exitSize:][:pcSize])
		if offset == call || offset == exitPC-1 {
			return exit - 1
		}
	}
	return noExit
}

func number(data string) int {
	var word [8]byte
	copy(word[:], data)
	return int(binary.LittleEndian.Uint64(word[:]))
}

// translationOf returns where an exit's translation starts, or -1.
func translationOf(exits string, exit int) int {
	const translationField = 12 // the upper half of the second small integer
	if exit < 0 || exit >= len(exits)/exitEntrySize {
		return -1
	}
	return int(uint32At(exits, exit*exitEntrySize+translationField))
}

// The opcodes of a translation that matter here. A byte beyond the last is a short form of opRepeat.
const (
	opFrameWithResult, opFrame   = 0, 1
	opBegin, opBeginWithFeedback = 14, 15
	opRepeat, opcodes            = 44, 45
)

// operandCounts has a digit for each opcode.
const operandCounts = "643321343331003311101111111111111111101111121"

// An operation has its first two operands.
type operation struct {
	code     byte
	operands [2]uint64
}

// operationsAt reads a translation as it is written. It returns nil if that is damaged.
func operationsAt(translations string, start int) (operations []operation) {
	if start < 0 || start >= len(translations) {
		return nil
	}
	for rest := translations[start:]; rest != ""; {
		op := operation{code: rest[0]}
		rest = rest[1:]
		if isBegin := op.code == opBegin || op.code == opBeginWithFeedback; isBegin != (operations == nil) {
			return operations
		}
		if op.code >= opcodes {
			operations = append(operations, operation{opRepeat, [2]uint64{uint64(op.code - opcodes)}})
			continue
		}
		for i := range int(operandCounts[op.code] - '0') {
			operand, after, isWhole := varint(rest)
			if !isWhole {
				return nil
			}
			if rest = after; i < len(op.operands) {
				op.operands[i] = operand
			}
		}
		operations = append(operations, op)
	}
	if len(translations) >= interp.MaxTable { // it has been cut
		return nil
	}
	return operations
}

// A call is where a function is, in its bytecode. The function is one of the code's literals.
type call struct{ literal, bytecode int }

// callsAt returns the frames that a translation would give the interpreter, from the outermost on.
// It may repeat operations of an earlier one, its basis, which are at the same places in that.
func callsAt(translations string, start int) (calls []call) {
	signed := func(operand uint64) int { return int(uint32(operand)>>1) * (1 - 2*int(operand&1)) }
	written := operationsAt(translations, start)
	if written == nil {
		return nil
	}
	basis := operationsAt(translations, start-int(written[0].operands[0]))
	var operations []operation
	for _, op := range written {
		done := len(operations)
		switch count := op.operands[0]; {
		case op.code != opRepeat:
			operations = append(operations, op)
		case done > len(basis) || count > uint64(len(basis)-done):
			return nil
		default:
			operations = append(operations, basis[done:][:count]...)
		}
	}
	for _, op := range operations {
		if op.code == opFrame || op.code == opFrameWithResult {
			calls = append(calls, call{signed(op.operands[1]), signed(op.operands[0])})
		}
	}
	return calls
}
