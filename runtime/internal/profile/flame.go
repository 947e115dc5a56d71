package profile

import (
	"cmp"
	"crypto/sha256"
	_ "embed" // for the page
	"encoding/base64"
	"encoding/json"
	"io"
	"slices"
	"strings"
)

var (
	//go:embed flame.html
	flameHTML string
	//go:embed flame.css
	flameCSS string
	//go:embed flame.js
	flameJS string
)

// flameData is what the page's script draws.
type flameData struct {
	Title     string          `json:"title"`
	Notes     []string        `json:"notes"`
	Functions []flameFunction `json:"functions"`
	Graphs    []flameGraph    `json:"graphs"`
}

type flameFunction struct {
	Name   string `json:"name"`
	Origin Origin `json:"origin"`
	Object string `json:"object,omitempty"`
}

type flameGraph struct {
	Name  string `json:"name"`
	Unit  string `json:"unit"`
	Total int64  `json:"total"`
	// Boxes is the call tree in preorder.
	Boxes []flameBox `json:"boxes"`
}

// flameBox is a depth, an index into Functions, a start and a width.
type flameBox [4]int64

// WriteFlame writes an HTML page that needs no other file. Names reach it only as
// JSON, in which "<" is escaped, and its policy lets no script run but its own.
func (p *Profile) WriteFlame(out io.Writer) error {
	data, err := json.Marshal(p.flameData())
	if err != nil {
		return err
	}
	digest := sha256.Sum256([]byte(flameJS))
	_, err = strings.NewReplacer(
		"{{digest}}", base64.StdEncoding.EncodeToString(digest[:]),
		"{{style}}", flameCSS, "{{script}}", flameJS, "{{data}}", string(data),
	).WriteString(out, flameHTML)
	return err
}

// flameStack is a stack of indexes into Functions.
type flameStack struct {
	functions []int
	weight    int64
}

func (p *Profile) flameData() flameData {
	function := func(f Frame) flameFunction { return flameFunction{f.Name, f.Origin, f.Object} }
	// Functions are numbered in order of name, so that sorted stacks are drawn in that order.
	var functions numbering[flameFunction]
	for _, frame := range slices.SortedStableFunc(slices.Values(p.frames.values), func(a, b Frame) int { return cmp.Compare(a.Name, b.Name) }) {
		functions.number(function(frame))
	}
	functionOf := make([]int, len(p.frames.values))
	for i, frame := range p.frames.values {
		functionOf[i] = functions.number(function(frame))
	}
	stacks := make([][]flameStack, len(p.measures.values))
	for _, s := range p.samples {
		stack := flameStack{make([]int, len(s.frames)), s.weight}
		for i, frame := range s.frames {
			stack.functions[i] = functionOf[frame]
		}
		stacks[s.measure] = append(stacks[s.measure], stack)
	}
	data := flameData{Title: p.Title, Notes: p.Notes, Functions: functions.values}
	for i, measure := range p.measures.values {
		data.Graphs = append(data.Graphs, layOut(measure, stacks[i]))
	}
	return data
}

// layOut merges the common starts of the stacks into boxes.
func layOut(measure Measure, stacks []flameStack) flameGraph {
	slices.SortFunc(stacks, func(a, b flameStack) int { return slices.Compare(a.functions, b.functions) })
	graph := flameGraph{Name: measure.Name, Unit: measure.Unit, Boxes: []flameBox{}}
	var open []int // the boxes of the stack before
	for _, stack := range stacks {
		for depth, function := range stack.functions {
			if depth >= len(open) || graph.Boxes[open[depth]][1] != int64(function) {
				open = append(open[:depth], len(graph.Boxes))
				graph.Boxes = append(graph.Boxes, flameBox{int64(depth), int64(function), graph.Total, 0})
			}
			graph.Boxes[open[depth]][3] += stack.weight
		}
		graph.Total += stack.weight
	}
	return graph
}
