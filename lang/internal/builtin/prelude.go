package builtin

import (
	_ "embed"
	"strings"
)

// Prelude is the text of the library's macros.
//
//go:embed prelude.kt
var Prelude string

// Walks is the text of the macros with which a for loop goes over the kernel's containers.
//
//go:embed walks.kt
var Walks string

// preludeEntries reads the macros' documentation, by family.
func preludeEntries() map[string][]Builtin {
	entries := map[string][]Builtin{}
	var family string
	var entry Builtin
	for line := range strings.Lines(Prelude) {
		line = strings.TrimSpace(line)
		doc, isDoc := strings.CutPrefix(line, "/// ")
		heading, isMacro := strings.CutPrefix(line, "macro ")
		switch key, value, _ := strings.Cut(doc, ": "); {
		case isMacro && family != "":
			entry.Name, _, _ = strings.Cut(heading, "(")
			entries[family] = append(entries[family], entry)
			family, entry = "", Builtin{}
		case !isDoc:
		case family == "":
			family = doc
		case key == "usage":
			entry.Signatures = append(entry.Signatures, value)
		case key == "example":
			entry.Example = value
		case key == "output":
			entry.Output += value + "\n"
		default:
			entry.Doc = strings.TrimSpace(entry.Doc + " " + doc)
		}
	}
	return entries
}
