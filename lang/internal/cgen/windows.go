package cgen

import (
	"fmt"
	"slices"

	"github.com/ktrace/ktrace/lang/internal/ir"
)

// A window is a print of a map and the clear or zero that follows it. The print
// ends the generation for both, in one atomic step. Otherwise two CPUs that get
// there together would print one generation twice, and drop the next.
type window struct{ generation string }

// generation gives the generation that e stands for.
func (g *generator) generation(e *ir.MapGeneration) string {
	w, current := g.windows[e], g.maps[e.Map].generation()
	switch {
	case w == nil && !e.Advance:
		return g.hold(current)
	case w != nil && e.Advance:
		g.openWindows--
		return w.generation
	}
	ended := g.hold(fmt.Sprintf("__sync_fetch_and_add(&%s, 1)", current))
	if w != nil {
		w.generation = ended
		g.openWindows++
	}
	return ended
}

// findWindows pairs each clear or zero with the print before it, if nothing between them can use the map.
func (g *generator) findWindows(statements []ir.Expr) {
	printed := map[*ir.Map]*ir.MapGeneration{}
	for _, statement := range statements {
		if at, ok := statement.(*ir.At); ok {
			statement = at.X
		}
		emit, ok := statement.(*ir.Emit)
		if !ok || slices.ContainsFunc(emit.Values, mayUseMaps) {
			clear(printed)
			continue
		}
		for _, value := range emit.Values {
			switch whole, _ := value.(*ir.MapGeneration); {
			case whole == nil:
			case !whole.Advance:
				printed[whole.Map] = whole
			case printed[whole.Map] != nil:
				w := new(window)
				g.windows[printed[whole.Map]], g.windows[whole] = w, w
				delete(printed, whole.Map)
			}
		}
	}
}

func mayUseMaps(value ir.Expr) bool {
	switch value := value.(type) {
	case *ir.Const, *ir.Get, *ir.MapGeneration:
		return false
	case *ir.Convert:
		return mayUseMaps(value.X)
	}
	return true
}
