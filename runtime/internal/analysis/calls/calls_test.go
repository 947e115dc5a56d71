package calls

import (
	"testing"

	"pgregory.net/rapid"
)

// A drawn program calls, and returns from several calls at once, of which only the outermost return is seen.
func TestMissedReturnsShiftNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var truth []Point
		var stack Stack[int]
		for range 50 {
			if kept := rapid.IntRange(0, len(truth)+2).Draw(t, "kept"); kept < len(truth) {
				if rapid.Bool().Draw(t, "seen") {
					if found := stack.Find(truth[kept]); found != kept {
						t.Fatalf("the return of call %d is paired with %d", kept, found)
					}
					stack = stack[:kept]
				}
				truth = truth[:kept]
				continue
			}
			entry := Point{Call: Call{Name: rapid.SampledFrom([]string{"f", "g"}).Draw(t, "name")}, Position: uint64(1<<20 - 32*len(truth)), NoTailCalls: true}
			if alive := stack.Alive(entry); alive != len(truth) {
				t.Fatalf("a call at depth %d is shown at %d", len(truth), alive)
			}
			truth, stack = append(truth, entry), append(stack[:len(truth)], Open[int]{Point: entry})
		}
	})
}
