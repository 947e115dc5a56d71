package lang_test

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/lang"
	"github.com/ktrace/ktrace/runtime/output"
	"github.com/ktrace/ktrace/runtime/trace"
)

var (
	finder = find.New(find.Options{})
	seed   = flag.Uint64("seed", 1, "the seed of the random tests")
	all    = flag.Bool("all", false, "load every use of every value")
)

func inGuest() bool { return os.Getenv("KTRACE_GUEST") != "" }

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

func compile(t *testing.T, script lang.Script) *object.Object {
	t.Helper()
	result, err := lang.Compile(t.Context(), script, lang.Options{Finder: finder, Unsafe: true})
	must(t, err)
	return result.Object
}

func load(t *testing.T, script lang.Script) *trace.Tracer {
	t.Helper()
	tracer, err := trace.Load(t.Context(), compile(t, script), trace.Options{Finder: finder, Unsafe: true})
	must(t, err)
	t.Cleanup(func() { tracer.Close() })
	return tracer
}

// run returns the lines, but for empty ones, that a script prints, and then one for each kind of loss.
func run(t *testing.T, script lang.Script) []string {
	t.Helper()
	tracer := load(t, script)
	var printed bytes.Buffer
	sink, err := output.New("text", &printed, output.Options{Names: tracer.Names(), Quiet: true})
	must(t, err)
	must(t, tracer.Run(t.Context(), sink))
	must(t, sink.Close())
	for _, loss := range tracer.Losses() {
		fmt.Fprintln(&printed, "lost:", loss.Count, loss.Kind)
	}
	return lines(printed.String())
}

func expect(t *testing.T, script lang.Script, want []string) {
	t.Helper()
	if diff := cmp.Diff(want, run(t, script)); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

func lines(text string) []string {
	return slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return line == "" })
}

func runScripts(t testing.TB) (scripts []lang.Script) {
	paths, err := filepath.Glob("testdata/run/*.kt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		must(t, err)
		scripts = append(scripts, lang.Script{Name: path, Text: string(text)})
	}
	return scripts
}

var expectation = regexp.MustCompile(`//> (.*)`)

// Each script in testdata/run says what it prints, in comments that start with //>.
func TestKernelScripts(t *testing.T) {
	needRoot(t)
	for _, script := range runScripts(t) {
		t.Run(filepath.Base(script.Name), func(t *testing.T) {
			var want []string
			for _, match := range expectation.FindAllStringSubmatch(script.Text, -1) {
				want = append(want, match[1])
			}
			expect(t, script, want)
		})
	}
}
