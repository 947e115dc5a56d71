package python

import (
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// An instance does from outside what stack_python.h does at a probe.
type instance struct {
	build
	memory    *proc.Memory
	functions *interp.Functions
	// state is the address of _PyRuntime.
	state uint64
	// threads lists the thread states, newest first, once they are needed.
	threads []threadState
	// ids holds the function of each code object so far.
	ids map[uint64]uint64
}

type threadState struct{ address, id uint64 }

// maxListed bounds a list, which in damaged memory may be a cycle.
const maxListed = 1 << 17

func (b build) Open(process interp.Process) interp.Instance {
	return &instance{build: b, memory: process.Memory, functions: process.Functions, state: process.Base + b.Runtime, ids: map[uint64]uint64{}}
}

func (p *instance) member(address uint64, offset uint16) uint64 {
	return p.memory.Pointer(address + uint64(offset))
}

func (p *instance) interpreters(yield func(address uint64) bool) {
	const maxInterpreters = 4096
	address := p.member(p.state, p.FirstInterpreter)
	for n := 0; address != 0 && n < maxInterpreters && yield(address); n++ {
		address = p.member(address, p.NextInterpreter)
	}
}

func (p *instance) threadStates() []threadState {
	const next = 8
	if p.threads != nil {
		return p.threads
	}
	for interpreter := range p.interpreters {
		for at := p.member(interpreter, p.FirstThread); at != 0 && len(p.threads) < maxListed; at = p.member(at, next) {
			p.threads = append(p.threads, threadState{at, p.member(at, p.ThreadID)})
		}
	}
	return p.threads
}

// isOf allows for arm64, where pthread_self() lies a little below the thread pointer.
func (t threadState) isOf(threadPointer uint64) bool {
	const threadDescriptor = 4096
	return threadPointer-t.id < threadDescriptor
}

func (p *instance) Walk(threadPointer uint64, limit int) ([]uint64, object.StackEnd) {
	for _, thread := range p.threadStates() {
		if !thread.isOf(threadPointer) {
			continue
		}
		frame := p.member(thread.address, p.ThreadFrame)
		if frame != 0 && p.HasCFrame {
			frame = p.member(frame, p.CFrameFrame)
		}
		if frame != 0 && !p.isBase(frame) {
			return p.walkFrom(frame, limit)
		}
	}
	return nil, object.EndOutermost
}

func (p *instance) isBase(frame uint64) bool {
	previous, mapped := p.memory.Word(frame + uint64(p.Previous))
	return p.HasBase && mapped && previous == 0
}

func (p *instance) walkFrom(frame uint64, limit int) (words []uint64, end object.StackEnd) {
	for atEntry := true; frame != 0 && !p.isBase(frame); frame = p.member(frame, p.Previous) {
		if _, mapped := p.memory.Word(frame); !mapped {
			return words, object.EndUnreadable
		}
		var word uint64
		if p.memory.Number(frame+uint64(p.Entry), 1) >= uint64(p.LeastEntry) {
			word = entryFlag
		}
		if word != entryFlag || !p.HasShims {
			word |= p.wordOf(frame)
		}
		switch {
		case word == entryFlag && !atEntry: // a shim only says that C called the frame before
			words[len(words)-1] |= word
		case len(words) >= limit:
			return words, object.EndLimit
		default:
			words = append(words, word)
		}
		atEntry = word&entryFlag != 0
	}
	return words, object.EndOutermost
}

// wordOf returns a frame's word, without its entryFlag.
func (p *instance) wordOf(frame uint64) uint64 {
	code := p.member(frame, p.Code) &^ 3 // 3.14 keeps flags there
	instruction := p.member(frame, p.Instruction)
	if p.Instructions == 0 {
		instruction = uint64(uint32(instruction + 1))
	} else {
		instruction = (instruction + 2 - p.firstInstruction(frame, code)) / 2
	}
	if p.ids[code] == 0 {
		p.ids[code] = p.functions.Identify(p.Describe(0, code))
	}
	return p.ids[code]<<functionBit | min(instruction, 1<<(functionBit-1)-1)<<1
}

func (p *instance) firstInstruction(frame, code uint64) uint64 {
	const firstCopy = 8
	if p.Copies == 0 {
		return code + uint64(p.Instructions)
	}
	return p.memory.Pointer(p.member(code, p.Copies) + firstCopy + 8*p.memory.Number(frame+uint64(p.CopyIndex), 4))
}

func (p *instance) Describe(_ uint32, code uint64) (f interp.Function) {
	const bytesData = 16 // from the length on
	table := p.member(code, p.Parts[partLines]) + uint64(p.Length)
	f.Number = p.memory.Number(code+uint64(p.FirstLine), 4)
	f.Parts[partName], f.Parts[partFile] = p.text(p.member(code, p.Parts[partName])), p.text(p.member(code, p.Parts[partFile]))
	f.Parts[partLines] = interp.NewPart(p.memory.Bytes(table+bytesData, int(min(p.memory.Pointer(table), interp.MaxTable))), 1)
	return f
}

// text returns no part for anything but a compact string.
func (p *instance) text(object uint64) interp.Part {
	const stateField, compact, ascii = 16, 0x20, 0x40 // from the length on
	state := p.memory.Number(object+uint64(p.Length)+stateField, 4) >> p.StateShift
	width, data := state>>2&7, p.UnicodeData
	if state&ascii != 0 {
		data = p.ASCIIData
	}
	if state&compact == 0 || width != 1 && width != 2 && width != 4 {
		return interp.Part{}
	}
	size := min(min(p.member(object, p.Length), interp.MaxText)*width, interp.MaxText)
	return interp.NewPart(p.memory.Bytes(object+uint64(data), int(size)), int(width))
}
