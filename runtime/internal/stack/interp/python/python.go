// Package python holds all that user space knows of CPython: which files are
// interpreters, where their frames are found, and what those frames are called.
// stack_python.h is its other half.
package python

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

const language = "python"

// The parts of a frame's word; see stack_python.h.
const functionBit, entryFlag = 24, 1

// runtime keeps the functions that a run has met.
type runtime struct {
	mu            sync.Mutex
	functions     map[uint64]function
	functionBytes int
}

// New returns the runtime for one run.
func New() interp.Runtime { return &runtime{functions: map[uint64]function{}} }

func (*runtime) Language() string { return language }

func (*runtime) Suspects(file string) bool {
	name := path.Base(file)
	return strings.HasPrefix(name, "python") || strings.HasPrefix(name, "libpython") || strings.HasPrefix(name, "platform-python")
}

func (r *runtime) Recognize(file *elffile.File) interp.Build {
	symbols := exports(file.Exports("Py", "_Py"))
	if !symbols.has(evalLoop) {
		return nil
	}
	b, err := describe(file, symbols)
	if err != nil {
		return build{unknown: fmt.Sprintf("%v, and ktrace knows the usual builds of Python 3.%d to 3.%d", err, oldestMinor, newestMinor)}
	}
	b.runtime = r
	return b
}

func (*runtime) IsLoop(f *event.Frame) bool { return strings.HasPrefix(f.Symbol, evalLoop) }

func (b build) Unknown() string { return b.unknown }

func (b build) ForProbes() interp.Description {
	description := interp.Description{CodeStart: b.code.start, CodeEnd: b.code.end, FileSize: b.fileSize}
	*(*Layout)(unsafe.Pointer(&description.Layout)) = b.Layout
	return description
}

// trampolines start the names of the functions that only pass a call on.
var trampolines = []string{
	"_PyEval_Eval", "PyEval_Eval", "_PyEval_Vector", "_PyFunction_Vectorcall", "_PyObject_Vectorcall", "PyObject_Vectorcall", "_PyVectorcall_", "PyVectorcall_",
	"_PyObject_Call", "PyObject_Call", "_PyObject_FastCall", "_PyObject_MakeTpCall", "_Py_VectorCall", "_Py_BuiltinCall", "_TAIL_CALL_",
	"call_function", "do_call_core", "function_code_fastcall", "method_vectorcall", "cfunction_", "gen_send_ex",
}

func (b build) Role(f *event.Frame) interp.Role {
	inLoop := b.loop[0].has(f.FileOffset) || b.loop[1].has(f.FileOffset)
	switch {
	case !f.Inlined && (b.runtime.IsLoop(f) || f.Symbol == "" && inLoop):
		return interp.Loop
	case slices.ContainsFunc(trampolines, func(prefix string) bool { return strings.HasPrefix(f.Symbol, prefix) }):
		return interp.Trampoline
	}
	return interp.Ordinary
}

func (b build) Activations(words []uint64, poll func()) (activations [][]event.Frame, named bool) {
	frames := make([]event.Frame, 0, len(words))
	named = true
	for i, word := range words {
		if id := word >> functionBit; id != 0 {
			f, known := b.runtime.function(id)
			if !known {
				poll()
				f, _ = b.runtime.function(id)
			}
			frames, named = f.appendFrame(frames, int(word%(1<<functionBit)>>1)-1), named && f.name != ""
		}
		if word&entryFlag != 0 || i == len(words)-1 {
			activations, frames = append(activations, frames), frames[len(frames):]
		}
	}
	return activations, named
}

func (f *function) appendFrame(frames []event.Frame, instruction int) []event.Frame {
	frame := event.Frame{Language: language, Symbol: f.name, File: f.file}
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
