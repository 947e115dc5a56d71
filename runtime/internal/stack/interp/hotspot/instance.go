package hotspot

import (
	goruntime "runtime"
	"sort"

	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// An instance does from outside what stack_hotspot.h does at a probe, for a thread that has made a call.
type instance struct {
	*knowledge
	memory    *proc.Memory
	base      uint64
	functions *interp.Functions
	// ids holds the function of each Method so far.
	ids map[uint64]uint64
	// vm is read when it is first needed.
	vm *vm
}

func (b *build) Open(process interp.Process) interp.Instance {
	return &instance{knowledge: b.learnt.Load(), memory: process.Memory, base: process.Base, functions: process.Functions, ids: map[uint64]uint64{}}
}

func (p *instance) pointer(address uint64, offset uint16) uint64 {
	return p.memory.Pointer(address + uint64(offset))
}

func (p *instance) short(address uint64, offset uint16) uint64 {
	return p.memory.Number(address+uint64(offset), 2)
}

// signed reads an int, such that adding it to an address is right.
func (p *instance) signed(address uint64, offset uint16) uint64 {
	return uint64(int32(p.memory.Number(address+uint64(offset), 4)))
}

func (p *instance) symbol(address uint64) interp.Part {
	return interp.NewPart(p.memory.Bytes(address+uint64(p.SymbolBody), int(min(p.short(address, p.SymbolLength), interp.MaxText))), 1)
}

func (p *instance) poolSymbol(pool, index uint64) interp.Part {
	return p.symbol(p.pointer(pool+8*index, p.PoolSize))
}

func (p *instance) Describe(_ uint32, method uint64) (f interp.Function) {
	const hasLines = 1
	constant := p.pointer(method, p.ConstMethod)
	pool := p.pointer(constant, p.Constants)
	f.Parts[partClass] = p.symbol(p.pointer(p.pointer(pool, p.Holder), p.ClassName))
	f.Parts[partName] = p.poolSymbol(pool, p.short(constant, p.NameIndex))
	if index := p.short(pool, p.SourceIndex); index != 0 {
		f.Parts[partFile] = p.poolSymbol(pool, index)
	}
	if p.short(constant, p.Flags)&hasLines != 0 {
		start := uint64(p.ConstMethodSize) + p.short(constant, p.CodeSize)
		f.Parts[partLines] = interp.NewPart(p.memory.Bytes(constant+start, int(min(8*p.signed(constant, p.Words)-start, interp.MaxTable))), 1)
	}
	return f
}

func (p *instance) word(method, bytecode uint64) uint64 {
	if p.ids[method] == 0 {
		p.ids[method] = p.functions.Identify(p.Describe(0, method))
	}
	return interp.JITWord(p.ids[method], bytecode)
}

const largestFrame = 1 << 20

// Leave takes an interrupted frame for whole, and so its caller for a guess.
func (p *instance) Leave(frame interp.Registers) (words []uint64, caller interp.Registers, left bool) {
	interpreter := p.memory.Pointer(p.base + p.Interpreter)
	if frame.PC-p.pointer(interpreter, p.QueueBuffer) < p.signed(interpreter, p.QueueLimit) {
		return p.leaveInterpreted(frame)
	}
	blob := p.blobOf(frame.PC - 1)
	if blob == 0 || frame.SP == 0 {
		return nil, caller, false
	}
	end := frame.SP + 8*p.signed(blob, p.FrameSize)
	isCertain := !frame.Interrupted
	if end <= frame.SP {
		end, isCertain = frame.FP+16, frame.PC == p.memory.Pointer(p.base+p.CallStubReturn)
	}
	if p.short(blob, p.HeaderSize) == uint64(p.NmethodSize) {
		words = p.scopesOf(blob, frame)
	} else if !isCertain && !frame.Interrupted { // as where a virtual thread has its older frames in the heap
		words, isCertain = []uint64{interp.JITGap}, true
	}
	caller = interp.Registers{PC: p.memory.Pointer(end - 8), SP: end, FP: p.memory.Pointer(end - 16), Guessed: !isCertain}
	return words, caller, end-frame.SP-1 < largestFrame
}

func (p *instance) leaveInterpreted(frame interp.Registers) (words []uint64, caller interp.Registers, left bool) {
	const senderSP, methodSlot = 1 * 8, 3 * 8
	bytecodeSlot := map[string]uint64{"amd64": 8 * 8, "arm64": 9 * 8}[goruntime.GOARCH]
	method, pointer := p.memory.Pointer(frame.FP-methodSlot), p.memory.Pointer(frame.FP-bytecodeSlot)
	constant := p.pointer(method, p.ConstMethod)
	bytecode, size := pointer-constant-uint64(p.ConstMethodSize), p.short(constant, p.CodeSize)
	caller = interp.Registers{PC: p.memory.Pointer(frame.FP + 8), SP: p.memory.Pointer(frame.FP - senderSP), FP: p.memory.Pointer(frame.FP), Guessed: frame.Interrupted}
	if constant == 0 || bytecode > size && pointer|size != 0 || frame.FP-frame.SP > largestFrame || caller.SP-frame.FP+largestFrame > 2*largestFrame {
		return nil, caller, false
	}
	return []uint64{p.word(method, bytecode)}, caller, true
}

// blobOf returns 0 for an address that is in none.
func (p *instance) blobOf(address uint64) uint64 {
	const maxHeaps, free = 4, 0xff
	heaps := p.memory.Pointer(p.base + p.Heaps)
	for i := range min(p.signed(heaps, 0), maxHeaps) {
		heap := p.memory.Pointer(p.pointer(heaps, p.ArrayData) + 8*i)
		low, shift := p.pointer(heap, p.HeapLow), p.signed(heap, p.HeapShift)
		if address-low >= p.pointer(heap, p.HeapHigh)-low {
			continue
		}
		for segment := (address - low) >> shift; ; {
			back := p.memory.Number(p.pointer(heap, p.HeapMap)+segment, 1)
			if back == free || back > segment {
				return 0
			} else if back == 0 {
				return low + segment<<shift + uint64(p.BlockSize)
			}
			segment -= back
		}
	}
	return 0
}

func (p *instance) address(blob uint64, place Place) uint64 {
	address := blob
	if place.Pointer != 0 {
		address = p.pointer(blob, place.Pointer)
	}
	if place.Offset != 0 {
		address += p.signed(blob, place.Offset)
	}
	return address
}

// scopesOf returns the words of a compiled frame, from its innermost inlined method on.
func (p *instance) scopesOf(nmethod uint64, frame interp.Registers) (words []uint64) {
	const descriptor, scopeField, longestScope, maxInlined, maxDescriptors = 16, 4, 16, 256, 1 << 24
	pc := frame.PC
	if pc == p.address(nmethod, p.Deopt[0]) || pc == p.address(nmethod, p.Deopt[1]) {
		pc = p.memory.Pointer(frame.SP + p.signed(nmethod, p.OriginalPC))
	} else if frame.Interrupted {
		pc++
	}
	offset, table := int64(pc-p.address(nmethod, p.Code)), p.address(nmethod, p.PCs)
	count := int(min((p.address(nmethod, p.PCsEnd)-table)/descriptor, maxDescriptors))
	var scope uint64
	if i := sort.Search(count, func(i int) bool { return int64(p.signed(table+descriptor*uint64(i), 0)) >= offset }); i < count {
		scope = p.signed(table+descriptor*uint64(i), scopeField)
	}
	for scope != 0 && len(words) < maxInlined {
		numbers := stream{string(p.memory.Bytes(p.address(nmethod, p.Scopes)+scope, longestScope)), p.ExcludedBytes}
		scope = uint64(numbers.unsigned())
		method := p.memory.Pointer(p.address(nmethod, p.Metadata) + 8*uint64(numbers.unsigned()) - 8)
		words = append(words, p.word(method, uint64(max(numbers.unsigned(), 1)-1)))
	}
	if words == nil {
		return []uint64{p.word(p.pointer(nmethod, p.Method), interp.NoPosition)}
	}
	return words
}
