package main

import (
	"strings"
	"testing"
)

func TestVerdict(t *testing.T) {
	for want, r := range map[string]result{
		"0.25× ≤ 0.3× yes":    {line{target: 0.3}, []float64{1, 4}},
		"0.50× ≤ 0.3× **no**": {line{target: 0.3}, []float64{1, 4, 2}},
		"0.25× ≤ 0.5× yes":    {line{target: 0.5, slowestPeer: true}, []float64{1, 4, 2}},
		" ≤ 1× too noisy":     {line{target: 1}, []float64{-1, 4}},
		" none **no**":        {line{none: true}, []float64{1e-7, 0}},
	} {
		if got := strings.Join(r.verdict(), " "); got != want {
			t.Errorf("%v gives %q, want %q", r.figures, got, want)
		}
	}
}

func TestRunsAreSummedUpByMedianAndLossesByTheWorst(t *testing.T) {
	runs := []float64{9, 1, 2, 4}
	if median, worst := (line{}).summarize(runs), (line{none: true}).summarize(runs); median != 3 || worst != 9 {
		t.Errorf("the median is %v, and the worst %v", median, worst)
	}
}
