package main

import (
	"fmt"
	"slices"
)

// A row is one experiment. Each run of it gives one figure for each of its lines.
type row struct {
	name  string
	runs  int
	lines []line
	// Either compare runs it with one tracer, or grow runs it with ktrace at a scale of 1 or 10.
	compare func(b *bench, t tracer) ([]float64, error)
	grow    func(b *bench, scale int) ([]float64, error)
}

// A line is one line of the table.
type line struct {
	title string
	unit  unit
	// target is the highest ratio that passes, or 0 on a line that only informs.
	target float64
	// none is set where ktrace's figure must be 0 in every run, so that the worst run is shown.
	none bool
	// slowestPeer takes the ratio to the slowest peer, where a faster one gains by dropping events.
	slowestPeer bool
}

// A result holds a line's figures: first the one that is judged, then those it is compared with.
type result struct {
	line
	figures []float64
}

// measure runs the sides of a row in turn, so that a change in the machine's speed touches all alike.
func (b *bench) measure(r row, runs int) ([]result, error) {
	var sides []func() ([]float64, error)
	if r.grow != nil {
		for _, scale := range []int{10, 1} {
			sides = append(sides, func() ([]float64, error) { return r.grow(b, scale) })
		}
	} else {
		for _, t := range append([]tracer{b.ktrace}, b.peers...) {
			sides = append(sides, func() ([]float64, error) { return r.compare(b, t) })
		}
	}
	samples := make([][][]float64, len(sides)) // by side, then run, then line
	for run := range runs {
		for i, side := range sides {
			figures, err := side()
			if err != nil {
				return nil, fmt.Errorf("run %d: %w", run+1, err)
			}
			samples[i] = append(samples[i], figures)
		}
	}
	var results []result
	for i, line := range r.lines {
		res := result{line: line}
		for _, side := range samples {
			var figures []float64
			for _, run := range side {
				figures = append(figures, run[i])
			}
			res.figures = append(res.figures, line.summarize(figures))
		}
		results = append(results, res)
	}
	return results, nil
}

func (l line) summarize(figures []float64) float64 {
	if l.none {
		return slices.Max(figures)
	}
	sorted := slices.Sorted(slices.Values(figures))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
