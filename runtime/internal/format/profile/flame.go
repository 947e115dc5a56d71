package profile

import (
	"crypto/sha256"
	_ "embed" // for the page
	"encoding/base64"
	"encoding/json"
	"io"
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
	Title     string       `json:"title"`
	Run       string       `json:"run"`
	Base      string       `json:"base,omitempty"`
	Notes     []string     `json:"notes"`
	Functions []function   `json:"functions"`
	Graphs    []flameGraph `json:"graphs"`
}

type flameGraph struct {
	Name string `json:"name"`
	Unit string `json:"unit"`
	// Stacks has these numbers for each, in order: how many frames it shares with
	// the one before, how many follow, their functions, its weight, and that in the base.
	Stacks []int64    `json:"stacks"`
	Table  []tableRow `json:"table"`
}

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

func (p *Profile) flameData() flameData {
	functions, graphs := p.byFunction()
	data := flameData{Title: p.Title, Run: p.circumstances(), Notes: p.Notes, Functions: functions}
	if p.base != nil {
		data.Base = p.base.describe()
	}
	for _, g := range graphs {
		var packed []int64
		var before []int
		for _, stack := range g.stacks {
			shared := 0
			for shared < min(len(before), len(stack.functions)) && before[shared] == stack.functions[shared] {
				shared++
			}
			packed = append(packed, int64(shared), int64(len(stack.functions)-shared))
			for _, f := range stack.functions[shared:] {
				packed = append(packed, int64(f))
			}
			packed, before = append(packed, stack.weights[:]...), stack.functions
		}
		data.Graphs = append(data.Graphs, flameGraph{g.Name, g.Unit, packed, g.table(functions)})
	}
	return data
}
