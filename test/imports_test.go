package test

import (
	"runtime"
	"slices"
	"strings"
	"testing"
)

// TestImportRules keeps the object as the only thing that passes from compiler to runtime.
func TestImportRules(t *testing.T) {
	const module = "github.com/ktrace/ktrace/"
	forbidden := map[string][]string{
		"lang":    {"runtime"},
		"runtime": {"lang"},
		"bpf":     {"lang", "runtime"},
		"btf":     {"lang", "runtime"},
		// The ground floor.
		"internal": {"lang", "runtime", "bpf", "btf", "cmd", "examples"},
	}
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
			if slices.Contains(forbidden[from], topFolder(dependency)) {
				t.Errorf("%s depends on %s", packages[0], dependency)
			}
		}
	}
	for folder := range forbidden {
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
