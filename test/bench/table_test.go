package main

import (
	"strings"
	"testing"
)

func TestVerdict(t *testing.T) {
	for want, r := range map[string]result{
		"0.25×|0.25 to 0.25|≤ 0.3×|yes":    {line{target: 0.3}, [][]float64{{1}, {4}}},
		"0.50×|0.50 to 0.50|≤ 0.3×|**no**": {line{target: 0.3}, [][]float64{{1}, {4}, {2}}},
		// Each run is compared with the peer's run beside it.
		"0.50×|0.38 to 0.50|≤ 0.5×|yes":        {line{target: 0.5}, [][]float64{{1, 4, 1}, {2, 8, 4}}},
		"1.012×|1.012 to 1.012|≤ 1.01×|**no**": {line{target: 1.01}, [][]float64{{1012}, {1000}}},
		"|2 ns to 6 ns|≤ 5 ns|yes":             {line{limit: 5, unit: nanoseconds}, [][]float64{{1, 3, 9}, {absent, absent, absent}}},
		"||≤ 1×|too noisy":                     {line{target: 1}, [][]float64{{-1}, {4}}},
		"||none|**no**":                        {line{none: true}, [][]float64{{0, 1e-7}, {0, 0}}},
	} {
		if got := strings.Join(r.verdict(), "|"); got != want {
			t.Errorf("%v gives %q, want %q", r.sides, got, want)
		}
	}
}

func TestRunsAreSummedUpByMedianAndLossesByTheWorst(t *testing.T) {
	runs := []float64{9, 1, 2, 4}
	if median, worst := (line{}).summarize(runs), (line{none: true}).summarize(runs); median != 3 || worst != 9 {
		t.Errorf("the median is %v, and the worst %v", median, worst)
	}
}
