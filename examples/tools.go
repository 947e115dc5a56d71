// Package examples holds the tools that are built into ktrace. Each is a script
// in this folder, beside the object that go generate has made of it, so it runs
// on a machine without clang.
//
// A tool starts with a comment: its name, a colon and a summary, then indented
// examples, then any further notes.
package examples

//go:generate go run ../cmd/internal/gentools

import (
	"embed"
	"fmt"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/examples/internal/objects"
)

//go:embed *.kt
var sources embed.FS

// Tool is one built-in tool.
type Tool struct {
	Name, Source string
	// These come from the comment at the top of the source.
	Summary, Examples, Notes string
	// NeedsTarget is set on a tool that, on the whole system, would feed on its own output or slow every process.
	NeedsTarget bool
}

var needTargets = []string{"leaks", "strace"}

// Tools lists the tools by name.
func Tools() []Tool {
	files, _ := sources.ReadDir(".") // embedded files can always be read
	tools := make([]Tool, len(files))
	for i, file := range files {
		source, _ := sources.ReadFile(file.Name())
		tools[i] = describe(strings.TrimSuffix(file.Name(), ".kt"), string(source))
	}
	return tools
}

func describe(name, source string) Tool {
	var comment strings.Builder
	for line := range strings.Lines(source) {
		if text, ok := strings.CutPrefix(line, "//"); ok {
			comment.WriteString(strings.TrimPrefix(text, " "))
		} else if !strings.HasPrefix(line, "#!") {
			break
		}
	}
	tool := Tool{Name: name, Source: source}
	title, rest, _ := strings.Cut(strings.TrimSpace(comment.String()), "\n\n")
	tool.Summary = strings.TrimPrefix(title, name+": ")
	tool.Examples, tool.Notes, _ = strings.Cut(rest, "\n\n")
	tool.NeedsTarget = slices.Contains(needTargets, name)
	return tool
}

// Object returns the compiled tool.
func (t Tool) Object() (*object.Object, error) {
	compiled, err := object.Load(objects.ELF(t.Name))
	if err != nil {
		return nil, fmt.Errorf("the built-in tool %s: %w; rebuild ktrace after make generate", t.Name, err)
	}
	return compiled, nil
}
