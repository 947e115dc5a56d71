package examples

import (
	"os"
	"strings"
	"testing"
)

func TestToolsAreDescribed(t *testing.T) {
	manual, err := os.ReadFile("../docs/reference/tools.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, tool := range Tools() {
		if tool.Summary == "" || strings.Contains(tool.Summary, "\n") || !strings.Contains(tool.Examples, "ktrace tool "+tool.Name) {
			t.Errorf("%s does not start with its summary and examples", tool.Name)
		}
		compiled, err := tool.Object()
		if err != nil {
			t.Fatal(err)
		}
		_, row, _ := strings.Cut(string(manual), "\n| `"+tool.Name+"`")
		row, _, _ = strings.Cut(row, "\n")
		for _, option := range compiled.Manifest.Options {
			if option.Help == "" || !strings.Contains(row, "`--"+option.Name) {
				t.Errorf("%s --%s lacks its help text, or its place in docs/reference/tools.md", tool.Name, option.Name)
			}
		}
	}
}
