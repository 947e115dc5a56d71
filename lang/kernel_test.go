package lang_test

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/lang"
	"github.com/ktrace/ktrace/lang/internal/builtin"
	"github.com/ktrace/ktrace/runtime/output"
	"github.com/ktrace/ktrace/runtime/trace"
)

var finder = find.New(find.Options{})

func needRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("loading programs needs root; make test also runs this in the guests")
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run returns the lines, but for empty ones, that a script prints. It fails if anything was lost.
func run(t *testing.T, script lang.Script) []string {
	t.Helper()
	result, err := lang.Compile(t.Context(), script, lang.Options{Finder: finder, Unsafe: true})
	must(t, err)
	tracer, err := trace.Load(t.Context(), result.Object, trace.Options{Finder: finder, Unsafe: true})
	must(t, err)
	defer tracer.Close()
	var printed bytes.Buffer
	sink, err := output.New("text", &printed, output.Options{Names: tracer.Names(), Quiet: true})
	must(t, err)
	must(t, tracer.Run(context.Background(), sink))
	must(t, sink.Close())
	for _, loss := range tracer.Losses() {
		t.Errorf("lost: %+v", *loss)
	}
	return lines(printed.String())
}

func lines(text string) []string {
	return slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return line == "" })
}

var expectation = regexp.MustCompile(`//> (.*)`)

// Each script in testdata/run says what it prints, in comments that start with //>.
func TestKernelScripts(t *testing.T) {
	needRoot(t)
	paths, err := filepath.Glob("testdata/run/*.kt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text, err := os.ReadFile(path)
			must(t, err)
			var want []string
			for _, match := range expectation.FindAllStringSubmatch(string(text), -1) {
				want = append(want, match[1])
			}
			if diff := cmp.Diff(want, run(t, lang.Script{Name: path, Text: string(text)})); diff != "" {
				t.Errorf("(-want +got)\n%s", diff)
			}
		})
	}
}

func TestKernelReferenceExamples(t *testing.T) {
	needRoot(t)
	for _, family := range builtin.Families() {
		for _, b := range family.Builtins {
			t.Run(b.Name, func(t *testing.T) {
				script := lang.Script{Name: b.Name, Text: b.Example}
				if b.Output != "" {
					if diff := cmp.Diff(lines(b.Output), run(t, script)); diff != "" {
						t.Errorf("(-want +got)\n%s", diff)
					}
					return
				}
				// The others would trace the whole machine.
				_, err := lang.Compile(t.Context(), script, lang.Options{Finder: finder, Unsafe: true})
				must(t, err)
			})
		}
	}
}
