package test

import (
	"runtime"
	"strings"
	"testing"
)

// TestImportRules holds the imports to one direction. That also keeps the object as all that passes from compiler to runtime.
func TestImportRules(t *testing.T) {
	const module = "github.com/ktrace/ktrace/"
	// A folder may import itself and those of a lower level.
	levels := map[string]int{"internal": 1, "btf": 2, "bpf": 3, "lang": 4, "runtime": 4, "examples": 5, "cmd": 6, "test": 7}
	listing, err := goCommand(runtime.GOARCH, "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...")
	must(t, err)
	checked := map[string]bool{}
	for line := range strings.Lines(strings.ReplaceAll(string(listing), module, "./")) {
		packages := strings.Fields(line)
		if packages[0] == "./runtime" || packages[0] == "./btf" {
			t.Errorf("%s has Go files, and its name clashes with an import", packages[0])
		}
		from := topFolder(packages[0])
		checked[from] = true
		for _, dependency := range packages[1:] {
			if to := topFolder(dependency); to != "" && to != from && levels[to] >= levels[from] {
				t.Errorf("%s depends on %s", packages[0], dependency)
			}
		}
	}
	for folder := range levels {
		if !checked[folder] {
			t.Errorf("there is a rule for %s, and no such folder", folder)
		}
	}
}

// topFolder returns "lang" for ./lang/internal/ir, and "" for a package of another module.
func topFolder(path string) string {
	path, ours := strings.CutPrefix(path, "./")
	if !ours {
		return ""
	}
	top, _, _ := strings.Cut(path, "/")
	return top
}
