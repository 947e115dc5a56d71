package ruby

import (
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/binary/instructions"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// An instance does from outside what stack_ruby.h does at a probe.
type instance struct {
	build
	memory    *proc.Memory
	functions *interp.Functions
	base      uint64
	// distance is that of ruby_current_ec from a thread pointer, once it has been found.
	distance uint64
	// ids holds each function so far.
	ids map[place]uint64
}

type place struct {
	kind    uint32
	address uint64
}

// A frame's flags.
const (
	finishFlag, magicMask                        = 0x20, 0x7fff0001
	topMagic, cfuncMagic, ifuncMagic, dummyMagic = 0x44440001, 0x55550001, 0x66660001, 0x79990001
)

// maxDistance is how far from the thread pointer ruby_current_ec is looked for.
const maxDistance = 8192

func (b build) Open(process interp.Process) interp.Instance {
	return &instance{build: b, memory: process.Memory, functions: process.Functions, base: process.Base, ids: map[place]uint64{}}
}

func (p *instance) member(address uint64, offset uint16) uint64 {
	return p.memory.Pointer(address + uint64(offset))
}

// frames returns a thread's innermost frame, and the end of those that stand for calls. Both are 0 if it runs no Ruby.
func (p *instance) frames(threadPointer uint64) (frame, bottom uint64) {
	if p.distance != 0 {
		return p.framesAt(threadPointer, p.distance)
	}
	for distance := uint64(8); distance < maxDistance; distance += 8 {
		if frame, bottom = p.framesAt(threadPointer, distance); frame != 0 {
			p.distance = distance
			break
		}
	}
	return frame, bottom
}

// framesAt is kt_ruby_enter, for the thread-local word at a distance.
func (p *instance) framesAt(threadPointer, distance uint64) (frame, bottom uint64) {
	const stackWords, innermost, owner, threadDescriptor = 8, 16, 48, 4096
	if p.set != instructions.ARM64 {
		distance = -distance
	}
	context := p.memory.Pointer(threadPointer + distance)
	if context == 0 {
		return 0, 0
	}
	thread := p.member(context, owner)
	native := thread
	if p.ThreadNative != 0 {
		native = p.member(thread, p.ThreadNative)
	}
	if p.member(thread, p.ThreadContext) != context || threadPointer-p.member(native, p.ThreadID) >= threadDescriptor {
		return 0, 0
	}
	stack, size := p.memory.Pointer(context), uint64(p.FrameSize)
	frame, bottom = p.member(context, innermost), stack+8*p.member(context, stackWords)-size
	if frame < stack || frame >= bottom || (bottom-frame)%size != 0 {
		return 0, 0
	}
	return frame, bottom
}

func (p *instance) Walk(threadPointer uint64, limit int) (words []uint64, end object.StackEnd) {
	const sequence, environment, belowFlags = 16, 32, 16
	for frame, bottom := p.frames(threadPointer); frame < bottom; frame += uint64(p.FrameSize) {
		pc, ep := p.memory.Pointer(frame), p.member(frame, environment)
		flags, mapped := p.memory.Word(ep)
		switch magic := flags & magicMask; {
		case !mapped:
			return words, object.EndUnreadable
		case magic == ifuncMagic || magic == dummyMagic || magic == topMagic && pc == 0:
		case len(words) >= limit:
			return words, object.EndLimit
		case magic == cfuncMagic:
			words = append(words, p.cMethodWord(p.memory.Pointer(ep-belowFlags)))
		default:
			words = append(words, p.sequenceWord(p.member(frame, sequence), pc)|flags/finishFlag&entryFlag)
		}
	}
	return words, object.EndOutermost
}

func (p *instance) cMethodWord(entry uint64) uint64 {
	const definition, originalID = 16, 32
	entry, is := p.object(entry, typeMethodEntry)
	if !is {
		return 0
	}
	return p.identify(place{kindCMethod, p.member(p.member(entry, definition), originalID)}) << functionBit
}

func (p *instance) sequenceWord(sequence, pc uint64) uint64 {
	sequence, is := p.object(sequence, typeSequence)
	if !is {
		return 0
	}
	body := p.member(sequence, toBody)
	word := p.identify(place{kindSequence, body}) << functionBit
	if position := (pc - p.member(body, bodyCode)) / 8; position <= p.memory.Number(body+bodySize, 4) {
		word |= min(position+1, 1<<(functionBit-1)-1) << 1
	}
	return word
}

func (p *instance) identify(at place) uint64 {
	if p.ids[at] == 0 {
		p.ids[at] = p.functions.Identify(p.Describe(at.kind, at.address))
	}
	return p.ids[at]
}
