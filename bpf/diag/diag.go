// Package diag holds messages that point at a place in a script. The compiler
// and the runtime both make them, so a probe that cannot attach reads like a
// type error.
//
// Other programs meet List and Message, as the errors and warnings of lang and trace.
package diag

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Source is the text of a script, or of a file that it imports.
type Source struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

// Span is a range of bytes in one of a script's sources.
type Span struct {
	Source int `json:"source,omitempty"`
	Start  int `json:"start"`
	End    int `json:"end"`
}

// To returns the span that reaches from s to the end of last.
func (s Span) To(last Span) Span {
	if last.Source == s.Source && last.End > s.End {
		s.End = last.End
	}
	return s
}

// Sources lists a script's files; a Span's Source indexes it.
type Sources []Source

// Place is a span worked out for people. Line and Column count from 1.
type Place struct {
	File         string
	Line, Column int
	text         string // the whole line
	start, end   int    // the span within text
}

func (p Place) String() string { return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column) }

// Place finds a span's line and column. A span outside the sources gives the zero Place.
func (s Sources) Place(span Span) Place {
	if span.Source < 0 || span.Source >= len(s) {
		return Place{}
	}
	text := s[span.Source].Text
	start := min(max(span.Start, 0), len(text))
	lineStart := strings.LastIndexByte(text[:start], '\n') + 1
	line, _, _ := strings.Cut(text[lineStart:], "\n")
	line = strings.TrimSuffix(line, "\r")
	from := min(start-lineStart, len(line))
	return Place{
		File:   s[span.Source].Name,
		Line:   strings.Count(text[:start], "\n") + 1,
		Column: utf8.RuneCountInString(line[:from]) + 1,
		text:   line,
		start:  from,
		end:    min(max(span.End-lineStart, from), len(line)),
	}
}

// Line returns the span of the text on a line, which counts from 1.
func (s Sources) Line(source, number int) Span {
	span := Span{Source: source}
	for line := range strings.Lines(s[source].Text) {
		if number--; number <= 0 {
			span.End = span.Start + len(strings.TrimRight(line, " \t\r\n"))
			span.Start += len(line) - len(strings.TrimLeft(line, " \t"))
			break
		}
		span.Start += len(line)
	}
	return span
}

// Errorf makes an error at span.
func (s Sources) Errorf(span Span, format string, args ...any) *Message {
	return &Message{Place: s.Place(span), Text: fmt.Sprintf(format, args...)}
}

// Message is an error or a warning: where, what, and what to try.
type Message struct {
	Place   Place
	Warning bool
	Text    string
	Hint    string
}

// WithHint sets what to try, and returns m.
func (m *Message) WithHint(hint string) *Message {
	m.Hint = hint
	return m
}

func (m *Message) Error() string {
	level := "error"
	if m.Warning {
		level = "warning"
	}
	text := fmt.Sprintf("%s: %s", level, printable(m.Text))
	if m.Place.Line > 0 {
		text = fmt.Sprintf("%s: %s\n%s", printable(m.Place.String()), text, m.Place.excerpt())
	}
	if m.Hint != "" {
		text += "\n" + m.Hint
	}
	return text
}

// excerpt shows the line, or a window on a long one, above a caret.
func (p Place) excerpt() string {
	const window = 100
	before, marked, after := []rune(p.text[:p.start]), []rune(p.text[p.start:p.end]), []rune(p.text[p.end:])
	if len(before) > window {
		before = append([]rune("…"), before[len(before)-window:]...)
	}
	if len(marked) > window {
		marked, after = marked[:window], []rune("…")
	}
	if len(after) > window {
		after = append(after[:window], '…')
	}
	indent := strings.Map(func(r rune) rune {
		if r == '\t' {
			return r
		}
		return ' '
	}, string(before))
	line := printable(string(before) + string(marked) + string(after))
	return line + "\n" + indent + "^" + strings.Repeat("~", max(len(marked)-1, 0))
}

func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\t' && unicode.IsControl(r) {
			return utf8.RuneError
		}
		return r
	}, text)
}

// List is the errors of one run, in the order they were found.
type List []*Message

func (l List) Error() string {
	texts := make([]string, len(l))
	for i, m := range l {
		texts[i] = m.Error()
	}
	return strings.Join(texts, "\n")
}
