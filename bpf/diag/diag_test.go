package diag_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/bpf/diag"
)

func TestMessage(t *testing.T) {
	long := strings.Repeat("x", 150)
	for _, test := range []struct{ text, marked, want string }{
		{"a\n\tout(é.f_flag)\r\nb", "f_flag", "s.kt:2:8: error: bad\n\tout(é.f_flag)\n\t      ^~~~~~\nhint"},
		{"one\ntwo", "ne\ntw", "s.kt:1:2: error: bad\none\n ^~\nhint"},
		{"\x1b[2J y", "y", "s.kt:1:6: error: bad\n\ufffd[2J y\n     ^\nhint"},
		{long + "y" + long, "y", "s.kt:1:151: error: bad\n…" + long[:100] + "y" + long[:100] + "…\n" + strings.Repeat(" ", 101) + "^\nhint"},
	} {
		start := strings.Index(test.text, test.marked)
		span := diag.Span{Start: start, End: start + len(test.marked)}
		if got := (diag.Sources{{Name: "s.kt", Text: test.text}}).Errorf(span, "bad").WithHint("hint").Error(); got != test.want {
			t.Errorf("got\n%s\nwant\n%s", got, test.want)
		}
	}
}

func TestSpanOutsideTheSources(t *testing.T) {
	sources := diag.Sources{{Name: "s.kt", Text: "ab"}}
	for span, want := range map[diag.Span]string{
		{Source: 3}:          "error: bad",
		{Start: 9, End: 20}:  "s.kt:1:3: error: bad\nab\n  ^",
		{Start: -4, End: -9}: "s.kt:1:1: error: bad\nab\n^",
	} {
		if got := sources.Errorf(span, "bad").Error(); got != want {
			t.Errorf("%+v: got %q, want %q", span, got, want)
		}
	}
}

func TestSuggest(t *testing.T) {
	names := slices.Values([]string{"vfs_open", "vfs_read", "vfs_readv", "printf", "pid"})
	for name, want := range map[string]string{
		"vfs_opne": `did you mean "vfs_open"?`,
		"PRINTF":   `did you mean "printf"?`,
		"vfs_rea":  `did you mean "vfs_read" or "vfs_readv"?`,
		"open":     `did you mean "vfs_open"?`,
		"socket":   "",
		"":         "",
	} {
		if got := diag.Suggest(name, names, 2); got != want {
			t.Errorf("%q: got %q, want %q", name, got, want)
		}
	}
}
