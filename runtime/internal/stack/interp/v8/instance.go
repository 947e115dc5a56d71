package v8

import (
	"bytes"
	"encoding/binary"
	goruntime "runtime"

	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// An instance does from outside what stack_v8.h does at a probe. A blocked thread has only calls in V8's code.
type instance struct {
	heap
	build     build
	functions *interp.Functions
	// builtins is their address in the file's own mapping.
	builtins uint64
	// ids holds that of each script and function so far, by its address.
	ids map[uint64]uint64
}

func (b build) Open(process interp.Process) interp.Instance {
	return &instance{
		heap: heap{b.Layout, process.Memory}, build: b, functions: process.Functions,
		builtins: process.Base + uint64(b.Builtins), ids: map[uint64]uint64{},
	}
}

// Describe reads only scripts again. Nothing else says enough of itself to tell it from what has taken its place.
func (p *instance) Describe(kind uint32, address uint64) interp.Function {
	if kind != kindScript {
		return interp.Function{}
	}
	return p.script(address)
}

// The slots below a frame pointer.
const slotMarker, slotFunction, slotBytecode, slotOffset = 8, 16, 32, 40

func (p *instance) Leave(frame interp.Registers) (words []uint64, caller interp.Registers, left bool) {
	const largestFrame = 16 << 20
	if _, mapped := p.memory.Word(frame.FP); !mapped || frame.Interrupted || frame.SP != 0 && frame.FP-frame.SP > largestFrame {
		return nil, caller, false
	}
	word, isBuiltin := frame.PC, p.isBuiltin(frame.PC-1)
	switch shared := p.sharedOf(frame.FP); {
	case shared == 0 && !isBuiltin:
		return nil, caller, false
	case shared == 0:
	case isBuiltin:
		word = p.interpreted(frame.FP, shared)
	default:
		word = p.compiled(frame, shared)
	}
	caller = interp.Registers{PC: p.memory.Pointer(frame.FP + 8), SP: frame.FP + 16, FP: p.memory.Pointer(frame.FP)}
	if goruntime.GOARCH == "arm64" {
		caller.SP += p.savedAbove(p.memory.Pointer(frame.FP - slotMarker))
	}
	return []uint64{word}, caller, true
}

// savedAbove returns the size of C++'s registers, which on arm64 the frames that it calls have above the return address.
func (p *instance) savedAbove(marker uint64) uint64 {
	const entry, constructEntry = 2, 4
	switch marker {
	case entry, constructEntry:
		return 144
	case uint64(p.RegexpMarker):
		return 80
	}
	return 0
}

// isBuiltin also knows the copy that V8 keeps near its other code, by the instructions around an address.
func (p *instance) isBuiltin(address uint64) bool {
	const page, sample = 4096, 64
	if address-p.builtins < uint64(p.BuiltinsSize) {
		return true
	}
	address &^= sample - 1
	code, other := p.memory.Bytes(address, sample), make([]byte, sample)
	for at := p.builtins&^(page-1) + address%page; code != nil && at < p.builtins+uint64(p.BuiltinsSize); at += page {
		if p.memory.Read(other, at) && bytes.Equal(code, other) {
			return true
		}
	}
	return false
}

// sharedOf returns the SharedFunctionInfo of a frame's function, if that has a script, or else 0.
func (p *instance) sharedOf(fp uint64) uint64 {
	function := p.memory.Pointer(fp - slotFunction)
	if p.memory.Pointer(fp-slotMarker)&1 == 0 || uint(p.typeOf(function)-int(p.FirstFunctionType)) >= functionTypes {
		return 0
	}
	shared := p.field(function, p.FunctionShared)
	if !p.is(shared, p.SharedType) || p.is(p.field(shared, p.SharedScript), oddball) {
		return 0
	}
	return shared
}

func (p *instance) interpreted(fp, shared uint64) uint64 {
	bytecode, offset := p.memory.Pointer(fp-slotBytecode), p.memory.Pointer(fp-slotOffset)
	data := p.field(shared, sharedData)
	isOwn := data == bytecode || p.field(data, p.CodeData) == bytecode || p.field(data, 8) == bytecode
	if offset&1 != 0 || !isOwn || !p.is(bytecode, p.BytecodeType) {
		return interp.JITWord(p.function(shared), interp.NoPosition)
	}
	code := interp.Function{Kind: kindBytecode, Number: p.function(shared)}
	code.Parts[partPositions] = p.bytesPart(p.field(bytecode, p.BytecodeTable))
	return interp.JITWord(p.functions.Identify(code), max(offset>>32+2-uint64(p.Bytecodes), 1)-1)
}

func (p *instance) compiled(frame interp.Registers, shared uint64) uint64 {
	const kindMask = 15
	code, position := p.codeAt(frame.PC - 1)
	kind, data := uint8(p.field(code, p.CodeFlags)&kindMask), p.field(code, p.CodeData)
	f := interp.Function{Number: p.function(shared)}
	switch {
	case code == 0:
	case kind < p.BaselineKind: // a copy of the interpreter's entry
		return p.interpreted(frame.FP, shared)
	case kind == p.BaselineKind && p.field(shared, sharedData) == code:
		f.Kind = kindBaseline
		f.Parts[partPositions] = p.bytesPart(p.field(data, p.BytecodeTable))
		f.Parts[partOffsets], f.Parts[partBytecodes] = p.bytesPart(p.field(code, p.CodeTable)), p.tablePart(data, p.Bytecodes)
		return interp.JITWord(p.functions.Identify(f), position)
	case kind == p.BaselineKind+1 && p.ownerOf(data) == shared:
		sizes := p.field(code, p.CodeSize) // of the instructions, and of the tables after them
		exits := uint64(p.Inlinings + firstExit)
		f.Kind = kindMaglev
		f.Parts[partPositions], f.Parts[partTranslations] = p.bytecodePositions(shared), p.bytesPart(p.field(data, dataTranslations))
		f.Parts[partOffsets] = p.table(p.field(code, codeStart)+uint64(uint32(sizes)), sizes>>32)
		f.Parts[partExits] = p.table(data-1+exits, arrayElements+8*p.smi(data, arrayLength)-exits)
		return interp.JITWord(p.identifyOptimized(f, data), position)
	case kind > p.BaselineKind && p.ownerOf(data) == shared:
		f.Kind = kindTurboFan
		f.Parts[partPositions], f.Parts[partInlinings] = p.bytesPart(p.field(code, p.CodeTable)), p.bytesPart(p.field(data, p.Inlinings))
		return interp.JITWord(p.identifyOptimized(f, data), p.beforeDeoptimization(data, position))
	}
	return interp.JITWord(f.Number, interp.NoPosition)
}

// codeAt searches back for the header that its Code points back to. It returns 0 if there is none.
func (p *instance) codeAt(address uint64) (code, position uint64) {
	const alignment = 32
	for position = address % alignment; position < interp.NoPosition; position += alignment {
		start := address - position
		code, mapped := p.memory.Word(start - uint64(p.Instructions) + 8)
		if !mapped {
			break
		}
		if code&7 == 1 && code>>48 == 0 && p.field(code, codeStart) == start {
			if position >= uint64(uint32(p.field(code, p.CodeSize))) {
				break
			}
			return code, position
		}
	}
	return 0, 0
}

func (p *instance) ownerOf(data uint64) uint64 {
	owner := p.field(data, p.OptimizedShared)
	if p.is(owner, p.WrapperType) {
		return p.field(owner, 8)
	}
	return owner
}

// beforeDeoptimization is kt_v8_undo_deoptimization.
func (p *instance) beforeDeoptimization(data, position uint64) uint64 {
	const exitSize, exitsStart, eagerCount, firstPC = 4, 8, 16, firstExit + 16 // from the inlinings on
	start := p.smi(data, p.Inlinings+exitsStart)
	if position+1 < start {
		return position
	}
	if exit := (position + 1 - start) / exitSize; exit >= p.smi(data, p.Inlinings+eagerCount) {
		position = p.smi(data+exitEntrySize*exit, p.Inlinings+firstPC) - 1
	}
	if position+1 >= start {
		return interp.NoPosition
	}
	return position
}

func (p *instance) identifyOptimized(code interp.Function, data uint64) uint64 {
	const weak = 2
	var links []interp.Function
	var ids []byte
	literals := p.field(data, p.Literals)
	for i := range min(p.smi(data, inlinedCount), maxInlined) {
		shared := p.field(literals+8*i, arrayElements) &^ weak
		link := interp.Function{Kind: kindLink, Number: p.function(shared)}
		link.Parts[partPositions] = p.bytecodePositions(shared)
		links, ids = append(links, link), binary.LittleEndian.AppendUint64(ids, p.functions.Identify(link))
	}
	code.Parts[interp.MaxParts-1] = interp.NewPart(ids, 8) // so that its id depends on them
	id := p.functions.Identify(code)
	for i, link := range links {
		p.functions.Add(following(id, i), link)
	}
	return id
}

// function returns the id of a SharedFunctionInfo, or 0.
func (p *instance) function(shared uint64) uint64 {
	script := p.scriptOf(shared)
	if p.ids[shared] != 0 || !p.is(script, p.ScriptType) {
		return p.ids[shared]
	}
	if p.ids[script] == 0 {
		p.ids[script] = p.functions.Identify(p.build.Condense(p.script(script)))
	}
	name, start := p.nameAndStart(shared)
	id := p.functions.Identify(interp.Function{Kind: kindFunction, Number: p.ids[script], Parts: [interp.MaxParts]interp.Part{start, name}})
	p.functions.Add(following(id, 0), interp.Function{Kind: kindName, Parts: [interp.MaxParts]interp.Part{name}})
	p.ids[shared] = id
	return id
}
