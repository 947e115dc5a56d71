// Package checktest makes typed trees for the tests of the compiler's stages.
package checktest

import (
	"testing"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/lang/internal/builtin"
	"github.com/ktrace/ktrace/lang/internal/cdefs"
	"github.com/ktrace/ktrace/lang/internal/check"
	"github.com/ktrace/ktrace/lang/internal/ir"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

var finder = find.New(find.Options{})

type host struct{ *cdefs.Set }

func (host) IsBuiltin(name string) bool { return builtin.Lookup(name) != nil }

// Check parses a script that imports nothing, and returns what the checker makes of it.
func Check(t *testing.T, text string) (*ir.Script, error) {
	t.Helper()
	sources := diag.Sources{{Name: "test.kt", Text: text}}
	definitions := cdefs.New(t.Context(), &sources, finder.Kernel(), nil)
	parse := func(text string, source int) *syntax.File {
		file, err := syntax.Parse(text, source, syntax.Defines{}, host{definitions})
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		return file
	}
	script, _, err := check.Script(check.Input{
		Sources: sources, Files: []*syntax.File{parse(text, 0)}, Definitions: definitions, Finder: finder,
		Prelude: func() *syntax.File { return parse(builtin.Prelude, check.PreludeSource) },
		Walks:   func() *syntax.File { return parse(builtin.Walks, check.PreludeSource) },
	})
	return script, err
}

// Script is Check for a script that has no mistake.
func Script(t *testing.T, text string) *ir.Script {
	t.Helper()
	script, err := Check(t, text)
	if err != nil {
		t.Fatal(err)
	}
	return script
}
