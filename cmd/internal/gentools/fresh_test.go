package main

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"testing"

	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/cmd/internal/gogen"
	"github.com/ktrace/ktrace/examples"
	"github.com/ktrace/ktrace/lang"
)

const examplesDir = "../../../examples/"

// TestKernelObjectsAreFresh compares C, not objects, so it passes whichever clang made them.
// It runs in the guests too, since the C must not depend on the kernel that it was generated on.
func TestKernelObjectsAreFresh(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the objects are generated on x86-64, since other CPUs lack some of the system calls that they probe")
	}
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
	for _, tool := range examples.Tools() {
		check(lang.Script{Name: tool.Name + ".kt", Text: tool.Source}, examplesDir+objectsDir, tool.Name)
	}
	check(openstats(t), examplesDir+"openstats/opens", gogen.Stem)
}

func openstats(t *testing.T) lang.Script {
	text, err := os.ReadFile(examplesDir + "openstats/openstats.kt")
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
	if committed, err := os.ReadFile(examplesDir + "openstats/opens/" + gogen.APIFile); !bytes.Equal(committed, files[gogen.APIFile]) {
		t.Error(errors.Join(errors.New("the API of openstats is stale: run make generate"), err))
	}
}
