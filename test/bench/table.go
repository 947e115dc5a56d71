package main

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A unit formats a figure.
type unit func(float64) string

func nanoseconds(ns float64) string {
	for _, u := range []struct {
		name string
		size float64
	}{{"s", 1e9}, {"ms", 1e6}, {"µs", 1e3}} {
		if math.Abs(ns) >= 0.9995*u.size {
			return fmt.Sprintf("%.3g %s", ns/u.size, u.name)
		}
	}
	return fmt.Sprintf("%.0f ns", ns)
}

func megabytes(bytes float64) string {
	return fmt.Sprintf("%.0f MB", bytes/1e6)
}

func share(fraction float64) string {
	if fraction == 0 {
		return "none"
	}
	return fmt.Sprintf("%.3g%%", 100*fraction)
}

func printTable(out io.Writer, subject string, columns []string, results []result) {
	if len(results) == 0 {
		return
	}
	printLine := func(cells ...[]string) { fmt.Fprintf(out, "| %s |\n", strings.Join(slices.Concat(cells...), " | ")) }
	fmt.Fprintln(out)
	printLine([]string{subject}, columns, []string{"Ratio", "Spread", "Target", "Met"})
	printLine([]string{"---"}, slices.Repeat([]string{"---:"}, len(columns)+3), []string{"---"})
	for _, r := range results {
		var figures []string
		for _, side := range r.sides {
			figures = append(figures, r.format(r.summarize(side)))
		}
		printLine([]string{r.title}, figures, r.verdict())
	}
}

// absent is the figure of a side to which a line does not apply.
var absent = math.NaN()

func (l line) format(figure float64) string {
	if math.IsNaN(figure) {
		return "–"
	}
	return l.unit(figure)
}

// verdict returns the ratio to the best other side, the middle half of the runs, the target, and whether it was met.
func (r result) verdict() []string {
	met := map[bool]string{true: "yes", false: "**no**"}
	own := r.sides[0]
	switch {
	case r.none:
		return []string{"", "", "none", met[r.summarize(own) == 0]}
	case r.limit > 0:
		return []string{"", spread(own, r.unit), "≤ " + r.unit(r.limit), met[r.summarize(own) <= r.limit]}
	case r.target == 0 && (len(r.sides) == 1 || math.IsNaN(r.summarize(r.sides[1]))):
		return []string{"", "", "", ""}
	}
	best := slices.MinFunc(r.sides[1:], func(a, b []float64) int { return cmp.Compare(r.summarize(a), r.summarize(b)) })
	target := fmt.Sprintf("≤ %g×", r.target)
	if r.summarize(own) <= 0 || slices.Min(best) <= 0 {
		return []string{"", "", map[bool]string{true: target}[r.target != 0], "too noisy"}
	}
	ratios := make([]float64, len(own))
	for run := range ratios {
		ratios[run] = own[run] / best[run]
	}
	ratio := quantile(ratios, 0.5)
	digits := max(1, 1-int(math.Floor(math.Log10(ratio/2))))
	if math.Abs(r.target-1) < 0.05 && r.target != 1 {
		digits = 3
	}
	format := func(ratio float64) string { return fmt.Sprintf("%.*f", digits, ratio) }
	if r.target == 0 {
		return []string{format(ratio) + "×", spread(ratios, format), "", ""}
	}
	return []string{format(ratio) + "×", spread(ratios, format), target, met[ratio <= r.target]}
}

func spread(figures []float64, format unit) string {
	return format(quantile(figures, 0.25)) + " to " + format(quantile(figures, 0.75))
}

func describeMachine() string {
	model := runtime.GOARCH
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo") // without it the architecture will do
	if match := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(cpuinfo); match != nil {
		model = string(match[1])
	}
	var system unix.Utsname
	_ = unix.Uname(&system) // fails only on a bad pointer
	return fmt.Sprintf("%d CPUs (%s), Linux %s.", runtime.NumCPU(), model, unix.ByteSliceToString(system.Release[:]))
}
