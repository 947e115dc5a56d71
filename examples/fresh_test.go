package examples

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/internal/gogen"
	"github.com/ktrace/ktrace/lang"
)

// TestKernelObjectsAreFresh compares C, not objects, so it passes whichever clang made them.
// It runs in the guests too, since the C must not depend on the kernel that it was generated on.
func TestKernelObjectsAreFresh(t *testing.T) {
	options := lang.Options{Portable: true, Finder: find.New(find.Options{})}
	check := func(script lang.Script, dir, stem string) {
		result, err := lang.Translate(t.Context(), script, options)
		if err != nil {
			t.Fatal(err)
		}
		if fresh, err := gogen.IsFresh(dir, stem, result.C); !fresh {
			t.Error(errors.Join(errors.New("the object of "+script.Name+" is stale: run make generate"), err))
		}
	}
	for _, tool := range Tools() {
		check(lang.Script{Name: tool.Name + ".kt", Text: tool.Source}, "internal/objects", tool.Name)
	}
	check(openstats(t), "openstats/opens", gogen.Stem)
}

func openstats(t *testing.T) lang.Script {
	text, err := os.ReadFile("openstats/openstats.kt")
	if err != nil {
		t.Fatal(err)
	}
	return lang.Script{Name: "openstats.kt", Text: string(text)}
}

func TestExampleAPIIsFresh(t *testing.T) {
	options := lang.Options{Portable: true, Finder: find.New(find.Options{})}
	compiled, err := lang.Compile(t.Context(), openstats(t), options)
	if err != nil {
		t.Fatal(err)
	}
	files, err := gogen.Package("opens", compiled, options.Finder, 1)
	if err != nil {
		t.Fatal(err)
	}
	if committed, err := os.ReadFile("openstats/opens/" + gogen.APIFile); !bytes.Equal(committed, files[gogen.APIFile]) {
		t.Error(errors.Join(errors.New("the API of openstats is stale: run make generate"), err))
	}
}

func TestToolsAreDescribed(t *testing.T) {
	manual, err := os.ReadFile("../docs/tools.md")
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
				t.Errorf("%s --%s lacks its help text, or its place in docs/tools.md", tool.Name, option.Name)
			}
		}
	}
}
