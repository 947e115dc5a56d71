package stack

import (
	"fmt"
	"slices"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
	"github.com/ktrace/ktrace/runtime/internal/stack/symbol"
	"github.com/ktrace/ktrace/runtime/internal/stack/unwind"
)

// A jitNamer appends the frames that a JIT's word stands for, which are at least one.
type jitNamer func(frames []event.Frame, word uint64) []event.Frame

func isJITWord(word uint64) bool { return word&object.StackJIT != 0 }

func (r *Resolver) jitNamer(walk *unwind.Interpreted) jitNamer {
	return func(frames []event.Frame, word uint64) []event.Frame {
		var known interp.Known
		if walk != nil {
			known = r.interpreters.Build(walk.Build)
		}
		switch jit, is := known.Build.(interp.JIT); {
		case is && word&^frameFlags == interp.JITGap:
			return append(frames, missingFrames(known.Runtime))
		case is:
			id, position := interp.SplitWord(word)
			return jit.AppendFrames(frames, id, position, r.interpreters.Functions.Lookup(r.unwinder.Poll))
		}
		return append(frames, event.Frame{Address: word}) // a wild jump has led here
	}
}

func isInNoFile(f event.Frame) bool { return f.Marker == "" && f.Address != 0 && f.FileOffset == 0 }

// markUnstepped says where the walk has gone through a JIT's frames as through native ones. It returns why frames are missing, or EndOutermost.
func markUnstepped(stack *event.Stack, walk *unwind.Interpreted, runtime interp.Runtime) object.StackEnd {
	first := slices.IndexFunc(stack.Frames, func(f event.Frame) bool { return f.Guessed && f.Address != 0 || isInNoFile(f) })
	if first >= 0 && (walk.Late || walk.End == object.EndUntold) {
		stack.Frames = slices.Insert(stack.Frames, first, missingFrames(runtime))
	} else if !hasUnknown(stack.Frames) && !slices.Contains(stack.Frames, missingFrames(runtime)) {
		return object.EndOutermost
	}
	return object.EndNoInterpreter
}

// adviseOnJIT gives the code that a known runtime has made its language, and says once how to get the names that are lacking.
func (r *Resolver) adviseOnJIT(frames []event.Frame, memory *symbol.Memory, isMixed bool) {
	if !slices.ContainsFunc(frames, isInNoFile) {
		return
	}
	runtimes := r.interpreters.Runtimes()
	index := slices.IndexFunc(runtimes, func(runtime interp.Runtime) bool { return memory.HasFile(runtime.Suspects) })
	if index < 0 {
		return
	}
	var unnamed int
	for i, f := range frames {
		if isInNoFile(f) && f.Symbol == "" {
			unnamed++
		} else if isInNoFile(f) {
			frames[i].Language = runtimes[index].Language()
		}
	}
	// Some stubs never have a name. Without its frame pointers, a walk ends in the JIT's code.
	if !isMixed && (unnamed > 1 || unnamed == 1 && frames[len(frames)-1].Marker != "" && len(frames) < object.DefaultFrames) {
		r.note(fmt.Sprintf("some frames are in %s code, which only ustack(mixed) names", runtimes[index].Language()))
		r.advised.Store(true)
	}
}
