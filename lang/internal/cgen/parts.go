package cgen

import (
	"fmt"
	"slices"
)

const (
	// partLines is about the length of the functions that a long block is cut into. clang's time
	// grows with the square of a function's length, and a jump spans at most 32,767 instructions.
	partLines = 200
	// maxOutlined leaves room among a program's 256 functions for its loops and for support code.
	maxOutlined = 40
)

// A position is a line of the output, with what the generator had counted there.
type position struct{ line, functions, loops, jumps, windows int }

func (g *generator) position() position {
	return position{len(g.out), g.functions, g.loops, g.jumps, g.openWindows}
}

// extend makes the statements since start a function once they are long enough, and returns the start of those that are left.
func (g *generator) extend(start position) position {
	switch {
	case !g.isLong || g.loopDepth > 0:
		return start
	// With a function inside, calls would nest deeper than the limit on loops allows for.
	case g.functions != start.functions || g.openWindows < start.windows:
		return g.position()
	case len(g.out)-start.line < partLines || g.openWindows > 0:
		return start
	}
	g.part(g.cut(start), g.jumps > start.jumps)
	return g.position()
}

// cut takes the lines since start out of the output.
func (g *generator) cut(start position) []line {
	lines := slices.Clone(g.out[start.line:])
	g.out = g.out[:start.line]
	return lines
}

// outline writes statements that stand beside a loop, as a function if loops nest. The frames of all the
// loops around a statement share 512 bytes of stack, and each would keep what its own statements need.
func (g *generator) outline(lines []line, start, end position) {
	sharesTemporaries := start.windows+end.windows > 0
	if !g.source.NestedLoops || len(lines) == 0 || start.functions != end.functions || sharesTemporaries || g.outlined == maxOutlined {
		g.out = append(g.out, lines...)
		return
	}
	g.outlined++
	g.part(lines, end.jumps > start.jumps)
}

// part makes lines a function and calls it. If they jump, the caller passes that on.
func (g *generator) part(lines []line, jumps bool) {
	name := g.name(g.entry.Name + "_part")
	heading := fmt.Sprintf("%s(void *ctx, struct %s *f)", name, g.frame)
	g.functions++
	if jumps && g.loopDepth > 0 {
		g.function("KT_STATIC long "+heading, append(lines, line{"\treturn KT_NO_JUMP;", g.origin}))
		jump := g.hold(name + "(ctx, f)")
		g.printf("if (%s != KT_NO_JUMP)", jump)
		g.printf("\treturn %s;", jump)
		return
	}
	g.function("KT_STATIC void "+heading, lines)
	g.printf("%s(ctx, f);", name)
	if jumps {
		g.printf("if (%s)", g.returned)
		g.printf("\treturn;")
	}
}
