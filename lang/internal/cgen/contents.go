package cgen

import (
	"fmt"
	"strings"
)

const headingStart, headingEnd = "// ---- ", " ----"

// heading starts a part of the file that its table of contents lists.
func heading(text string) string { return headingStart + text + headingEnd }

// withContents puts a table of the headings between the title and the rest. C has to
// declare before use, so the script's own code follows up to thousands of lines of support.
func withContents(title, rest string) string {
	type part struct {
		line    int
		heading string
	}
	var parts []part
	for i, line := range strings.Split(rest, "\n") {
		if text, isHeading := strings.CutPrefix(line, headingStart); isHeading {
			parts = append(parts, part{i + 1, strings.TrimSuffix(text, headingEnd)})
		}
	}
	var c strings.Builder
	c.WriteString(title + "//\n// Support code comes first. The script's own is at these lines of this file:\n")
	above := strings.Count(c.String(), "\n") + len(parts)
	for _, p := range parts {
		fmt.Fprintf(&c, "// %7d  [%s]\n", above+p.line, p.heading)
	}
	return c.String() + rest
}
