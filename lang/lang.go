// Package lang compiles a script into an object that package trace can run.
//
//	text → syntax tree → typed tree → C → clang → object
//
// Mistakes in a script come back as a diag.List, with their places.
package lang

//go:generate go test -run TestReferenceIsFresh -update

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/bpf/cc"
	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/lang/internal/builtin"
	"github.com/ktrace/ktrace/lang/internal/cgen"
	"github.com/ktrace/ktrace/lang/internal/check"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

// MaxSize is the most bytes that a script, or a file that it imports, may have.
const MaxSize = syntax.MaxSize

// Script is a script's text. Name is shown in messages, and imports are found beside it.
type Script struct {
	Name, Text string
}

// Options says how to compile. The zero value will do.
type Options struct {
	// Parameters are $1, $2 and so on.
	Parameters []string
	// Portable makes an object for other kernels too: parameters and the kernel's enumerators are bound when it is loaded.
	Portable bool
	// Foreign, with Portable, makes it for another kind of CPU too.
	Foreign bool
	// Watchable makes an object for a run with an Interval or with metrics, which costs its aggregates a little. A portable one always is.
	Watchable bool
	// Unsafe allows the builtins that can change the system.
	Unsafe bool
	// Finder may be shared with the runtime, so that the kernel's types are read once.
	Finder *find.Finder
	// IncludeDirs is where #include looks first, and Includes are headers to include before the script.
	IncludeDirs, Includes []string
	// Getenv gives the environment, whose variables override the script's config.
	Getenv func(string) string
}

// Result is a compiled script.
type Result struct {
	// Object is nil after Translate.
	Object   *object.Object
	Manifest *object.Manifest
	// C is a whole C file that needs no headers.
	C        string
	Warnings diag.List

	located string
}

// Translate turns a script into C. It runs clang only if the script has C of its own.
func Translate(ctx context.Context, script Script, options Options) (*Result, error) {
	if options.Finder == nil {
		options.Finder = find.New(find.Options{})
	}
	l, err := load(ctx, script, options)
	if err != nil {
		return nil, err
	}
	if err := l.Compile(); err != nil {
		return nil, err
	}
	checked, warnings, err := check.Script(check.Input{
		Sources: l.sources, Files: l.files, Prelude: prelude, Walks: walks, Definitions: l.Set, Finder: options.Finder,
		Getenv: options.Getenv, Parameters: options.Parameters, Portable: options.Portable, Foreign: options.Foreign, Unsafe: options.Unsafe,
	})
	if err != nil {
		return nil, err
	}
	checked.Manifest.Watchable = options.Watchable || options.Portable
	c, err := cgen.Generate(checked)
	if err != nil {
		return nil, err
	}
	return &Result{Manifest: checked.Manifest, C: c.Readable, Warnings: warnings, located: c.Located}, nil
}

// Compile turns a script into an object. It runs clang unless the cache has the result.
func Compile(ctx context.Context, script Script, options Options) (*Result, error) {
	compile := cc.Prepare()
	result, err := Translate(ctx, script, options)
	if err != nil {
		return nil, err
	}
	prepareSites(result.Manifest, options)
	file, err := compile(ctx, result.located)
	if refusal, ok := errors.AsType[*cc.Error](err); ok {
		return nil, diag.List{explain(refusal.Messages[0], result.Manifest)}
	}
	if err != nil {
		return nil, err
	}
	result.Object, err = object.Load(file)
	return result, err
}

// prepareSites has a Finder that is shared with the runtime look for the probes while clang runs.
func prepareSites(manifest *object.Manifest, options Options) {
	if options.Finder == nil || options.Portable {
		return
	}
	for _, block := range manifest.Blocks {
		for _, written := range block.Probes {
			if pattern, err := probe.Parse(written.Pattern); err == nil && !strings.Contains(written.Pattern, "$") {
				options.Finder.Prepare(pattern)
			}
		}
	}
}

// explain words clang's refusal of generated C, which is either a limit of BPF or a fault in ktrace.
func explain(m cc.Message, manifest *object.Manifest) *diag.Message {
	span := manifest.Blocks[0].Probes[0].Span
	if source, err := strconv.Atoi(strings.TrimPrefix(m.File, "script")); err == nil && source < len(manifest.Sources) {
		span = manifest.Sources.Line(source, m.Line)
	}
	if text := strings.ToLower(m.Text); strings.Contains(text, "stack limit") || strings.Contains(text, "out of insn range") {
		return manifest.Sources.Errorf(span, "this is too large for one BPF program").WithHint("split the block in two, or turn unroll into a for loop")
	}
	return manifest.Sources.Errorf(span, "clang refused the C that ktrace made: %s", m.Text).WithHint("this is a fault in ktrace: please report it with the script")
}

// Probes lists the probes that a script names, as it writes them.
func Probes(script Script) ([]string, error) {
	l, err := load(context.Background(), script, Options{Finder: find.New(find.Options{})})
	if err != nil {
		return nil, err
	}
	var patterns []string
	for _, file := range l.files {
		for _, d := range file.Declarations {
			if d.Action != nil {
				for _, p := range d.Action.Probes {
					patterns = append(patterns, p.Text.Value)
				}
			}
		}
	}
	return patterns, nil
}

// Format returns a script in the usual layout. It reads no other file.
func Format(script Script) (string, error) {
	sources := diag.Sources{{Name: script.Name, Text: plainText(script.Text)}}
	text, err := syntax.Format(sources[0].Text, predefined, builtin.Exists)
	if mistake, ok := errors.AsType[*syntax.Error](err); ok {
		return "", diag.List{sources.Errorf(mistake.Span, "%s", mistake.Text).WithHint(mistake.Hint)}
	}
	return text, err
}
