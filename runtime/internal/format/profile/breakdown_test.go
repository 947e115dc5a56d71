package profile

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

// However the step has grown on the way, each slot has the weight of just the moments between its edges.
func TestSlotsHoldTheirMoments(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var p Profile
		zero := time.Unix(1000, 0)
		p.BreakDown(zero)
		offsets := rapid.SliceOfN(rapid.Int64Range(-1e12, 1e14), 0, 50).Draw(t, "offsets")
		offsets = append(offsets, -1, 0)
		for _, offset := range offsets {
			p.AddFrom(Thread{}, zero.Add(time.Duration(offset)), cpu, kernel("f"), 1)
		}
		g := p.flameData().Graphs[0]
		got, want := make([]int64, len(g.Slots)/2), make([]int64, len(g.Slots)/2)
		for cells := g.Cells; len(cells) > 0; cells = cells[5:] {
			got[cells[2]] += cells[4]
		}
		for _, offset := range offsets {
			for i := range want {
				if g.Slots[2*i] <= offset && offset < g.Slots[2*i+1] {
					want[i]++
				}
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestBreakdownDoesNotGrowWithEvents(t *testing.T) {
	var p Profile
	p.BreakDown(time.Time{})
	for i := range 100_000 {
		p.AddFrom(Thread{}, time.Unix(1000, int64(i)*1e6), cpu, kernel("f"), 1)
	}
	if cells := len(p.parts.weights); cells < maxSteps/5 || cells > maxSteps+1 {
		t.Errorf("one stack has %d cells", cells)
	}
}

func TestManyWindowsAreJoined(t *testing.T) {
	const seconds = 10_123
	var p Profile
	p.BreakDown(time.Unix(0, 0))
	for second := range int64(seconds) {
		window := p.NewWindow()
		window.put(cpu, 1, kernel("f"))
		p.MergeWindow(window, time.Unix(second, 0), time.Unix(second+1, 0))
	}
	g := p.flameData().Graphs[0]
	if slots := len(g.Slots) / 2; slots < maxSteps/5 || slots > 2*maxSteps {
		t.Fatalf("there are %d slots", slots)
	}
	total := int64(0)
	for cells := g.Cells; len(cells) > 0; cells = cells[5:] {
		if from, to := g.Slots[2*cells[2]], g.Slots[2*cells[2]+1]; to-from != cells[4]*1e9 {
			t.Errorf("the slot from %d to %d has %d seconds", from, to, cells[4])
		}
		total += cells[4]
	}
	if total != seconds {
		t.Errorf("the slots have %d seconds", total)
	}
}
