package cc

import (
	"embed"
	"io/fs"
	"strings"
)

//go:embed support/*.h
var supportFiles embed.FS

// Support returns the named headers of the support folder as one text, with
// the headers that they include put in place. Each appears once. A name that
// is no header becomes an #error line.
func Support(names ...string) string {
	return flatten(supportFiles, names)
}

func flatten(files fs.FS, names []string) string {
	var text strings.Builder
	seen := map[string]bool{}
	var include func(name string)
	include = func(name string) {
		if seen[name] {
			return
		}
		seen[name] = true
		header, err := fs.ReadFile(files, "support/"+name)
		if err != nil {
			text.WriteString("#error there is no support header " + name + "\n")
			return
		}
		for line := range strings.Lines(strings.TrimSpace(string(header)) + "\n\n") {
			if rest, ok := strings.CutPrefix(line, `#include "`); ok {
				included, _, _ := strings.Cut(rest, `"`)
				include(included)
			} else {
				text.WriteString(line)
			}
		}
	}
	for _, name := range names {
		include(name)
	}
	return text.String()
}
