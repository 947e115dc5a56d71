package lang_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/lang"
)

// messages returns a script's errors or, if it has none, its warnings.
func messages(t *testing.T, script lang.Script) diag.List {
	t.Helper()
	result, err := lang.Translate(t.Context(), script, lang.Options{Finder: finder})
	if err == nil {
		return result.Warnings
	}
	list, located := errors.AsType[diag.List](err)
	if !located {
		t.Fatalf("an error without a place: %v", err)
	}
	return list
}

// chunks returns the scripts of the files in testdata/errors, which empty lines keep apart.
func chunks(t testing.TB) (scripts []lang.Script) {
	paths, err := filepath.Glob("testdata/errors/*.kt")
	must(t, err)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		must(t, err)
		line := 1
		for chunk := range strings.SplitSeq(string(text), "\n\n") {
			scripts = append(scripts, lang.Script{Name: fmt.Sprintf("%s:%d", filepath.Base(path), line), Text: chunk})
			line += strings.Count(chunk, "\n") + 2
		}
	}
	return scripts
}

// A comment that starts with //^ says what is reported on the line above it: the text that
// the caret starts at, in backquotes, and then a part of the message with its hint.
var caret = regexp.MustCompile("^//\\^ `([^`]*)` (.*)")

func TestErrors(t *testing.T) {
	scripts := chunks(t)
	if len(scripts) == 0 {
		t.Fatal("no scripts")
	}
	for _, script := range scripts {
		t.Run(script.Name, func(t *testing.T) {
			got, lines := messages(t, script), strings.Split(script.Text, "\n")
			code, next := 0, 0
			for i, line := range lines {
				want := caret.FindStringSubmatch(line)
				if want == nil {
					code = i
					continue
				}
				if next++; next > len(got) {
					t.Fatalf("missing: %s\ngot: %v", want[2], got)
				}
				m := got[next-1]
				if m.Place.Line != code+1 || !strings.HasPrefix(string([]rune(lines[code])[m.Place.Column-1:]), want[1]) ||
					!strings.Contains(m.Text+"; "+m.Hint, want[2]) {
					t.Errorf("want %s at %s on line %d, got:\n%v", want[2], want[1], code+1, m)
				}
			}
			if next == 0 || next < len(got) {
				t.Errorf("%d messages were expected, got:\n%v", next, got)
			}
		})
	}
}

func TestLimits(t *testing.T) {
	block := func(body string) string { return "begin { " + body + " }" }
	doubling := func(first, next string, steps int) string {
		for i := range steps {
			first += fmt.Sprintf(next, i+1, i)
		}
		return first
	}
	for _, limit := range []struct{ script, want string }{
		{strings.Repeat(" ", lang.MaxSize) + "begin {}", "longer than 1048576 bytes"},
		{block("$x = " + strings.Repeat("(", 5000) + "1" + strings.Repeat(")", 5000)), "nested more than 200 deep"},
		{block(strings.Repeat("if (1) { ", 300) + strings.Repeat("}", 300)), "nested more than 200 deep"},
		{block("$x = 1" + strings.Repeat(" + pid", 5000)), "more than 1000 operators deep"},
		{block("$x = " + strings.Repeat("!", 5000) + "1"), "more than 1000 operators deep"},
		{block("if (pid) {}" + strings.Repeat(" else if (pid) {}", 2000)), "more than 1000 operators deep"},
		{"macro f(x) { f(x) }" + block("f(1)"), "nested more than 100 deep"},
		{doubling("macro m0() { pid }", "macro m%d() { m%d() + m%[2]d() }", 60) + block("print(m60())"), "more than 100000 expressions"},
		{doubling("#define M0 1\n", "#define M%d M%d + M%[2]d\n", 60) + block("print(M60)"), "expand to more than"},
		{block(doubling("$t0 = (1, 1);", "$t%d = ($t%d, $t%[2]d);", 60)), "at most 1000 fields"},
		{block("unroll(101) { print(1) }"), "from 1 to 100"},
		{block("unroll(100) { unroll(100) { unroll(100) { print(1) } } }"), "more than 100000 expressions"},
		{block(strings.Repeat("@[pid] = hist(tid);", 5000)), "the limit for one BPF program is 20000"},
		{block("for $a : 0..2 { for $b : 0..2 { for $c : 0..2 { for $d : 0..2 { for $e : 0..2 { } } } } }"), "nested more than 4 deep"},
		{block(`print("` + strings.Repeat("x", 40_000) + `")`), "at most 32768 bytes"},
	} {
		if got := messages(t, lang.Script{Name: "limit", Text: limit.script}); len(got) == 0 || !strings.Contains(got[0].Text, limit.want) {
			t.Errorf("%.60q: want %q, got %.300v", limit.script, limit.want, got)
		}
	}
}
