package cgen

import (
	"fmt"
	"slices"
)

// partLines is about the length of the functions that a long block is cut into. clang's time
// grows with the square of a function's length, and a jump spans at most 32,767 instructions.
const partLines = 200

// A run is the statements since some line, with what the generator had counted there.
type run struct{ line, functions, returns, windows int }

func (g *generator) startRun() run { return run{len(g.out), g.functions, g.returns, g.openWindows} }

// extend adds the latest statement to a run, and makes the run a function once it is long enough.
func (g *generator) extend(r run) run {
	switch {
	case !g.isLong || g.loopDepth > 0:
		return r
	// With a function inside, calls would nest deeper than the limit on loops allows for.
	case g.functions != r.functions || g.openWindows < r.windows:
		return g.startRun()
	case len(g.out)-r.line < partLines || g.openWindows > 0:
		return r
	}
	name, lines := g.name(g.entry.Name+"_part"), slices.Clone(g.out[r.line:])
	g.out = g.out[:r.line]
	g.functions++
	g.function(fmt.Sprintf("KT_STATIC void %s(void *ctx, struct %s *f)", name, g.frame), lines)
	g.printf("%s(ctx, f);", name)
	if g.returns > r.returns {
		g.printf("if (%s)", g.returned)
		g.printf("\treturn;")
	}
	return g.startRun()
}
