package profile

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"math"
	"path"
	"slices"
)

// WriteTop writes each measure's functions, the heaviest first or, with a base, those that have changed most.
// A limit of 0 rows, or a width of 0, is none.
func (p *Profile) WriteTop(out io.Writer, limit, width int) error {
	w := bufio.NewWriter(out)
	fmt.Fprintln(w, p.describe())
	if p.base != nil {
		fmt.Fprintln(w, "base:", p.base.describe())
	}
	numbered, graphs := p.byFunction()
	functions := numbered.values
	for _, g := range graphs {
		fmt.Fprintf(w, "\n%s: %d %s", g.Name, g.total[0], g.Unit)
		columns, digits := []string{"SELF", "TOTAL"}, max(len(fmt.Sprint(g.total[0])), 5)
		line := func(cell func(column int) string, name string) {
			text := []rune(cell(0) + cell(1) + name)
			if width > 0 && len(text) > width {
				text = append(text[:width-1], '…')
			}
			fmt.Fprintln(w, string(text))
		}
		change := func(string) string { return "" }
		if p.base != nil {
			fmt.Fprintf(w, ", and %d in the base; a change is in points of the share", g.total[1])
			change = func(text string) string { return fmt.Sprintf(" %7s", text) }
		}
		fmt.Fprintln(w)
		if g.isWaits(functions) {
			fmt.Fprintln(w, "These are waits: SELF goes to the program's function that waited.")
		}
		line(func(i int) string { return fmt.Sprintf("%*s %7s%s  ", digits, columns[i], "SHARE", change("CHANGE")) }, "FUNCTION")
		rows := g.ranked(g.table(functions))
		shown := rows[:min(cmp.Or(limit, len(rows)), len(rows))]
		for _, row := range shown {
			line(func(i int) string {
				value := []weights{row.Self, row.Total}[i]
				return fmt.Sprintf("%*d %6.2f%%%s  ", digits, value[0], g.share(value, 0), change(fmt.Sprintf("%+.2f", g.change(value))))
			}, functions[row.Function].String())
		}
		if hidden := len(rows) - len(shown); hidden > 0 {
			fmt.Fprintf(w, "and %d more, which a pipe or -o gets\n", hidden)
		}
	}
	return w.Flush()
}

func (f function) String() string {
	switch {
	case f.Origin == Kernel:
		return f.Name + " [kernel]"
	case f.Place != "":
		return f.Name + " (" + path.Base(f.Place) + ")"
	}
	return f.Name
}

func (g *graph) share(w weights, side int) float64 {
	return 100 * float64(w[side]) / float64(max(g.total[side], 1))
}

// change is the share itself where there is no base.
func (g *graph) change(w weights) float64 { return g.share(w, 0) - g.share(w, 1) }

func (g *graph) ranked(rows []tableRow) []tableRow {
	size := func(w weights) float64 { return math.Abs(g.change(w)) }
	slices.SortStableFunc(rows, func(a, b tableRow) int {
		return cmp.Or(cmp.Compare(size(b.Self), size(a.Self)), cmp.Compare(size(b.Total), size(a.Total)))
	})
	return rows
}
