package stack

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
	"github.com/ktrace/ktrace/runtime/internal/stack/symbol"
	"github.com/ktrace/ktrace/runtime/internal/stack/unwind"
)

// cutInterpreted takes the interpreter's words off the end of a mixed stack. They are nil for any other.
func (b blob) cutInterpreted() (native blob, interpreted *unwind.Interpreted) {
	if !b.info().Mixed() || b.words() <= object.UserStackHeader {
		return b, nil
	}
	last := b.words() - 1
	trailer := b.word(last)
	interpreted = &unwind.Interpreted{Build: uint32(uint8(trailer >> 32)), End: object.StackInfo(trailer).End(), Late: trailer&object.StackLate != 0}
	first := max(last-int(uint32(trailer)), object.UserStackHeader)
	for i := first; i < last; i++ {
		interpreted.Words = append(interpreted.Words, b.word(i))
	}
	return b[:8*first], interpreted
}

func missingFrames(runtime interp.Runtime) event.Frame {
	return event.Frame{Marker: "[" + runtime.Language() + " frames missing]"}
}

// mix puts the interpreter's frames among the native ones. It returns why some are missing, or EndOutermost.
func (r *Resolver) mix(stack *event.Stack, memory *symbol.Memory, walk *unwind.Interpreted, byTables bool) object.StackEnd {
	if !byTables && !r.byTables {
		r.noteNoTables(stack.Frames)
		return object.EndOutermost
	}
	loops, known := r.findLoops(stack.Frames, memory, walk.Build)
	if known.Build == nil { // neither the walk nor the native frames have met an interpreter
		return object.EndOutermost
	}
	interpreter, hasList := known.Build.(interp.Interpreter)
	if !hasList {
		return markUnstepped(stack, walk, known.Runtime)
	}
	activations := interpreter.Activations(walk.Words, r.interpreters.Functions.Lookup(r.unwinder.Poll))
	if _, isLoose := interpreter.(interp.LooseInterpreter); isLoose && walk.End == object.EndOutermost && len(activations) > 0 {
		loops = loops[max(len(loops)-len(activations), 0):]
	}
	var placed bool
	stack.Frames, placed = interleave(stack.Frames, loops, activations, walk.End != object.EndOutermost, missingFrames(known.Runtime))
	if walk.End == object.EndUntold || walk.End == object.EndOutermost && (!placed || hasUnknown(stack.Frames)) {
		return object.EndNoInterpreter
	}
	return walk.End
}

// coroutineFrames returns the native frames of a walk that has broken off where an interpreter starts a coroutine, or else nil.
// Such a function returns to 0 or, on arm64, to its own start.
func (r *Resolver) coroutineFrames(frames []event.Frame, end object.StackEnd, memory *symbol.Memory, walk *unwind.Interpreted) []event.Frame {
	if walk == nil || end != object.EndNotCode && end != object.EndNoRule {
		return nil
	}
	switcher, is := r.interpreters.Build(walk.Build).Build.(interp.Switcher)
	if !is {
		return nil
	}
	kept := 1
	for kept < len(frames) && !isStartOf(&frames[kept-1], frames[kept].Address) {
		kept++
	}
	last := &frames[kept-1]
	if code, _ := memory.Code(last.Address); kept == len(frames) && end != object.EndNotCode || r.unwinder.BuildOf(code) != walk.Build {
		return nil
	}
	if loops, _ := r.findLoops(frames[:kept], memory, walk.Build); !switcher.StartsCoroutine(last, len(loops), walk.Words) {
		return nil
	}
	return frames[:kept]
}

func isStartOf(f *event.Frame, address uint64) bool {
	offset := f.Offset
	if f.Symbol == "" {
		offset = f.FileOffset - f.FunctionOffset
	}
	return !f.Inlined && offset != 0 && f.Address-offset == address
}

func hasUnknown(frames []event.Frame) bool {
	return slices.ContainsFunc(frames, func(f event.Frame) bool { return f.Language != "" && f.Symbol == interp.Unknown })
}

func (r *Resolver) noteNoTables(frames []event.Frame) {
	for _, runtime := range r.interpreters.Runtimes() {
		if slices.ContainsFunc(frames, func(f event.Frame) bool { return runtime.IsLoop(&f) }) {
			r.note(runtime.Language() + " has only native frames: its own need unwind tables, and so Linux 6.1 or later, without --stacks fp")
		}
	}
}

// coroutineStack is that of an interpreter's task, which has no native frames.
func (r *Resolver) coroutineStack(walk *unwind.Interpreted) *event.Stack {
	var activations [][]event.Frame
	if interpreter, is := r.interpreters.Build(walk.Build).Build.(interp.Interpreter); is {
		activations = interpreter.Activations(walk.Words, r.interpreters.Functions.Lookup(func() {}))
	}
	stack := &event.Stack{Source: event.SourceCFI, Truncated: walk.End != object.EndOutermost, Frames: slices.Concat(activations...)}
	if stack.Truncated {
		stack.Frames = append(stack.Frames, event.Frame{Marker: event.MarkerIncomplete})
	} else if last := len(stack.Frames) - 1; last >= 0 {
		stack.Frames[last].Outermost = true
	}
	return stack
}

// findLoops returns the indexes of the evaluation loop's frames, and marks all that only serve the
// interpreter. That is the build which was walked or, if none was, the first whose loop it meets.
func (r *Resolver) findLoops(frames []event.Frame, memory *symbol.Memory, walked uint32) (loops []int, chosen interp.Known) {
	chosen = r.interpreters.Build(walked)
	var file string
	var here, met interp.Known
	for i := range frames {
		f := &frames[i]
		if f.Address == 0 {
			continue
		}
		if f.Object != file {
			code, _ := memory.Code(f.Address)
			file, here = f.Object, r.usableBuild(code, f.Object)
		}
		met = cmp.Or(chosen, here, met)
		if loose, is := met.Build.(interp.LooseInterpreter); is && loose.StandsForLoop(f) {
			f.Glue, loops, chosen = true, append(loops, i), met
		}
		if here.Build == nil || chosen.Build != nil && here.Runtime != chosen.Runtime {
			continue
		}
		interpreter, hasList := here.Build.(interp.Interpreter)
		if !hasList {
			chosen = here
			continue
		}
		role := interpreter.Role(f)
		// Without its name, a function between two activations of the loop tells nothing.
		f.Glue = role != interp.Ordinary || f.Symbol == "" && len(loops) > 0
		if role == interp.Loop {
			loops = append(loops, i)
			if chosen.Build == nil {
				chosen = here
			}
		}
		// What is inlined into a trampoline cannot stay without it.
		for j := startOfCall(frames, i); j < i && !f.Inlined; j++ {
			frames[j].Glue = frames[j].Glue || f.Glue
		}
	}
	return loops, chosen
}

// usableBuild says once why the frames of an interpreter's file cannot be read.
func (r *Resolver) usableBuild(code symbol.Code, file string) interp.Known {
	number := r.unwinder.BuildOf(code)
	switch known := r.interpreters.Build(number); {
	case number == interp.NoRoom:
		r.note(fmt.Sprintf("%s has only native frames: a run has room for %d builds of interpreters", file, interp.MaxBuilds-2))
	case known.Build != nil && known.Unknown() != "":
		r.note(fmt.Sprintf("%s has only native frames: it is %s", file, known.Unknown()))
	default:
		return known
	}
	return interp.Known{}
}

// interleave puts each activation's frames inside the frame of its loop, from the innermost on. It reports whether every loop had an activation.
// Activations that are left over go before the remark that ends the native frames or, if those are whole, to the last loop.
func interleave(native []event.Frame, loops []int, activations [][]event.Frame, isCut bool, missing event.Frame) (mixed []event.Frame, placed bool) {
	// The thread is on its way into or out of an activation, or in a function that checks its result.
	if len(loops) == len(activations)+1 && !isCut && startOfCall(native, max(startOfCall(native, loops[0])-1, 0)) == 0 {
		loops = loops[1:]
	}
	if len(loops) == 0 && len(activations) == 0 {
		return native, true
	}
	placed = len(loops) <= len(activations)
	if !placed || isCut {
		activations = append(activations, []event.Frame{missing})
	}
	places := make([]int, 0, len(activations))
	for _, loop := range loops[:min(len(loops), len(activations))] {
		places = append(places, startOfCall(native, loop))
	}
	rest := startOfCall(native, len(native)-1)
	if native[len(native)-1].Marker == "" && len(places) > 0 {
		rest = places[len(places)-1]
	}
	var done int
	for i, activation := range activations {
		place := rest
		if i < len(places) {
			place = places[i]
		}
		mixed, done = append(append(mixed, native[done:place]...), activation...), place
	}
	return append(mixed, native[done:]...), placed
}

// startOfCall returns the first of the functions that are inlined into a frame, or else that frame.
func startOfCall(frames []event.Frame, index int) int {
	for index > 0 && frames[index-1].Inlined {
		index--
	}
	return index
}
