package profile

import (
	"cmp"
	"fmt"
	"slices"
)

// function is what the page and the table add up by: a frame without its line and address.
type function struct {
	Name   string `json:"name"`
	Origin Origin `json:"origin"`
	// Place is the file of the code or, for an interpreter's function, of the source.
	Place    string `json:"place,omitempty"`
	Language string `json:"language,omitempty"`
	// Nearness says how near it is to the program's own code, for charging a wait.
	Nearness int `json:"nearness"`
}

func functionOf(f Frame) function {
	fn := function{Name: f.Name, Origin: f.Origin, Language: f.Language}
	switch {
	case f.Language == "":
		fn.Place = f.Object
	case f.Object == "": // and not a perf map, whose name differs from run to run
		fn.Place = f.File
	}
	fn.Nearness = fn.nearness()
	return fn
}

// weights are those of a profile and of its base.
type weights [2]int64

func (w *weights) add(other weights) { w[0], w[1] = w[0]+other[0], w[1]+other[1] }

// functionStack holds the numbers of functions, outermost first.
type functionStack struct {
	functions []int
	weights
}

// graph holds one measure's distinct stacks, in order.
type graph struct {
	Measure
	total  weights
	stacks []functionStack
}

// CompareWith makes the page and the table show how the profile differs from another.
// Measures go together by name, or else if each profile has only one.
func (p *Profile) CompareWith(base *Profile) error {
	p.base = base
	if !slices.ContainsFunc(base.measures.values, func(m Measure) bool { return p.counterpart(m) >= 0 }) {
		ours, theirs := p.measures.values[0], base.measures.values[0]
		return fmt.Errorf("the base has nothing to compare: it measures %s in %s, and not %s in %s", theirs.Name, theirs.Unit, ours.Name, ours.Unit)
	}
	for _, note := range base.Notes {
		p.Notes = append(p.Notes, "in the base: "+note)
	}
	return nil
}

// counterpart returns the number of the measure that one of the base's goes with, or -1.
func (p *Profile) counterpart(theirs Measure) int {
	if len(p.measures.values) == 1 && len(p.base.measures.values) == 1 && p.measures.values[0].Unit == theirs.Unit {
		return 0
	}
	return slices.Index(p.measures.values, theirs)
}

// sides returns the profile and, if it has one, its base.
func (p *Profile) sides() []*Profile {
	if p.base == nil {
		return []*Profile{p}
	}
	return []*Profile{p, p.base}
}

// measureOf returns the number of the measure that a sample of either side counts in, or -1.
func (p *Profile) measureOf(side *Profile, s sample) int {
	if side == p {
		return s.measure
	}
	return p.counterpart(side.measures.values[s.measure])
}

func renumbered(frames, numbers []int) []int {
	stack := make([]int, len(frames))
	for i, frame := range frames {
		stack[i] = numbers[frame]
	}
	return stack
}

// byFunction returns the functions in order of name, so that sorted stacks are in that order too, and a graph for each measure.
func (p *Profile) byFunction() (*numbering[function], []graph) {
	sides := p.sides()
	var all []function
	for _, side := range sides {
		for _, frame := range side.frames.values {
			all = append(all, functionOf(frame))
		}
	}
	slices.SortStableFunc(all, func(a, b function) int { return cmp.Compare(a.Name, b.Name) })
	var functions numbering[function]
	for _, f := range all {
		functions.number(f)
	}
	graphs := make([]graph, len(p.measures.values))
	for i, side := range sides {
		numbers := make([]int, len(side.frames.values))
		for j, frame := range side.frames.values {
			numbers[j] = functions.number(functionOf(frame))
		}
		for _, s := range side.samples {
			measure := p.measureOf(side, s)
			if measure < 0 {
				continue
			}
			stack := functionStack{functions: renumbered(s.frames, numbers)}
			stack.weights[i] = s.weight
			graphs[measure].stacks = append(graphs[measure].stacks, stack)
		}
	}
	for i := range graphs {
		graphs[i].Measure = p.measures.values[i]
		graphs[i].settle()
	}
	return &functions, graphs
}

// settle sorts the stacks, and joins those that are equal.
func (g *graph) settle() {
	slices.SortFunc(g.stacks, func(a, b functionStack) int { return slices.Compare(a.functions, b.functions) })
	distinct := g.stacks[:0]
	for _, stack := range g.stacks {
		g.total.add(stack.weights)
		if last := len(distinct) - 1; last >= 0 && slices.Equal(distinct[last].functions, stack.functions) {
			distinct[last].add(stack.weights)
		} else {
			distinct = append(distinct, stack)
		}
	}
	g.stacks = distinct
}

// tableRow has the weight of the stacks that end in a function, and of all that hold it.
type tableRow struct {
	Function    int
	Self, Total weights
}

// table leaves out a label, unless some stack is nothing else. A recursive function counts once for each stack.
func (g *graph) table(functions []function) []tableRow {
	rows, lastStack := make([]tableRow, len(functions)), make([]int, len(functions))
	waits := g.isWaits(functions)
	for i, stack := range g.stacks {
		own := len(stack.functions) - 1
		if waits {
			own = waiter(stack.functions, functions)
		}
		for depth, f := range stack.functions {
			if rows[f].Function = f; lastStack[f] != i+1 {
				lastStack[f] = i + 1
				rows[f].Total.add(stack.weights)
			}
			if depth == own {
				rows[f].Self.add(stack.weights)
			}
		}
	}
	return slices.DeleteFunc(rows, func(row tableRow) bool {
		return row.Total == weights{} || functions[row.Function].Origin == Label && row.Self == weights{}
	})
}
