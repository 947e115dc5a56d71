package lang_test

import (
	"bytes"
	"errors"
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
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/output"
	"github.com/ktrace/ktrace/runtime/recording"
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
	printed := printLiveAndRecorded(t, tracer)
	for _, loss := range tracer.Losses() {
		printed += fmt.Sprintln("lost:", loss.Count, loss.Kind)
	}
	return lines(printed)
}

// printLiveAndRecorded returns the text of a run, and checks that its recording reads the same.
func printLiveAndRecorded(t *testing.T, tracer *trace.Tracer) string {
	t.Helper()
	var live, file, replayed bytes.Buffer
	printer := func(to *bytes.Buffer, names event.Names) event.Sink {
		sink, err := output.New("text", to, output.Options{Names: names, Quiet: true})
		must(t, err)
		return sink
	}
	writer, err := recording.NewWriter(&file, recording.NewHeader(), tracer.Names())
	must(t, err)
	sink := printer(&live, tracer.Names())
	for e, err := range tracer.Events(t.Context()) {
		must(t, err)
		must(t, errors.Join(writer.Write(e), sink.Write(e)))
	}
	must(t, errors.Join(writer.Close(), sink.Close()))

	reader, err := recording.NewReader(&file)
	must(t, err)
	sink = printer(&replayed, reader.Names())
	must(t, reader.Replay(sink, recording.Filter{}))
	must(t, sink.Close())
	if diff := cmp.Diff(live.String(), replayed.String()); diff != "" {
		t.Errorf("(-live +recorded)\n%s", diff)
	}
	return live.String()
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
