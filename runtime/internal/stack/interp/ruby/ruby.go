// Package ruby holds all that user space knows of CRuby: which files are
// interpreters, where their frames are found, and what those frames are called.
// stack_ruby.h and the headers that it includes are its other half.
package ruby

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

const language = "ruby"

// The parts of a frame's word; see stack_ruby.h.
const functionBit, entryFlag = 24, 1

type runtime struct{}

// New returns the runtime.
func New() interp.Runtime { return runtime{} }

func (runtime) Language() string { return language }

func (runtime) Suspects(file string) bool {
	name := path.Base(file)
	return strings.HasPrefix(name, "ruby") || strings.HasPrefix(name, "libruby")
}

func (runtime) Recognize(file *elffile.File) interp.Build {
	exports := file.Exports(versionSymbol, patchLevelSymbol, evalSymbol, loopSymbol, nameSymbol)
	if exports[versionSymbol].Name == "" || exports[evalSymbol].Name == "" {
		return nil
	}
	b, err := describe(file, exports)
	if err != nil {
		return build{unknown: fmt.Sprintf("%v, and ktrace knows the releases of Ruby %s", err, knownSeries)}
	}
	return b
}

func (runtime) IsLoop(f *event.Frame) bool {
	name, _, _ := strings.Cut(f.Symbol, ".")
	return name == loopSymbol || name == "vm_exec"
}

func (b build) Unknown() string { return b.unknown }

func (b build) ForProbes() interp.Description { return interp.Describe(b.code, b.fileSize, b.Layout) }

// trampolines start the names of the functions that only pass a call on.
var trampolines = []string{
	"vm_exec_", "vm_sendish", "vm_call_", "vm_call0_", "vm_invoke_", "vm_yield", "rb_vm_call", "rb_vm_invoke_", "rb_vm_send", "rb_vm_opt_send_",
	"invoke_block", "invoke_iseq_block_", "rb_yield", "rb_call0", "rb_funcall", "call_cfunc_", "ractor_safe_call_cfunc_", "jit_exec",
}

func (b build) Role(f *event.Frame) interp.Role {
	switch {
	case !f.Inlined && (runtime{}.IsLoop(f) || f.Symbol == "" && b.loop.Has(f.FileOffset)):
		return interp.Loop
	case f.Symbol == "" && b.core.Has(f.FileOffset),
		slices.ContainsFunc(trampolines, func(prefix string) bool { return strings.HasPrefix(f.Symbol, prefix) }):
		return interp.Trampoline
	}
	return interp.Ordinary
}

// StartsCoroutine knows the first function of a fiber or of an M:N thread, which has no caller.
// Where that has no name, the native walk must have come through each activation.
func (build) StartsCoroutine(last *event.Frame, loops int, words []uint64) bool {
	for _, word := range words {
		loops -= int(word & entryFlag)
	}
	return last.Symbol == "fiber_entry" || last.Symbol == "co_start" || last.Symbol == "" && loops >= 0
}

func (b build) Activations(words []uint64, lookup interp.Lookup) (activations [][]event.Frame) {
	frames := make([]event.Frame, 0, len(words))
	var clauseLine int
	for i, word := range words {
		frame := frameOf(lookup(word>>functionBit), int(word%(1<<functionBit)>>1)-1)
		frame.Line, clauseLine = cmp.Or(clauseLine, frame.Line), 0
		if b.hidesClauses && isClause(frame.Symbol) && i < len(words)-1 {
			clauseLine = frame.Line
		} else {
			frames = append(frames, frame)
		}
		if word&entryFlag != 0 || i == len(words)-1 {
			activations, frames = append(activations, frames), frames[len(frames):]
		}
	}
	return activations
}

// isClause reports whether a frame is only a part of the next one, which an exception has led to.
func isClause(label string) bool {
	return strings.HasPrefix(label, "rescue in ") || strings.HasPrefix(label, "ensure in ")
}

// frameOf takes the position of a frame's next instruction, or -1.
func frameOf(f interp.Function, next int) event.Frame {
	frame := event.Frame{Language: language, Symbol: cmp.Or(f.Parts[partLabel].Text(), interp.Unknown), File: f.Parts[partPath].Text()}
	if next >= 0 {
		frame.Line = lineTable{f.Parts[partLines].Data, f.Parts[partIndex].Data, int(uint32(f.Number))}.line(max(next-1, 0))
	}
	return frame
}

// AppendFrames gives one frame for all the Ruby calls that have run in a JIT's code, since the VM's frames name them.
func (build) AppendFrames(frames []event.Frame, _ uint64, _ int, _ interp.Lookup) []event.Frame {
	return append(frames, event.Frame{Language: language, Symbol: "[jit code]", Glue: true})
}
