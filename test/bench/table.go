package main

import (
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
		if ns >= 0.9995*u.size {
			return fmt.Sprintf("%.3g %s", ns/u.size, u.name)
		}
	}
	return fmt.Sprintf("%.0f ns", ns)
}

func megabytes(bytes float64) string {
	if bytes == 0 {
		return "–"
	}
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
	printLine([]string{subject}, columns, []string{"Ratio", "Target", "Met"})
	printLine([]string{"---"}, slices.Repeat([]string{"---:"}, len(columns)+2), []string{"---"})
	for _, r := range results {
		var figures []string
		for _, figure := range r.figures {
			figures = append(figures, r.unit(figure))
		}
		printLine([]string{r.title}, figures, r.verdict())
	}
}

// verdict returns the ratio, the target, and whether it was met.
func (r result) verdict() []string {
	met := map[bool]string{true: "yes", false: "**no**"}
	if r.none {
		return []string{"", "none", met[r.figures[0] == 0]}
	}
	if r.target == 0 {
		return []string{"", "", ""}
	}
	against := slices.Min(r.figures[1:])
	if r.slowestPeer {
		against = slices.Max(r.figures[1:])
	}
	target := fmt.Sprintf("≤ %g×", r.target)
	if r.figures[0] <= 0 || against <= 0 {
		return []string{"", target, "too noisy"}
	}
	ratio := r.figures[0] / against
	digits := max(1, 1-int(math.Floor(math.Log10(ratio/2))))
	return []string{fmt.Sprintf("%.*f×", digits, ratio), target, met[ratio <= r.target]}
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
