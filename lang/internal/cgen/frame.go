package cgen

import (
	"fmt"
	"strings"

	"github.com/ktrace/ktrace/lang/internal/ir"
)

const (
	// maxStackFrame leaves the rest of the stack to spills and support functions.
	maxStackFrame = 160
	maxLocals     = 12
	maxFrame      = 512 << 10
)

// region is the part of a frame that lives as long as one statement. The
// statements inside it run one after another, so they share what follows it.
type region struct {
	members []string
	size    int
	inner   []*region
}

func (r *region) total() int {
	most := 0
	for _, inner := range r.inner {
		most = max(most, inner.total())
	}
	return r.size + most
}

func (r *region) write(c *strings.Builder, indent string) {
	for _, member := range r.members {
		c.WriteString(indent + member + ";\n")
	}
	var used []*region
	for _, inner := range r.inner {
		if inner.total() > 0 {
			used = append(used, inner)
		}
	}
	switch len(used) {
	case 0:
	case 1:
		used[0].write(c, indent)
	default:
		c.WriteString(indent + "union {\n")
		for _, inner := range used {
			c.WriteString(indent + "\tstruct {\n")
			inner.write(c, indent+"\t\t")
			c.WriteString(indent + "\t};\n")
		}
		c.WriteString(indent + "};\n")
	}
}

// name makes a name that is new in the program.
func (g *generator) name(stem string) string {
	g.names[stem]++
	return fmt.Sprintf("%s_%d", stem, g.names[stem])
}

// reserve adds a member to the frame, and returns it as a place.
func (g *generator) reserve(ctype, stem string, size int) string {
	g.include("values.h")
	name := g.name(stem)
	g.region.members = append(g.region.members, ctype+" "+name+" KT_ALIGNED")
	g.region.size += size
	return "f->" + name
}

func (g *generator) temporary(t *ir.Type, stem string) string {
	g.needsScratch = g.needsScratch || t.HasLong()
	return g.reserve(g.ctype(t, plain), stem, t.Storage())
}

// work reserves memory for support code. Only clang knows its size.
func (g *generator) work(ctype string) string {
	g.needsScratch = true
	return g.reserve(ctype, "work", 8)
}

// declareVar gives a variable its place. Scalars are C's own variables unless
// a loop's callback has to share them or they could fill the stack.
func (g *generator) declareVar(v *ir.Var) {
	stem := "v_" + identifier(v.Name)
	switch {
	case !v.Type.IsScalar():
		g.vars[v] = g.temporary(v.Type, stem)
		g.zero(g.vars[v], v.Type)
	case g.source.Loops || g.isLong || g.source.Vars > maxLocals:
		g.vars[v] = g.reserve("u64", stem, 8)
		g.printf("%s = 0;", g.vars[v])
	default:
		g.vars[v] = g.name(stem)
		g.printf("u64 %s = 0;", g.vars[v])
	}
}
