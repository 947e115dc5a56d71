package php

import (
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// An instance does from outside what stack_php.h does at a probe.
type instance struct {
	Layout
	interp.Process
}

func (b build) Open(process interp.Process) interp.Instance { return instance{b.Layout, process} }

func (p instance) global(offset uint16) uint64 {
	return p.Memory.Pointer(p.Base + p.Globals + uint64(offset))
}

// RunsOn takes the process's one list of frames for its main thread's, unless the VM's jmp_buf is on another stack, which lies lower.
func (p instance) RunsOn(isMain bool, stackPointer uint64) bool {
	return isMain && p.global(globalsBailout)-1 >= stackPointer
}

func (p instance) Walk(_ uint64, limit int) (words []uint64, end object.StackEnd) {
	var generator, callee uint64
	for next := p.global(p.Frame); next != 0 || generator != 0; {
		frame := next
		if generator != 0 {
			frame = p.Memory.Pointer(generator + generatorFrame)
		}
		caller, mapped := p.Memory.Word(frame + frameCaller)
		function := p.Memory.Pointer(frame + frameFunction)
		word := p.Memory.Number(frame+frameCall, 4) >> callTopBit & entryFlag
		switch {
		case !mapped:
			return words, object.EndUnreadable
		case len(words) >= limit:
			return words, object.EndLimit
		case generator != 0:
			// The one that has no delegate is running, and has had its word.
			caller, word, generator = next, delegatorFlag, p.Memory.Pointer(generator+generatorDelegate)
			if p.Memory.Pointer(generator+generatorDelegate) == 0 {
				word, generator = word|lastDelegatorFlag, 0
			}
		case function == 0 && p.Memory.Pointer(frame+frameThis)+generatorPlaceholder == frame:
			next, generator = caller, frame-generatorPlaceholder
			continue
		}
		if opline := p.opline(frame, function); opline != 0 {
			frameless, line := p.frameless(opline), p.Memory.Number(opline+opLine, 4)
			if frameless != 0 && frameless != callee && len(words) > 0 && word&delegatorFlag == 0 {
				function, caller, word = frameless, next, 0
			} else if line < 1<<(functionBit-lineBit) {
				word |= line << lineBit
			}
		}
		words = append(words, word|p.Functions.Identify(p.Describe(0, function))<<functionBit)
		next, callee = caller, function
	}
	return words, object.EndOutermost
}

func isCode(kind uint64) bool { return kind == typeUser || kind == typeEval }

// opline returns the one that a frame is at, or 0.
func (p instance) opline(frame, function uint64) uint64 {
	opline := p.Memory.Pointer(frame)
	// While an exception leaves a frame, that is at the opline which follows the pointer to the true one.
	if opline == p.Base+p.Globals+uint64(p.ThrownAt)+8 {
		opline = p.global(p.ThrownAt)
	}
	offset := opline - p.Memory.Pointer(function+uint64(p.Opcodes))
	if !isCode(p.Memory.Number(function, 1)) || offset%opSize != 0 || offset/opSize >= p.Memory.Number(function+uint64(p.Count), 4) {
		return 0
	}
	return opline
}

// frameless returns the internal function that an opline calls without a frame, or 0.
func (p instance) frameless(opline uint64) uint64 {
	if p.Frameless == 0 || p.Memory.Number(opline+opOpcode, 1)-firstFrameless >= framelessOpcodes {
		return 0
	}
	return p.Memory.Pointer(p.Memory.Pointer(p.Base+p.Frameless) + 8*p.Memory.Number(opline+opExtended, 4))
}

func (p instance) Describe(_ uint32, function uint64) (f interp.Function) {
	measure := func(part int, address uint64) {
		text := p.Memory.Pointer(address)
		f.Number |= 1 << part
		f.Parts[part] = interp.NewPart(p.Memory.Bytes(text+stringText, int(min(p.Memory.Pointer(text+stringLength), interp.MaxText))), 1)
	}
	kind := p.Memory.Number(function, 1)
	f.Number = kind << typeBit
	// An included file has the scope of what included it.
	if p.Memory.Pointer(function+functionName) != 0 {
		measure(partName, function+functionName)
		if class := p.Memory.Pointer(function + functionScope); class != 0 {
			measure(partClass, class+functionName)
		}
	}
	if isCode(kind) {
		f.Number |= p.Memory.Number(function+uint64(p.File)+8, 4) << firstLineBit
		measure(partFile, function+uint64(p.File))
	}
	return f
}
