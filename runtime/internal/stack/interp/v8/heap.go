package v8

import (
	"encoding/binary"

	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// The offsets that all known versions share; see stack_v8_heap.h.
const (
	arrayLength, arrayElements     = 8, 16
	sharedData, codeStart          = 8, 40
	dataTranslations, inlinedCount = 16, 24
	// The exits count from the inlinings on. Each has a bytecode offset, a translation and a pc.
	firstExit, exitEntrySize                             = 32, 24
	scriptSource, scriptName, scriptLineOffset, scriptID = 8, 16, 24, 64
	stringFirst, stringSecond                            = 16, 24
)

// The bits of a string's instance type, and types that are no string's.
const (
	sequential, cons, external, sliced       = 0, 1, 2, 3
	shapeMask, oneByte, uncached             = 7, 8, 16
	noString, oddball, functionTypes, noType = 128, 131, 17, 1 << 16
)

// maxSource is the length of the longest script that has lines.
const maxSource = 64 << 20

// A heap reads V8's objects from outside, as stack_v8_heap.h does at a probe.
type heap struct {
	Layout
	memory *proc.Memory
}

func (h heap) field(object uint64, offset uint16) uint64 {
	return h.memory.Pointer(object - 1 + uint64(offset))
}

// smi reads a small integer, or the length of a string.
func (h heap) smi(object uint64, offset uint16) uint64 { return h.field(object, offset) >> 32 }

func (h heap) typeOf(object uint64) int {
	if object&1 == 0 {
		return noType
	}
	meta := h.field(object, 0)
	if meta&1 == 0 { // the collector has just moved it there
		meta = h.memory.Pointer(meta)
	}
	if meta&1 == 0 {
		return noType
	}
	return int(uint16(h.smi(meta, 8)))
}

func (h heap) is(object uint64, instanceType uint16) bool {
	return h.typeOf(object) == int(instanceType)
}

func (h heap) smiPart(object uint64, offset uint16) interp.Part {
	return interp.NewPart(binary.LittleEndian.AppendUint32(nil, uint32(h.smi(object, offset))), 1)
}

func (h heap) tablePart(array uint64, elements uint16) interp.Part {
	return h.table(array-1+uint64(elements), h.smi(array, arrayLength))
}

// bytesPart returns no part for anything but an array of bytes.
func (h heap) bytesPart(array uint64) interp.Part {
	if !h.is(array, h.BytesType) && !h.is(array, h.TrustedBytesType) {
		return interp.Part{}
	}
	return h.tablePart(array, arrayElements)
}

// bytecodePositions returns the table of a function's bytecode, which its baseline code may stand in for.
func (h heap) bytecodePositions(shared uint64) interp.Part {
	bytecode := h.field(shared, sharedData)
	if !h.is(bytecode, h.BytecodeType) {
		bytecode = h.field(bytecode, h.CodeData)
	}
	if !h.is(bytecode, h.BytecodeType) {
		return interp.Part{}
	}
	return h.bytesPart(h.field(bytecode, h.BytecodeTable))
}

// table returns some bytes, cut as a probe cuts them.
func (h heap) table(address, size uint64) interp.Part {
	return interp.NewPart(h.memory.Bytes(address, int(min(size, interp.MaxTable))), 1)
}

// stringPart returns up to limit bytes of a string, or no part if those cannot be read.
func (h heap) stringPart(object uint64, limit int) interp.Part {
	const maxSteps = 1 << 12 // in damaged memory the pieces may be a cycle
	type slice struct{ object, start, length uint64 }
	if h.typeOf(object) >= noString {
		return interp.Part{}
	}
	// As at a probe, the width is that of the characters. A string that only refers to them may claim another.
	data, width := []byte{}, 1
	left := []slice{{object, 0, min(h.smi(object, arrayLength), uint64(limit))}}
	for steps := 0; len(left) > 0; steps++ {
		s := left[len(left)-1]
		left = left[:len(left)-1]
		if s.length == 0 {
			continue
		}
		instanceType := h.typeOf(s.object)
		if instanceType >= noString || instanceType&uncached != 0 || steps > maxSteps {
			return interp.Part{}
		}
		first, second := h.field(s.object, stringFirst), h.field(s.object, stringSecond)
		switch instanceType & shapeMask {
		case sequential:
			second = s.object - 1 + arrayElements
			fallthrough
		case external:
			own := 2
			if instanceType&oneByte != 0 {
				own = 1
			}
			piece := h.memory.Fresh(second+s.start*uint64(own), int(s.length)*own)
			if len(piece) != int(s.length)*own {
				return interp.Part{}
			}
			if own != width {
				data, piece, width = widen(data, width), widen(piece, own), 2
			}
			data = append(data, piece...)
		case cons:
			taken := min(h.smi(first, arrayLength), s.length)
			left = append(left, slice{second, 0, s.length - taken}, slice{first, s.start, taken})
		case sliced:
			left = append(left, slice{first, s.start + second>>32, s.length})
		default: // thin
			left = append(left, slice{first, s.start, s.length})
		}
	}
	return interp.NewPart(data[:min(len(data), limit)], width)
}

// widen gives characters two bytes each.
func widen(data []byte, width int) []byte {
	if width == 2 {
		return data
	}
	wide := make([]byte, 2*len(data))
	for i, character := range data {
		wide[2*i] = character
	}
	return wide
}

// script returns what a probe sends of one, with a source of any usual length.
func (h heap) script(script uint64) (f interp.Function) {
	if !h.is(script, h.ScriptType) {
		return f
	}
	source, name := h.field(script, scriptSource), h.field(script, scriptName)
	f.Kind, f.Number = kindScript, h.smi(script, scriptID)<<32|h.smi(source, arrayLength)
	f.Parts[partLine], f.Parts[partFile] = h.smiPart(script, scriptLineOffset), h.stringPart(name, interp.MaxText)
	if h.is(name, oddball) {
		f.Parts[partFile].Width = 1
	}
	if h.smi(source, arrayLength) <= maxSource {
		f.Parts[partSource] = h.stringPart(source, 2*maxSource)
	}
	return f
}

// scriptOf returns that of a SharedFunctionInfo.
func (h heap) scriptOf(shared uint64) uint64 {
	const debuggedScript = 24
	script := h.field(shared, h.SharedScript)
	if h.is(script, h.DebugInfoType) {
		return h.field(script, debuggedScript)
	}
	return script
}

// nameAndStart reads them from the ScopeInfo of a SharedFunctionInfo.
func (h heap) nameAndStart(shared uint64) (name, start interp.Part) {
	const flagsField, localCount, maxListed, hasName, hasInferredName = 8, 24, 75, 3 << 12, 1 << 14
	scope := h.field(shared, h.SharedScope)
	if !h.is(scope, h.ScopeType) {
		return name, start
	}
	flags, locals := h.field(scope, flagsField)>>h.ScopeFlagsShift, h.smi(scope, localCount)
	rest := scope + uint64(h.ScopeLocals) + 8*locals
	if locals < maxListed {
		rest += 8 * locals
	} else {
		rest += 8 // a hash table
	}
	var text uint64
	if flags&hasName != 0 {
		text, rest = h.field(rest, 0), rest+16
	}
	if flags&hasInferredName != 0 {
		if text == 0 || h.smi(text, arrayLength) == 0 {
			text = h.field(rest, 0)
		}
		rest += 8
	}
	if h.ScopeStart != 0 {
		rest = scope + uint64(h.ScopeStart)
	}
	if isOutermost := uint32(h.field(shared, h.SharedLiteral)) == 0; isOutermost || text == 0 || h.is(text, oddball) {
		return interp.Part{Width: 1}, h.smiPart(rest, 0)
	}
	return h.stringPart(text, interp.MaxText), h.smiPart(rest, 0)
}
