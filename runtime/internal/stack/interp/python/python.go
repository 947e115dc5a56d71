// Package python holds all that user space knows of CPython: which files are
// interpreters, where the probes find their frames, and what those frames are called.
// stack_python.h is its other half.
package python

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/kernel/maps"
)

// Language is the event.Frame.Language of Python's frames.
const Language = "python"

const (
	mapShared           = "kt_python_shared"
	maxBuilds, maxHints = 256, 4096
)

// The parts of a frame's word; see stack_python.h.
const functionBit, entryFlag = 24, 1

// shared is the start of struct kt_python_shared.
type shared struct {
	builds [maxBuilds]Layout
	hints  [maxHints]atomic.Uint64
}

// Interpreters serves the probes of one run. It is safe for concurrent use.
type Interpreters struct {
	memory []byte
	shared *shared

	mu sync.Mutex
	// builds is by number. The first stands for every other file, and the second for those that found no room.
	builds        []build
	functions     map[uint64]function
	functionBytes int
}

// Open takes the maps of an object that has mixed stacks.
func Open(created map[string]*ebpf.Map) (*Interpreters, error) {
	if m := created[mapShared]; m == nil || uintptr(m.ValueSize()) < unsafe.Sizeof(shared{}) {
		return nil, errors.New("the object is damaged: it lacks " + mapShared)
	}
	memory, err := maps.Mmap(created[mapShared])
	if err != nil {
		return nil, err
	}
	builds := []build{{}, {unknown: fmt.Sprintf("one more than the %d builds that a run has room for", maxBuilds-2)}}
	return &Interpreters{memory: memory, shared: (*shared)(unsafe.Pointer(&memory[0])), builds: builds, functions: map[uint64]function{}}, nil
}

// Close releases the probes' memory. The names stay.
func (p *Interpreters) Close() error { return unix.Munmap(p.memory) }

// Recognize implements unwind.Interpreter.
func (p *Interpreters) Recognize(file *elffile.File) uint32 {
	b, found := recognize(file)
	if !found {
		return 0
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if number := slices.Index(p.builds, b); number >= 0 {
		return uint32(number)
	}
	if len(p.builds) == maxBuilds {
		return 1
	}
	p.shared.builds[len(p.builds)], p.builds = b.Layout, append(p.builds, b)
	return uint32(len(p.builds) - 1)
}

// Suspects implements unwind.Interpreter.
func (*Interpreters) Suspects(file string) bool {
	name := path.Base(file)
	return strings.HasPrefix(name, "python") || strings.HasPrefix(name, "libpython") || strings.HasPrefix(name, "platform-python")
}

// Mapped implements unwind.Interpreter.
func (p *Interpreters) Mapped(pid, number uint32, base uint64) {
	p.shared.hints[pid%maxHints].Store(base | uint64(number)<<56)
}

func (p *Interpreters) build(number uint32) *build {
	p.mu.Lock()
	defer p.mu.Unlock()
	return &p.builds[min(int(number), len(p.builds)-1)]
}

// Unknown says why the frames of a build cannot be read, or returns "".
func (p *Interpreters) Unknown(number uint32, file string) string {
	if b := p.build(number); b.unknown != "" {
		return fmt.Sprintf("%s has only native frames: it is %s, and ktrace knows the usual builds of Python 3.%d to 3.%d", file, b.unknown, oldestMinor, newestMinor)
	}
	return ""
}

// IsLoop reports whether a native frame is the evaluation loop. The number is that of its file.
func (p *Interpreters) IsLoop(number uint32, f *event.Frame) bool {
	return !f.Inlined && (HasLoopsName(f) || f.Symbol == "" && p.build(number).inLoop(f.FileOffset))
}

// HasLoopsName is IsLoop for where nothing is known of the file.
func HasLoopsName(f *event.Frame) bool { return strings.HasPrefix(f.Symbol, evalLoop) }

// callers start the names of the functions that only pass a call on.
var callers = []string{
	"_PyEval_Eval", "PyEval_Eval", "_PyEval_Vector", "_PyFunction_Vectorcall", "_PyObject_Vectorcall", "PyObject_Vectorcall", "_PyVectorcall_", "PyVectorcall_",
	"_PyObject_Call", "PyObject_Call", "_PyObject_FastCall", "_PyObject_MakeTpCall", "_Py_VectorCall", "_Py_BuiltinCall", "_TAIL_CALL_",
	"call_function", "do_call_core", "function_code_fastcall", "method_vectorcall", "cfunction_", "gen_send_ex",
}

// PassesCallOn reports whether a function of the interpreter does nothing else.
func PassesCallOn(symbol string) bool {
	return slices.ContainsFunc(callers, func(prefix string) bool { return strings.HasPrefix(symbol, prefix) })
}

// Turns names the words that a probe has stored, and gives a list of frames for each turn of the evaluation
// loop. It calls poll before it takes a function for lost, and reports whether all had names.
func (p *Interpreters) Turns(words []uint64, poll func()) (turns [][]event.Frame, named bool) {
	frames := make([]event.Frame, 0, len(words))
	named = true
	for i, word := range words {
		if id := word >> functionBit; id != 0 {
			f, known := p.function(id)
			if !known {
				poll()
				f, _ = p.function(id)
			}
			frames, named = f.appendFrame(frames, int(word%(1<<functionBit)>>1)-1), named && f.name != ""
		}
		if word&entryFlag != 0 || i == len(words)-1 {
			turns, frames = append(turns, frames), frames[len(frames):]
		}
	}
	return turns, named
}

func (f *function) appendFrame(frames []event.Frame, instruction int) []event.Frame {
	frame := event.Frame{Language: Language, Symbol: f.name, File: f.file}
	switch {
	case f.name == "__init__" && f.file == f.name: // from 3.13 on, the interpreter's own check of what __init__ returns
		return frames
	case f.name == "":
		frame.Symbol = "[unknown]"
	}
	if f.hasLines {
		frame.Line = lineOf(f.minor, []byte(f.lines), f.firstLine, instruction)
	}
	return append(frames, frame)
}
