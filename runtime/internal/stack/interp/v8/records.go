package v8

import (
	"encoding/binary"
	"fmt"
	"slices"
	"unicode/utf16"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// The kinds of what a probe sends; see stack_v8_names.h.
const (
	// A script's Number is V8's for it and then its length, by which it is known again.
	kindScript = iota + 1
	// A function's Number is its script's id, and its one part is its position there. Its name follows it.
	kindFunction
	// A name has one part. Its Number is 1 if another piece follows.
	kindName
	// A link's Number is the id of an inlined function. In Maglev's code it has the positions of that one's bytecode.
	kindLink
	// The Number of code is its function's id. Links follow optimized code.
	kindBytecode
	kindBaseline
	kindMaglev
	kindTurboFan
)

// The parts of a script. Condense turns its source into the positions at which its lines end.
const (
	partFile = iota
	partSource
	partLine
)

// The parts of code. The positions are TurboFan's own, and otherwise the bytecode's. Maglev's offsets are its safepoints.
const (
	partPositions = iota
	partOffsets
	partBytecodes
	partInlinings

	partTranslations, partExits = partBytecodes, partInlinings
)

const idStep, maxPieces, maxInlined = 4, 32, 1024

// following returns the id of a record that follows another, from 0 on.
func following(id uint64, index int) uint64 { return id + idStep*uint64(index+1) }

func (build) Condense(f interp.Function) interp.Function {
	if source := f.Parts[partSource]; f.Kind == kindScript && source.Width != 0 {
		f.Parts[partSource] = lineEnds(source)
	}
	return f
}

func (b build) AppendFrames(frames []event.Frame, id uint64, position int, lookup interp.Lookup) []event.Frame {
	code := lookup(id)
	switch code.Kind {
	case kindFunction:
		return append(frames, frameOf(id, noOffset, lookup))
	case kindBaseline:
		position = bytecodeOffset(code.Parts[partOffsets].Data, code.Parts[partBytecodes].Data, b.sizes, position)
		fallthrough
	case kindBytecode:
		return append(frames, frameAtBytecode(code, position, lookup))
	case kindMaglev:
		return b.appendMaglev(frames, id, code, position, lookup)
	case kindTurboFan:
		return appendTurboFan(frames, id, code, position, lookup)
	}
	return append(frames, event.Frame{Language: language, Symbol: interp.Unknown})
}

// frameAtBytecode takes anything that has a function's id and the positions of its bytecode.
func frameAtBytecode(code interp.Function, position int, lookup interp.Lookup) event.Frame {
	return frameOf(code.Number, placeAt(code.Parts[partPositions].Data, position).offset(), lookup)
}

func (b build) appendMaglev(frames []event.Frame, id uint64, code interp.Function, position int, lookup interp.Lookup) []event.Frame {
	var calls []call
	if b.version == maglevVersion {
		exit := exitOfCall(code.Parts[partOffsets].Data, position+1)
		calls = callsAt(code.Parts[partTranslations].Data, translationOf(code.Parts[partExits].Data, exit))
	}
	if len(calls) == 0 {
		return append(frames, frameOf(code.Number, noOffset, lookup))
	}
	for _, inlined := range slices.Backward(calls[1:]) {
		frame := frameAtBytecode(lookup(following(id, inlined.literal)), inlined.bytecode, lookup)
		frame.Inlined = true
		frames = append(frames, frame)
	}
	return append(frames, frameAtBytecode(code, calls[0].bytecode, lookup))
}

func appendTurboFan(frames []event.Frame, id uint64, code interp.Function, position int, lookup interp.Lookup) []event.Frame {
	place := placeAt(code.Parts[partPositions].Data, position)
	inlinings := code.Parts[partInlinings].Data
	for depth := 0; place.inlining() >= 0; depth++ {
		index, caller, isListed := inliningAt(inlinings, place.inlining())
		if !isListed || depth == maxInlined {
			frames, place = append(frames, event.Frame{Language: language, Symbol: interp.Unknown, Inlined: true}), nowhere
			break
		}
		function := code.Number
		if index >= 0 {
			function = lookup(following(id, index)).Number
		}
		frame := frameOf(function, place.offset(), lookup)
		frame.Inlined = true
		frames, place = append(frames, frame), caller
	}
	return append(frames, frameOf(code.Number, place.offset(), lookup))
}

// frameOf names a function, at an offset in its script. One without a name is known by the line on which it starts.
func frameOf(id uint64, offset int, lookup interp.Lookup) event.Frame {
	frame := event.Frame{Language: language, Symbol: interp.Unknown}
	function := lookup(id)
	if function.Kind != kindFunction {
		return frame
	}
	script := lookup(function.Number)
	frame.File, frame.Line = text(script.Parts[partFile]), lineOf(script, offset)
	if frame.File == "" && script.Parts[partFile].Width != 0 {
		frame.File = "<eval>"
	}
	switch name, isWhole := nameOf(id, lookup); {
	case !isWhole:
	case name != "":
		frame.Symbol = name
	default:
		frame.Symbol = "<anonymous>"
		if start, has := integer(function.Parts[0]); has && lineOf(script, start) != 0 {
			frame.Symbol = fmt.Sprintf("<anonymous:%d>", lineOf(script, start))
		}
	}
	return frame
}

// nameOf returns the whole name that follows a function, or else joins the pieces after that.
func nameOf(id uint64, lookup interp.Lookup) (name string, isWhole bool) {
	for i := 0; i <= maxPieces; i++ {
		piece := lookup(following(id, i))
		switch {
		case piece.Kind == kindName && piece.Parts[0].Width != 0:
			name += text(piece.Parts[0])
			if piece.Number == 0 {
				return name, true
			}
		case i > 0:
			return "", false
		}
	}
	return "", false
}

func integer(part interp.Part) (value int, has bool) {
	if len(part.Data) != 4 {
		return 0, false
	}
	return int(int32(uint32At(part.Data, 0))), true
}

func uint32At(data string, offset int) uint32 {
	return binary.LittleEndian.Uint32([]byte(data[offset : offset+4]))
}

// text decodes Latin-1 or UTF-16.
func text(part interp.Part) string {
	points := part.CodePoints()
	units := make([]uint16, len(points))
	for i, point := range points {
		units[i] = uint16(point)
	}
	return string(utf16.Decode(units))
}
