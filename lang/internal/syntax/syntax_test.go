package syntax

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/bpf/diag"
)

type host struct{}

func (host) Include(diag.Span) (string, error) { return "", nil }
func (host) Directive(diag.Span)               {}
func (host) Definition(diag.Span)              {}
func (host) IsBuiltin(name string) bool        { return name == "pid" }

func parseAction(t rapid.TB, text string) *Action {
	t.Helper()
	file, err := Parse(text, 0, Defines{}, host{})
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return file.Declarations[0].Action
}

// show writes an expression with every operation in brackets.
func show(e Expr) string {
	switch e := e.(type) {
	case *Int:
		return fmt.Sprint(e.Value)
	case *String:
		return fmt.Sprintf("%q", e.Value)
	case *Name:
		return e.Name
	case *Unary:
		return "(" + e.Op + show(e.X) + ")"
	case *Binary:
		return "(" + show(e.X) + " " + e.Op + " " + show(e.Y) + ")"
	case *Member:
		return show(e.X) + "." + e.Name
	case *Cast:
		return "(" + show(e.X) + " as " + e.Type.Name + ")"
	case *If:
		return "(" + show(e.Condition) + " ? " + show(e.Then) + " : " + show(e.Else) + ")"
	}
	return fmt.Sprintf("%T", e)
}

func TestExpressions(t *testing.T) {
	for text, want := range map[string]string{
		"1 + 2 * 3":         "(1 + (2 * 3))",
		"1 - 2 - 3":         "((1 - 2) - 3)",
		"a || b && !c":      "(a || (b && (!c)))",
		"a ? 1 : b ? 2 : 3": "(a ? 1 : (b ? 2 : 3))",
		"-a->b.c":           "(-a.b.c)",
		"(pid)-1":           "(pid - 1)",
		"(int8)-1":          "((-1) as int8)",
		"0x10 + 1_000 + 1s": "((16 + 1000) + 1000000000)",
		`"a\tb"`:            `"a\tb"`,
		"1 /* 2 */ + 3":     "(1 + 3)",
	} {
		if got := show(parseAction(t, "begin { "+text+" }").Body.Result); got != want {
			t.Errorf("%s is %s, want %s", text, got, want)
		}
	}
}

func TestBracketsKeepTheTree(t *testing.T) {
	operators := rapid.SampledFrom(strings.Fields("+ - * % << >> & | ^ && || == != <= >="))
	var tree func(t *rapid.T, depth int) string
	tree = func(t *rapid.T, depth int) string {
		if depth == 0 || rapid.Bool().Draw(t, "leaf") {
			return fmt.Sprint(rapid.Uint64().Draw(t, "number"))
		}
		return "(" + tree(t, depth-1) + " " + operators.Draw(t, "operator") + " " + tree(t, depth-1) + ")"
	}
	rapid.Check(t, func(t *rapid.T) {
		text := tree(t, 6)
		if got := show(parseAction(t, "begin { "+text+" }").Body.Result); got != text {
			t.Fatalf("%s is read as %s", text, got)
		}
	})
}

func TestProbesAndPredicate(t *testing.T) {
	action := parseAction(t, "#define HALF(x) x / 2\nuprobe:/usr/lib/*/libc.so.6:f, kprobe:g /HALF(pid) > 1/ < out(1) >")
	if len(action.Probes) != 2 || action.Probes[0].Text.Value != "uprobe:/usr/lib/*/libc.so.6:f" || action.Probes[1].Text.Value != "kprobe:g" {
		t.Errorf("the probes are %+v", action.Probes)
	}
	if got := show(action.Predicate); got != "((pid / 2) > 1)" {
		t.Errorf("the predicate is %s", got)
	}
}

func TestErrorsHaveTheirPlace(t *testing.T) {
	for text, at := range map[string]string{
		"begin { 1 + }":                  "}",
		`begin { "open }`:                `"open`,
		"begin { 99999999999999999999 }": "9999",
	} {
		_, err := Parse(text, 0, Defines{}, host{})
		if mistake, ok := errors.AsType[*Error](err); !ok || !strings.HasPrefix(text[mistake.Span.Start:], at) {
			t.Errorf("%s: got %+v, want an error at %s", text, err, at)
		}
	}
}
