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
	// One of these is set. compare runs it with one tracer, grow with ktrace at a scale
	// of 1 or 10, and pair holds ktrace's side and that of something which is no peer.
	compare func(b *bench, t tracer) ([]float64, error)
	grow    func(b *bench, scale int) ([]float64, error)
	pair    []func(b *bench) ([]float64, error)
}

// A line is one line of the table.
type line struct {
	title string
	unit  unit
	// target is the highest ratio that passes, and limit the highest figure. Both are 0 on a line that only informs.
	target, limit float64
	// none is set where ktrace's figure must be 0 in every run, so that the worst run is shown.
	none bool
}

// A result holds a line's figures by side, and then by run. The first side is the one that is judged.
type result struct {
	line
	sides [][]float64
}

func (b *bench) sides(r row) (sides []func() ([]float64, error)) {
	switch {
	case r.grow != nil:
		for _, scale := range []int{10, 1} {
			sides = append(sides, func() ([]float64, error) { return r.grow(b, scale) })
		}
	case r.compare != nil:
		for _, t := range append([]tracer{b.ktrace}, b.peers...) {
			sides = append(sides, func() ([]float64, error) { return r.compare(b, t) })
		}
	}
	for _, side := range r.pair {
		sides = append(sides, func() ([]float64, error) { return side(b) })
	}
	return sides
}

// measure runs the sides of a row in turn, so that a change in the machine's speed touches all alike.
func (b *bench) measure(r row, runs int) ([]result, error) {
	sides := b.sides(r)
	results := make([]result, len(r.lines))
	for i, line := range r.lines {
		results[i] = result{line, make([][]float64, len(sides))}
	}
	for run := range runs {
		for i, side := range sides {
			figures, err := side()
			if err != nil {
				return nil, fmt.Errorf("run %d: %w", run+1, err)
			}
			for j, result := range results {
				result.sides[i] = append(result.sides[i], figures[j])
			}
		}
	}
	return results, nil
}

func (l line) summarize(figures []float64) float64 {
	if l.none {
		return slices.Max(figures)
	}
	return quantile(figures, 0.5)
}

// quantile interpolates between the two nearest figures.
func quantile(figures []float64, share float64) float64 {
	sorted := slices.Sorted(slices.Values(figures))
	place := share * float64(len(sorted)-1)
	below := int(place)
	return sorted[below] + (place-float64(below))*(sorted[min(below+1, len(sorted)-1)]-sorted[below])
}
