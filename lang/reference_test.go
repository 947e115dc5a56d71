package lang_test

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ktrace/ktrace/internal/named"
	"github.com/ktrace/ktrace/lang"
	"github.com/ktrace/ktrace/lang/internal/builtin"
	"github.com/ktrace/ktrace/runtime/trace"
)

var update = flag.Bool("update", false, "rewrite docs/reference/builtins.md")

const referenceHead = `# Builtins

<!-- Made from lang/internal/builtin by "make generate". -->

Every builtin, by family. One without arguments is written with or without parentheses. ` + "`const`" + ` marks what
must be known when the script is compiled. ` + "`sizeof`, `offsetof`, `typeof` and `typeinfo`" + ` are in
[the language](language.md#types).

| Family | Builtins |
|---|---|
`

func reference() string {
	var index, entries strings.Builder
	for _, family := range builtin.Families() {
		var links []string
		fmt.Fprintf(&entries, "\n## %s\n", family.Title)
		for _, b := range family.Builtins {
			links = append(links, fmt.Sprintf("[%s](#%s)", b.Name, strings.ToLower(b.Name)))
			fmt.Fprintf(&entries, "\n### %s\n\n`%s`\n\n%s", b.Name, strings.Join(b.Signatures, "`, `"), b.Doc)
			if b.Where != nil {
				fmt.Fprintf(&entries, " It works in %s.", b.Where.Name)
			}
			if b.Unsafe {
				entries.WriteString(" It needs `--unsafe`.")
			}
			fmt.Fprintf(&entries, "\n\n    %s\n", b.Example)
			for _, line := range lines(b.Output) {
				fmt.Fprintf(&entries, "    // %s\n", line)
			}
		}
		fmt.Fprintf(&index, "| %s | %s |\n", family.Title, strings.Join(links, " "))
	}
	return referenceHead + index.String() + entries.String()
}

func TestReferenceIsFresh(t *testing.T) {
	const path = "../docs/reference/builtins.md"
	if *update {
		must(t, os.WriteFile(path, []byte(reference()), 0o644))
	}
	page, err := os.ReadFile(path)
	must(t, err)
	if diff := cmp.Diff(reference(), string(page)); diff != "" {
		t.Errorf("run make generate (-want +got)\n%s", diff)
	}
}

func needsNoProbe(b builtin.Builtin) bool { return strings.HasPrefix(b.Example, "begin {") }

// Each runs live and from a recording.
func TestReferenceExamples(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("running the examples needs root; the guests still load them")
	}
	for _, family := range builtin.Families() {
		for _, b := range family.Builtins {
			if b.Output != "" {
				t.Run(b.Name, func(t *testing.T) { expect(t, lang.Script{Name: b.Name, Text: b.Example}, lines(b.Output)) })
			} else if needsNoProbe(b) {
				t.Run(b.Name, func(t *testing.T) { run(t, lang.Script{Name: b.Name, Text: b.Example}) })
			}
		}
	}
}

// runnable gives an example maps of its own, and this test for the Go program that it names.
func runnable(t *testing.T, b builtin.Builtin) string {
	self, err := os.Executable()
	must(t, err)
	return strings.NewReplacer("@", "@"+b.Name+"_", "./server:main.handle", self+":testing.MainStart").Replace(b.Example) + "\n"
}

// All the examples go through the verifier and attach, all in one script.
func TestKernelReferenceExamplesLoad(t *testing.T) {
	if !inGuest() {
		t.Skip("some examples probe the whole machine; make test runs this in the guests")
	}
	t.Chdir(t.TempDir()) // for the examples that write files
	// The guests have no error injection, nothing at the watchpoint's address, and no systemd.
	onlyCompiled := map[string]bool{"override": true, "unwatch": true, "cgroupid": true}
	scripts := map[bool]string{}
	for _, family := range builtin.Families() {
		for _, b := range family.Builtins {
			scripts[onlyCompiled[b.Name]] += runnable(t, b)
		}
	}
	compile(t, lang.Script{Name: "compiled", Text: scripts[true]})
	load(t, lang.Script{Name: "loaded", Text: "config = { max_map_keys = 16 }\n" + scripts[false]})
}

// The examples that TestReferenceExamples leaves run here, in one script, beside a command that gives them events.
func TestKernelExamplesReadTheSameFromARecording(t *testing.T) {
	if !inGuest() {
		t.Skip("some examples probe the whole machine; make test runs this in the guests")
	}
	t.Chdir(t.TempDir())
	var script string
	for _, family := range builtin.Families() {
		for _, b := range family.Builtins {
			if !needsNoProbe(b) && !b.Unsafe && b.Name != "unwatch" && b.Name != "cgroupid" {
				script += runnable(t, b)
			}
		}
	}
	options := trace.Options{Finder: finder, Command: []string{"sh", "-c", "ls /no/such/file / >/dev/null 2>&1; sleep 1.1"}, Follow: true}
	tracer, err := trace.Load(t.Context(), compile(t, lang.Script{Name: "examples", Text: script}), options)
	must(t, err)
	defer tracer.Close()
	if printed := printLiveAndRecorded(t, tracer); !strings.Contains(printed, "/no/such/file") || !strings.Contains(printed, "@func_[malloc]") {
		t.Errorf("the examples saw too little:\n%s", printed)
	}
}

// Otherwise nothing would show that a kind's names reach a recording.
func TestEveryNamedKindHasAnExampleThatPrints(t *testing.T) {
	var c strings.Builder
	for _, family := range builtin.Families() {
		for _, b := range family.Builtins {
			if needsNoProbe(b) && !b.Unsafe {
				c.WriteString(translate(t, b.Example))
			}
		}
	}
	for _, kind := range named.Kinds {
		if !strings.Contains(c.String(), "typedef u64 kt_"+kind.Tag+"_") {
			t.Errorf("no example in a begin block prints a value with the mark %s", kind.Tag)
		}
	}
}
