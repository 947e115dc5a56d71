package profile

import (
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"slices"

	"github.com/ktrace/ktrace/runtime/internal/format/profile/page"
)

// flameData is what the page's script draws. page/data.js has the same types.
type flameData struct {
	Title     string     `json:"title"`
	Run       string     `json:"run"`
	Base      string     `json:"base"`
	Notes     []string   `json:"notes"`
	Functions []function `json:"functions"`
	Files     []string   `json:"files"`
	// Locations has three numbers for each: its function, its source file and its line.
	Locations []int        `json:"locations"`
	Threads   []Thread     `json:"threads"`
	Graphs    []flameGraph `json:"graphs"`
}

type flameGraph struct {
	Name  string `json:"name"`
	Unit  string `json:"unit"`
	Waits bool   `json:"waits"`
	// Stacks has these numbers for each: how many frames it shares with the one before, how many follow, and their locations.
	Stacks []int `json:"stacks"`
	// Cells has five numbers for each: its stack, its thread, its slot or -1, 1 if it is the base's, and its weight.
	Cells []int64 `json:"cells"`
	// Slots has the start and the end of each, in nanoseconds after the start of the run.
	Slots []int64 `json:"slots"`
}

type location struct{ function, file, line int }

// flameCell is a cell of either side, with the page's number for its thread.
type flameCell struct {
	slot
	thread, side int
	weight       int64
}

type flameStack struct {
	locations []int
	cells     []flameCell
}

// WriteFlame writes an HTML page that needs no other file.
func (p *Profile) WriteFlame(out io.Writer) error {
	data, err := json.Marshal(p.flameData())
	if err != nil {
		return err
	}
	return page.Write(out, data)
}

func (p *Profile) flameData() flameData {
	functions, graphs := p.byFunction()
	var (
		files     numbering[string]
		locations numbering[location]
		threads   numbering[Thread]
	)
	stacks := make([][]flameStack, len(graphs))
	for i, side := range p.sides() {
		numbers := make([]int, len(side.frames.values))
		for j, frame := range side.frames.values {
			numbers[j] = locations.number(location{functions.number(functionOf(frame)), files.number(frame.File), frame.Line})
		}
		cells := side.flameCells(i, func(t Thread) int {
			if p.base != nil {
				t.PID, t.TID = 0, 0 // only names are the same in two runs
			}
			return threads.number(t)
		})
		for j, s := range side.samples {
			if measure := p.measureOf(side, s); measure >= 0 {
				stacks[measure] = append(stacks[measure], flameStack{renumbered(s.frames, numbers), cells[j]})
			}
		}
	}

	data := flameData{
		Title: p.Title, Run: p.circumstances(), Notes: append([]string{}, p.Notes...),
		Functions: functions.values, Files: files.values, Threads: threads.values,
	}
	if p.base != nil {
		data.Base = p.base.describe()
	}
	for _, l := range locations.values {
		data.Locations = append(data.Locations, l.function, l.file, l.line)
	}
	for i, g := range graphs {
		packed := p.pack(stacks[i])
		packed.Name, packed.Unit, packed.Waits = g.Name, g.Unit, g.isWaits(functions.values)
		data.Graphs = append(data.Graphs, packed)
		if slices.ContainsFunc(g.total[:], func(total int64) bool { return total > 1<<53 || total < 0 }) {
			data.Notes = append(data.Notes, g.Name+" adds up to more than 2^53, so this page rounds its numbers")
		}
	}
	return data
}

// flameCells returns the cells of each sample, in an order that is the same every time.
func (p *Profile) flameCells(side int, numberOf func(Thread) int) [][]flameCell {
	cells := make([][]flameCell, len(p.samples))
	if p.parts == nil {
		for i, s := range p.samples {
			cells[i] = []flameCell{{slot{unknown, unknown}, numberOf(Thread{}), side, s.weight}}
		}
		return cells
	}
	for _, c := range slices.SortedFunc(maps.Keys(p.parts.weights), func(a, b cell) int {
		return cmp.Or(cmp.Compare(a.sample, b.sample), cmp.Compare(a.thread, b.thread), cmp.Compare(a.to, b.to), cmp.Compare(a.from, b.from))
	}) {
		cells[c.sample] = append(cells[c.sample], flameCell{c.slot, numberOf(p.parts.threads.values[c.thread]), side, p.parts.weights[c]})
	}
	return cells
}

// pack sorts the stacks, so that each shares much with the one before, and joins those that are equal.
func (p *Profile) pack(stacks []flameStack) flameGraph {
	slices.SortStableFunc(stacks, func(a, b flameStack) int { return slices.Compare(a.locations, b.locations) })
	slots := map[slot]bool{}
	for _, stack := range stacks {
		for _, c := range stack.cells {
			if c.side == 0 {
				slots[c.slot] = true
			}
		}
	}
	slotIndex, edges := p.parts.timeline(slices.Collect(maps.Keys(slots)))
	g := flameGraph{Slots: append([]int64{}, edges...)}
	var before []int
	number := -1
	for _, stack := range stacks {
		shared := 0
		for shared < min(len(before), len(stack.locations)) && before[shared] == stack.locations[shared] {
			shared++
		}
		if shared < len(stack.locations) {
			g.Stacks = append(append(g.Stacks, shared, len(stack.locations)-shared), stack.locations[shared:]...)
			before = stack.locations
			number++
		}
		for _, c := range stack.cells {
			index, isTimed := slotIndex[c.slot]
			if !isTimed || c.side != 0 {
				index = -1
			}
			g.Cells = append(g.Cells, int64(number), int64(c.thread), int64(index), int64(c.side), c.weight)
		}
	}
	return g
}
