package profile

import (
	"path"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/internal/lazy"
)

// Every wait ends in the scheduler, so the innermost frame says nothing about it. In a profile of
// waits, a stack's own weight goes to the innermost of its functions that are nearest to the program.

// The values of function.Nearness, which the page compares too.
const (
	inScheduler = iota // or a label
	inKernel
	inSystemLibrary
	inNativeCode
	inRuntimesLanguage
)

var (
	scheduler     = lazy.Regexp(`^(_*(io_|preempt_)?schedule|_*cond_resched$|context_switch$|finish_task_switch|trace_sched_switch$)`)
	systemLibrary = lazy.Regexp(`^(\[vdso\]|ld-linux|ld-musl|lib(c|pthread|rt|stdc\+\+|c\+\+)[.-])`)
)

func (f function) nearness() int {
	switch {
	case f.Origin == Label, f.Origin == Kernel && scheduler().MatchString(f.Name):
		return inScheduler
	case f.Origin == Kernel:
		return inKernel
	case f.Language != "":
		return inRuntimesLanguage
	case systemLibrary().MatchString(path.Base(f.Place)):
		return inSystemLibrary
	}
	return inNativeCode
}

// isWaits reports whether nearly all the weight is in the scheduler, or is time that a program spent in the kernel.
// The kernel leaves the scheduler out of the stack of a thread that was blocked before the run.
func (g *graph) isWaits(functions []function) bool {
	isTime := strings.HasSuffix(g.Unit, "seconds")
	isProgram := func(f int) bool { return functions[f].Origin == User }
	var waiting, other float64
	for _, stack := range g.stacks {
		weight := float64(stack.weights[0]) + float64(stack.weights[1])
		switch last := functions[stack.functions[len(stack.functions)-1]]; {
		case last.Origin != Kernel:
			other += weight
		case last.Nearness == inScheduler, isTime && slices.ContainsFunc(stack.functions, isProgram):
			waiting += weight
		case !isTime:
			other += weight
		}
	}
	return g.Unit != "samples" && waiting > 9*other
}

// waiter returns the depth of the function that a wait is charged to.
func waiter(stack []int, functions []function) int {
	nearest := 0
	for depth, f := range stack {
		if functions[f].Nearness >= functions[stack[nearest]].Nearness {
			nearest = depth
		}
	}
	return nearest
}
