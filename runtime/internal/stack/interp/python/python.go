// Package python holds all that user space knows of CPython: which files are
// interpreters, where their frames are found, and what those frames are called.
// stack_python.h is its other half.
package python

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

const language = "python"

// The parts of a frame's word; see stack_python.h.
const functionBit, entryFlag = 24, 1

type runtime struct{}

// New returns the runtime.
func New() interp.Runtime { return runtime{} }

func (runtime) Language() string { return language }

func (runtime) Suspects(file string) bool {
	name := path.Base(file)
	return strings.HasPrefix(name, "python") || strings.HasPrefix(name, "libpython") || strings.HasPrefix(name, "platform-python")
}

func (runtime) Recognize(file *elffile.File) interp.Build {
	symbols := exports(file.Exports("Py", "_Py"))
	if !symbols.has(evalLoop) {
		return nil
	}
	b, err := describe(file, symbols)
	if err != nil {
		return build{unknown: fmt.Sprintf("%v, and ktrace knows the usual builds of Python 3.%d to 3.%d", err, oldestMinor, newestMinor)}
	}
	return b
}

func (runtime) IsLoop(f *event.Frame) bool { return strings.HasPrefix(f.Symbol, evalLoop) }

func (b build) Unknown() string { return b.unknown }

func (b build) ForProbes() interp.Description { return interp.Describe(b.code, b.fileSize, b.Layout) }

// trampolines start the names of the functions that only pass a call on.
var trampolines = []string{
	"_PyEval_Eval", "PyEval_Eval", "_PyEval_Vector", "_PyFunction_Vectorcall", "_PyObject_Vectorcall", "PyObject_Vectorcall", "_PyVectorcall_", "PyVectorcall_",
	"_PyObject_Call", "PyObject_Call", "_PyObject_FastCall", "_PyObject_MakeTpCall", "_Py_VectorCall", "_Py_BuiltinCall", "_TAIL_CALL_",
	"call_function", "do_call_core", "function_code_fastcall", "method_vectorcall", "cfunction_", "gen_send_ex",
}

func (b build) Role(f *event.Frame) interp.Role {
	inLoop := b.loop[0].Has(f.FileOffset) || b.loop[1].Has(f.FileOffset)
	switch {
	case !f.Inlined && (runtime{}.IsLoop(f) || f.Symbol == "" && inLoop):
		return interp.Loop
	case slices.ContainsFunc(trampolines, func(prefix string) bool { return strings.HasPrefix(f.Symbol, prefix) }):
		return interp.Trampoline
	}
	return interp.Ordinary
}

func (b build) Activations(words []uint64, lookup interp.Lookup) (activations [][]event.Frame) {
	frames := make([]event.Frame, 0, len(words))
	for i, word := range words {
		if id := word >> functionBit; id != 0 {
			frames = b.appendFrame(frames, lookup(id), int(word%(1<<functionBit)>>1)-1)
		}
		if word&entryFlag != 0 || i == len(words)-1 {
			activations, frames = append(activations, frames), frames[len(frames):]
		}
	}
	return activations
}

func (b build) appendFrame(frames []event.Frame, f interp.Function, instruction int) []event.Frame {
	frame := event.Frame{Language: language, Symbol: cmp.Or(text(f.Parts[partName]), interp.Unknown), File: text(f.Parts[partFile])}
	if frame.Symbol == "__init__" && frame.File == frame.Symbol { // from 3.13 on, the interpreter's own check of what __init__ returns
		return frames
	}
	if lines := f.Parts[partLines]; lines.Width != 0 {
		frame.Line = lineOf(b.minor, []byte(lines.Data), int(int32(f.Number)), instruction)
	}
	return append(frames, frame)
}

func text(part interp.Part) string {
	// A byte of a file's name that is no UTF-8 is kept as one of these.
	const firstEscape, lastEscape = 0xdc80, 0xdcff
	var text strings.Builder
	for _, r := range part.CodePoints() {
		if r >= firstEscape && r <= lastEscape {
			text.WriteByte(byte(r))
		} else {
			text.WriteRune(r)
		}
	}
	return text.String()
}
