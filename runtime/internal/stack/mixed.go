package stack

import (
	"slices"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp/python"
	"github.com/ktrace/ktrace/runtime/internal/stack/symbol"
)

const markerNoPython = "[python frames missing]"

// cutInterpreted takes the interpreter's words off the end of a mixed stack.
func (b blob) cutInterpreted() (native blob, words []uint64, end object.StackEnd) {
	if !b.info().Mixed() || b.words() <= object.UserStackHeader {
		return b, nil, object.EndOutermost
	}
	last := b.words() - 1
	first := max(last-int(uint32(b.word(last))), object.UserStackHeader)
	for i := first; i < last; i++ {
		words = append(words, b.word(i))
	}
	return b[:8*first], words, object.StackInfo(b.word(last)).End()
}

// mix puts the interpreter's frames among the native ones. It returns why some are missing, or EndOutermost.
func (r *Resolver) mix(stack *event.Stack, memory *symbol.Memory, words []uint64, end object.StackEnd) object.StackEnd {
	if r.python == nil {
		if slices.ContainsFunc(stack.Frames, func(f event.Frame) bool { return python.HasLoopsName(&f) }) {
			r.note("Python has only native frames: its own need unwind tables, and so Linux 6.1 or later, without --stacks fp")
		}
		return object.EndOutermost
	}
	loops := r.findLoops(stack.Frames, memory)
	if end == object.EndUntold && len(loops) == 0 { // neither the probe nor its frames have met an interpreter
		return object.EndOutermost
	}
	turns, named := r.python.Turns(words, r.unwinder.Poll)
	var placed bool
	stack.Frames, placed = interleave(stack.Frames, loops, turns, end != object.EndOutermost)
	if end == object.EndUntold || end == object.EndOutermost && (!placed || !named) {
		return object.EndNoInterpreter
	}
	return end
}

// findLoops returns the indexes of the evaluation loop's frames, and marks all that only serve the interpreter.
func (r *Resolver) findLoops(frames []event.Frame, memory *symbol.Memory) (loops []int) {
	var file string
	var build uint32
	for i := range frames {
		f := &frames[i]
		if f.Object != file {
			code, _ := memory.Code(f.Address)
			if file, build = f.Object, r.unwinder.InterpreterOf(code); build != 0 {
				if why := r.python.Unknown(build, file); why != "" {
					r.note(why)
					build = 0
				}
			}
		}
		if build == 0 {
			continue
		}
		isLoop := r.python.IsLoop(build, f)
		// Without its name, a function between two turns of the loop tells nothing.
		f.Glue = isLoop || python.PassesCallOn(f.Symbol) || f.Symbol == "" && len(loops) > 0
		if isLoop {
			loops = append(loops, i)
		}
		// What is inlined into glue cannot stay without it.
		for j := startOfCall(frames, i); j < i && !f.Inlined; j++ {
			frames[j].Glue = frames[j].Glue || f.Glue
		}
	}
	return loops
}

// interleave puts each turn's frames inside the frame of its loop, from the innermost on. It reports whether every loop had a turn.
// Turns that are left over go before the remark that ends the native frames or, if those are whole, to the last loop.
func interleave(native []event.Frame, loops []int, turns [][]event.Frame, isCut bool) (mixed []event.Frame, placed bool) {
	// The thread is on its way into or out of a turn, or in a function that checks its result.
	if len(loops) == len(turns)+1 && !isCut && startOfCall(native, max(startOfCall(native, loops[0])-1, 0)) == 0 {
		loops = loops[1:]
	}
	if len(loops) == 0 && len(turns) == 0 {
		return native, true
	}
	placed = len(loops) <= len(turns)
	if !placed || isCut {
		turns = append(turns, []event.Frame{{Marker: markerNoPython}})
	}
	places := make([]int, 0, len(turns))
	for _, loop := range loops[:min(len(loops), len(turns))] {
		places = append(places, startOfCall(native, loop))
	}
	rest := startOfCall(native, len(native)-1)
	if native[len(native)-1].Marker == "" && len(places) > 0 {
		rest = places[len(places)-1]
	}
	var done int
	for i, turn := range turns {
		place := rest
		if i < len(places) {
			place = places[i]
		}
		mixed, done = append(append(mixed, native[done:place]...), turn...), place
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
