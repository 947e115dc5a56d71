package profile

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/internal/lazy"
)

// WriteFolded writes one line a stack, as flamegraph.pl and its kin read them.
// Kernel frames end in _[k], and an interpreter's in their file and line. Where there are several measures, each is a root.
func (p *Profile) WriteFolded(out io.Writer) error {
	names := make([]string, len(p.frames.values))
	for i, frame := range p.frames.values {
		switch {
		case frame.Language == "" || frame.File == "":
		case frame.Line == 0:
			frame.Name = fmt.Sprintf("%s (%s)", frame.Name, frame.File)
		default:
			frame.Name = fmt.Sprintf("%s (%s:%d)", frame.Name, frame.File, frame.Line)
		}
		names[i] = foldedName(frame.Name)
		if frame.Origin == Kernel {
			names[i] += "_[k]"
		}
	}
	// Frames that differ only in their address fold into one line.
	weights := map[string]int64{}
	var parts []string
	for _, s := range p.samples {
		parts = parts[:0]
		if len(p.measures.values) > 1 {
			parts = append(parts, foldedName(p.measures.values[s.measure].Name))
		}
		for _, frame := range s.frames {
			parts = append(parts, names[frame])
		}
		weights[strings.Join(parts, ";")] += s.weight
	}
	w := bufio.NewWriter(out)
	for _, stack := range slices.Sorted(maps.Keys(weights)) {
		fmt.Fprintf(w, "%s %d\n", stack, weights[stack])
	}
	return w.Flush()
}

// foldedName keeps a name from being read as several frames, or as none.
func foldedName(name string) string {
	if name == "" {
		return `""`
	}
	return lastNumber().ReplaceAllString(strings.ReplaceAll(name, ";", `\x3b`), `\x20$1`)
}

// lastNumber is what flamegraph.pl would take for the first of two weights.
var lastNumber = lazy.Regexp(`\s(\d+\.?\d*)$`)
