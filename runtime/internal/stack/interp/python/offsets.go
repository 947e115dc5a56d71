package python

import (
	"bytes"
	"encoding/binary"
	"fmt"
)

// From 3.13 on _PyRuntime begins with _Py_DebugOffsets, which says where the build's structs have their
// members. That has a group of words for each struct, whose first is the struct's size.

// debugPlaces says where one version's table has some words, and where it has some groups.
type debugPlaces struct {
	currentFrame, threadID                                     int
	frame, code, object, typeObject, integer, bytes, str, size int
	generator                                                  int // 0 before 3.14
}

var debugTables = map[int]debugPlaces{
	13: {currentFrame: 184, threadID: 192, frame: 224, code: 272, object: 352, typeObject: 368, integer: 488, bytes: 512, str: 536, size: 584},
	14: {currentFrame: 208, threadID: 216, frame: 248, code: 312, object: 400, typeObject: 416, integer: 568, bytes: 592, str: 616, size: 760, generator: 664},
	15: {currentFrame: 208, threadID: 240, frame: 312, code: 376, object: 464, typeObject: 480, integer: 664, bytes: 688, str: 712, size: 888, generator: 792},
}

// objectLayout is what the reading of asyncio's tasks needs besides a Layout.
type objectLayout struct {
	// header is the size of PyObject, which has its type at typeOf.
	header, typeOf, typeName, firstDigit uint16
	// In a coroutine or a generator, and then in its frame.
	coroutineFrame, coroutineState, stackPointer uint16
}

func (b *build) readDebugOffsets(table []byte) error {
	const freeThreaded, firstInterpreter, interpreter, utf8Members = 16, 40, 48, 16
	at, unusual := debugTables[b.minor], fmt.Errorf("an unusual build of Python 3.%d", b.minor)
	if len(table) < at.size || !bytes.HasPrefix(table, []byte("xdebugpy")) {
		return unusual
	}
	word := func(group, index int) uint16 { return binary.LittleEndian.Uint16(table[group+8*index:]) }
	b.Layout = Layout{
		FirstInterpreter: word(firstInterpreter, 0), NextInterpreter: word(interpreter, 2), FirstThread: word(interpreter, 3),
		ThreadID: word(at.threadID, 0), ThreadFrame: word(at.currentFrame, 0),
		Previous: word(at.frame, 1), Code: word(at.frame, 2), Instruction: word(at.frame, 3), Entry: word(at.frame, 5),
		LeastEntry: 3, HasShims: true, HasBase: b.minor >= 15,
		Parts:     [parts]uint16{partName: word(at.code, 3), partFile: word(at.code, 1), partLines: word(at.code, 4)},
		FirstLine: word(at.code, 5), Instructions: word(at.code, 9),
		Length: word(at.str, 2), ASCIIData: word(at.str, 3), UnicodeData: word(at.str, 3) + utf8Members,
	}
	if b.minor >= 14 {
		b.objects = objectLayout{
			header: word(at.object, 0), typeOf: word(at.object, 1), typeName: word(at.typeObject, 1), firstDigit: word(at.integer, 2),
			coroutineFrame: word(at.generator, 2), coroutineState: word(at.generator, 3), stackPointer: word(at.frame, 6),
		}
		if word(freeThreaded, 0) != 0 { // whether a string is interned then takes a byte, and not two bits
			b.Copies, b.CopyIndex, b.StateShift = word(at.code, 10), word(at.frame, 7), 6
		}
	}
	// The walks take these for granted. They also fail if a release has moved the table's words.
	const afterLength = 16
	if b.Length != word(at.object, 0) || word(at.bytes, 1) != b.Length || word(at.bytes, 2) != b.Length+afterLength || word(at.str, 1) != b.Length+afterLength ||
		b.ThreadFrame >= b.ThreadID || b.Instructions <= b.Parts[partLines] || b.Entry <= max(b.Instruction, b.CopyIndex) {
		return unusual
	}
	return nil
}
