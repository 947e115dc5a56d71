package waits

import (
	"fmt"
	"os"
	"slices"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/names"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
	"github.com/ktrace/ktrace/runtime/internal/stack/symbol"
	"github.com/ktrace/ktrace/runtime/internal/stack/unwind"
)

// A process is opened as far as its threads need.
type process struct {
	pid     uint32
	names   *names.Live
	started uint64
	threads []*thread

	opened *proc.Memory
	walker *unwind.Process
	frames map[uint64][]event.Frame
}

func (p *process) memory() *proc.Memory {
	if p.opened == nil {
		// The first thread may have ended.
		through := p.pid
		if i := slices.IndexFunc(p.threads, func(t *thread) bool { return t.Memory != 0 }); i >= 0 {
			through = p.threads[i].TID
		}
		p.opened = proc.OpenMemory(int(through))
	}
	return p.opened
}

// open returns nil if the memory cannot be read. Its mappings might then not be read either, and that has no timeout.
func (p *process) open(hint uint64) *unwind.Process {
	if p.walker == nil {
		if p.memory().Fresh(hint, 1); p.memory().Err() != nil {
			return nil
		}
		p.walker, p.frames = p.names.OpenProcess(p.pid, p.memory(), p.started, hint), map[uint64][]event.Frame{}
	}
	return p.walker
}

func (p *process) forget() {
	if p.walker != nil {
		p.walker.Forget()
	} else if p.opened != nil {
		p.opened.Forget()
	}
}

// walk returns no frames if the memory cannot be read.
func (p *process) walk(t *thread) unwind.Rest {
	state := unwind.Saved(t.Registers[:])
	switch walker := p.open(state.PC); {
	case walker == nil:
		return unwind.Rest{}
	case t.Is32Bit():
		return unwind.Rest{Frames: []uint64{state.PC}, End: object.EndNoRule}
	default:
		return walker.WalkMixed(state, t.ThreadPointer, t.TID == t.PID, maxFrames)
	}
}

// framesAt names an address without counting it as a stack's.
func (p *process) framesAt(address uint64, isReturn bool) []event.Frame {
	if p.frames[address] == nil {
		kind := symbol.Exact
		if isReturn {
			kind = symbol.Return
		}
		p.frames[address] = p.walker.Code.AppendFrames(nil, address, kind)
	}
	return p.frames[address]
}

// variable names an address by the variable that it is in, or else by its number.
func (p *process) variable(address uint64) string {
	if p.walker == nil {
		return fmt.Sprintf("%#x", address)
	}
	frames := p.walker.Code.AppendVariable(nil, address)
	switch frame := frames[len(frames)-1]; {
	case frame.Symbol == "":
		return fmt.Sprintf("%#x", address)
	case frame.Offset != 0:
		return fmt.Sprintf("%s+%d", frame.Symbol, frame.Offset)
	default:
		return frame.Symbol
	}
}

// describe returns what /proc says that a descriptor is, or "".
func (p *process) describe(tid, fd uint32) string {
	name, _ := os.Readlink(proc.Path(int(p.pid), fmt.Sprintf("task/%d/fd/%d", tid, fd))) // it may have been closed
	return name
}

// files yields each file that has code in the process.
func (p *process) files(yield func(interp.File) bool) {
	for address, code := range p.walker.Code.Files {
		open := func() (*elffile.File, uint64) {
			file, err := code.Open(elffile.Options{})
			if err != nil {
				return nil, 0
			}
			// A mapping starts at a page, which may be before its segment does.
			const largestPage = 64 << 10
			for _, s := range file.CodeSegments() {
				if code.Offset < s.Offset+s.Size && code.Offset+largestPage > s.Offset {
					return file, address - code.Offset + s.Offset - s.Address
				}
			}
			file.Close()
			return nil, 0
		}
		if !yield(interp.File{Path: code.Path, Open: open}) {
			return
		}
	}
}
