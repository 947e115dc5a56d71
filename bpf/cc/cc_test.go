package cc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/google/go-cmp/cmp"
)

const program = `
char kt_license[] __attribute__((section("license"), used)) = "Dual BSD/GPL";
volatile int total;
__attribute__((section("socket"), used)) int add(void *ctx) { return total += 3; }
`

func TestMain(m *testing.M) {
	syscall.Umask(0o022) // temporary folders must pass as private
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func emptyCache(t *testing.T) string {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	dir, err := CacheDir()
	must(t, err)
	return dir
}

// countingClang wraps the real compiler, and returns a function that says how often it has run.
func countingClang(t *testing.T) func() int {
	path, _, err := Clang(t.Context())
	must(t, err)
	wrapper := filepath.Join(t.TempDir(), "counting")
	must(t, os.WriteFile(wrapper, fmt.Appendf(nil, "#!/bin/sh\necho >>\"$0.runs\"\nexec '%s' \"$@\"\n", path), 0o700))
	t.Setenv(clangVariable, wrapper)
	return func() int {
		runs, _ := os.ReadFile(wrapper + ".runs")
		return len(runs)
	}
}

func compile(t *testing.T, source string) []byte {
	t.Helper()
	object, err := Compile(t.Context(), source)
	must(t, err)
	return object
}

func TestEveryClangMakesALoadableObject(t *testing.T) {
	emptyCache(t)
	tried := 0
	for _, path := range clangsOnPath() {
		t.Setenv(clangVariable, path)
		if _, version, err := Clang(t.Context()); err != nil || version < oldestClang {
			continue
		}
		tried++
		object := compile(t, program)
		spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(object))
		must(t, err)
		if spec.Programs["add"] == nil || spec.Variables["total"].Type == nil {
			t.Errorf("%s: the program or its BTF is missing", path)
		}
		if bytes.Contains(object, []byte("clang version")) || bytes.Contains(object, []byte(os.TempDir()+"/")) {
			t.Errorf("%s: the object tells how it was built", path)
		}
	}
	if tried == 0 {
		t.Fatal("no clang is installed: run make setup")
	}
}

func TestCacheHitRunsNoCompiler(t *testing.T) {
	emptyCache(t)
	runs := countingClang(t)
	first, second := compile(t, program), compile(t, program)
	if runs() != 1 || !bytes.Equal(first, second) {
		t.Errorf("two equal compiles ran clang %d times", runs())
	}
	compile(t, program+"int other;")
	must(t, os.Chtimes(os.Getenv(clangVariable), time.Time{}, time.Now().Add(time.Hour)))
	compile(t, program)
	if runs() != 3 {
		t.Errorf("clang ran %d times; new C and a new compiler should each run it again", runs())
	}
}

func TestOpenTemporaryFolderIsPassedOver(t *testing.T) {
	open := t.TempDir()
	must(t, os.Chmod(open, 0o777))
	t.Setenv("TMPDIR", open)
	dir, err := makeWorkDir()
	must(t, err)
	defer os.Remove(dir)
	if strings.HasPrefix(dir, open) {
		t.Errorf("compiled in %s", dir)
	}
}

func TestErrors(t *testing.T) {
	emptyCache(t)
	for _, c := range []struct {
		source string
		want   Message
	}{
		{"\nint f(void) { return missing; }", Message{SourceName, 2, 22, "undeclared identifier 'missing'"}},
		{"#line 7 \"script0\"\nint f(void) { return g(); }", Message{"script0", 7, 22, "function 'g'"}},
		{"#line 7 \"script0\"\nint f(int i) { volatile char big[600]; return big[i]; }", Message{"script0", 7, 0, "stack limit"}},
		{Support("nonesuch.h"), Message{SourceName, 1, 2, "no support header nonesuch.h"}},
	} {
		_, err := Compile(t.Context(), c.source)
		refusal, ok := errors.AsType[*Error](err)
		if !ok {
			t.Fatalf("%q: got %v", c.source, err)
		}
		got := refusal.Messages[0]
		if got.File != c.want.File || got.Line != c.want.Line || c.want.Column != 0 && got.Column != c.want.Column || !strings.Contains(got.Text, c.want.Text) {
			t.Errorf("got %v, want %v", got, c.want)
		}
	}
}

func TestCancelled(t *testing.T) {
	emptyCache(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Compile(ctx, program); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestFindClang(t *testing.T) {
	for _, c := range []struct {
		files      map[string]string // name → the version that it prints
		named      string
		want, fail string
	}{
		{files: map[string]string{"clang-14": "", "clang-19": "", "clang-9": "", "clang-format-20": ""}, want: "clang-19"},
		{files: map[string]string{"clang-14": "", "clang": "17.0.1"}, want: "clang"},
		{files: map[string]string{"clang-15": "", "clang": "11.0.1"}, want: "clang-15"},
		{files: map[string]string{"clang-14": "", "clang-19": ""}, named: "clang-14", want: "clang-14"},
		{files: map[string]string{"clang-19": ""}, named: "clang-20", fail: `KTRACE_CLANG is "clang-20"`},
		{files: map[string]string{"clang": "13.0.1"}, fail: "is version 13; install"},
		{fail: "none on PATH; install"},
	} {
		emptyCache(t)
		dir := t.TempDir()
		for name, version := range c.files {
			must(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\necho "+version+"\n"), 0o700))
		}
		t.Setenv("PATH", dir)
		t.Setenv(clangVariable, c.named)
		found, err := findClang(t.Context(), clangsOnPath)
		if c.fail != "" {
			if !errors.Is(err, ErrNoClang) || !strings.Contains(err.Error(), c.fail) {
				t.Errorf("%v: got %v, want %q", c.files, err, c.fail)
			}
		} else if err != nil || filepath.Base(found.path) != c.want {
			t.Errorf("%v: got %v, %v; want %s", c.files, found, err, c.want)
		}
	}
}

func TestFlatten(t *testing.T) {
	files := fstest.MapFS{
		"support/a.h": {Data: []byte("A\n")},
		"support/b.h": {Data: []byte("#include \"a.h\"\nB")},
		"support/c.h": {Data: []byte("#include \"a.h\" // again\n#include \"b.h\"\nC\n")},
	}
	if got := strings.Fields(flatten(files, []string{"c.h", "b.h"})); !cmp.Equal(got, []string{"A", "B", "C"}) {
		t.Errorf("got %q", got)
	}
}

func TestMacrosSeeChangedHeaders(t *testing.T) {
	emptyCache(t)
	dir := t.TempDir()
	for _, line := range []string{"#define ANSWER 41\n", "#define ANSWER 42\n"} {
		must(t, os.WriteFile(filepath.Join(dir, "answer.h"), []byte(line), 0o600))
		macros, err := Macros(t.Context(), `#include "answer.h"`, []string{dir})
		if err != nil || !strings.Contains(macros, line) {
			t.Errorf("%q is missing: %v", line, err)
		}
	}
}

func TestTypesKeepsWhatIsUnused(t *testing.T) {
	emptyCache(t)
	spec, err := Types(t.Context(), "#include <time.h>\nstruct pair { char a; long b : 3; struct timespec *c; };\nenum { LONELY = -7 };", nil)
	must(t, err)
	var pair, timespec *btf.Struct
	must(t, spec.TypeByName("pair", &pair))
	must(t, spec.TypeByName("timespec", &timespec))
	if b := pair.Members[1]; pair.Size != 16 || b.Offset != 8 || b.BitfieldSize != 3 || timespec.Size != 16 {
		t.Errorf("got %v with %v, and %v", pair, pair.Members, timespec)
	}
	for typ, err := range spec.All() {
		must(t, err)
		if enum, ok := typ.(*btf.Enum); ok && enum.Values[0].Name == "LONELY" && int32(enum.Values[0].Value) == -7 {
			return
		}
	}
	t.Error("the anonymous enum is missing")
}
