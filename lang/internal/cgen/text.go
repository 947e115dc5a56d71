package cgen

import (
	"fmt"
	"math"
	"sort"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
)

// quote writes any bytes as a C string literal.
func quote(text string) string {
	quoted := []byte{'"'}
	for _, c := range []byte(text) {
		switch {
		case c == '"' || c == '\\' || c == '?':
			quoted = append(quoted, '\\', c)
		case c < ' ' || c > '~':
			quoted = fmt.Appendf(quoted, "\\%03o", c)
		default:
			quoted = append(quoted, c)
		}
	}
	return string(append(quoted, '"'))
}

// comment makes text safe after //, where a newline or a last backslash would let it become code.
func comment(text string) string {
	const longest = 100
	text = strings.TrimSpace(text)
	if len(text) > longest {
		text = text[:longest] + "..."
	}
	text = strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return ' '
		}
		return r
	}, text)
	return strings.TrimRight(strings.ReplaceAll(text, "??", "? ?"), `\ `)
}

// identifier keeps the letters and digits of a name.
func identifier(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r >= '0' && r <= '9' || r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' {
			return r
		}
		return -1
	}, name)
}

func number(bits uint64) string {
	switch value := int64(bits); {
	case value < 0 && value > math.MinInt32:
		return fmt.Sprintf("(u64)%d", value)
	case bits > math.MaxUint32:
		return fmt.Sprintf("%#xULL", bits)
	}
	return strconv.FormatUint(bits, 10) + "ULL"
}

// bare drops the parentheses around a whole expression.
func bare(expr string) string {
	depth := 0
	for i, c := range expr {
		switch c {
		case '(':
			depth++
		case ')':
			depth--
		}
		if depth == 0 && (i == 0 || i < len(expr)-1) {
			return expr
		}
	}
	return expr[1 : len(expr)-1]
}

// origin is a line of a script, counted from 1.
type origin struct{ source, line int }

// lineIndex holds the offsets at which each source's lines start.
type lineIndex [][]int

func indexLines(sources diag.Sources) lineIndex {
	index := make(lineIndex, len(sources))
	for i, source := range sources {
		start := 0
		for text := range strings.Lines(source.Text) {
			index[i] = append(index[i], start)
			start += len(text)
		}
	}
	return index
}

func (x lineIndex) origin(span diag.Span) origin {
	return origin{span.Source, sort.SearchInts(x[span.Source], span.Start+1)}
}

// excerpt returns the first line of a span's text.
func (u *unit) excerpt(span diag.Span) string {
	text := u.manifest.Sources[span.Source].Text
	first, _, _ := strings.Cut(text[span.Start:min(span.End, len(text))], "\n")
	return comment(first)
}

type counterKey struct {
	kind    object.CounterKind
	origin  origin
	start   int
	subject string
}

// counter returns the number of a counter. Each place has its own, so that the layout of a script does not change its C,
// but those on one line are told as the first of them.
func (u *unit) counter(kind object.CounterKind, span *diag.Span, subject string) int {
	u.include("counters.h")
	key := counterKey{kind: kind, subject: subject}
	if span != nil {
		key.origin, key.start = u.lines.origin(*span), -1
		if u.firstOnLine[key] == nil {
			u.firstOnLine[key] = span
		}
		span, key.start = u.firstOnLine[key], span.Start
	}
	n, exists := u.counters[key]
	if !exists {
		n = len(u.manifest.Counters)
		u.counters[key] = n
		u.manifest.Counters = append(u.manifest.Counters, object.Counter{Kind: kind, Span: span, Subject: subject})
	}
	return n
}

// text returns the number of a string in the manifest.
func (u *unit) text(value string) int {
	for i, known := range u.manifest.Texts {
		if known == value {
			return i
		}
	}
	u.manifest.Texts = append(u.manifest.Texts, value)
	return len(u.manifest.Texts) - 1
}
