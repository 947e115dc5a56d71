package syntax

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/alecthomas/participle/v2/lexer"

	"github.com/ktrace/ktrace/bpf/diag"
)

// scanner cuts text into the tokens of expressions and statements.
type scanner struct {
	text   string
	source int
	at     int
}

func (s *scanner) rest() string { return s.text[s.at:] }

func (s *scanner) span(start int) diag.Span {
	return diag.Span{Source: s.source, Start: start, End: s.at}
}

func (s *scanner) here() diag.Span { return diag.Span{Source: s.source, Start: s.at, End: s.at + 1} }

func (s *scanner) token(kind lexer.TokenType, start int) Token {
	return Token{Type: kind, Value: s.text[start:s.at], Pos: position(s.span(start))}
}

func isLetter(c byte) bool { return c == '_' || c|0x20 >= 'a' && c|0x20 <= 'z' }
func isDigit(c byte) bool  { return c >= '0' && c <= '9' }

// leadingWord returns the letters and digits that text starts with.
func leadingWord(text string) string {
	n := 0
	for n < len(text) && (isLetter(text[n]) || isDigit(text[n])) {
		n++
	}
	return text[:n]
}

func (s *scanner) skipLine() {
	line, _, _ := strings.Cut(s.rest(), "\n")
	s.at += len(line)
}

// skipBlank passes white space and comments, and reports whether any text is left.
func (s *scanner) skipBlank() bool {
	for s.at < len(s.text) {
		switch rest := s.rest(); {
		case strings.IndexByte(" \t\r\n\f\v", rest[0]) >= 0:
			s.at++
		case strings.HasPrefix(rest, "\\\n"), strings.HasPrefix(rest, "\\\r\n"):
			s.at += 2
		case strings.HasPrefix(rest, "//"):
			s.skipLine()
		case strings.HasPrefix(rest, "/*"):
			end := strings.Index(rest[2:], "*/")
			if end < 0 {
				fail(s.here(), "end it with */", "this comment never ends")
			}
			s.at += end + 4
		default:
			return true
		}
	}
	return false
}

// operators has the longer ones first.
var operators = strings.Fields(`<<= >>= -> ++ -- << >> <= >= == != && || += -= *= /= %= &= |= ^= ..
	( ) [ ] { } , ; : ? . = < > + - * / % & | ^ ~ !`)

func (s *scanner) next() Token {
	start, rest := s.at, s.rest()
	switch c := rest[0]; {
	case isLetter(c):
		s.at += len(leadingWord(rest))
		return s.token(identToken, start)
	case isDigit(c):
		s.at += len(leadingWord(rest))
		return s.token(intToken, start)
	case c == '@':
		s.at += 1 + len(leadingWord(rest[1:]))
		return s.token(mapToken, start)
	case c == '$':
		return s.dollar()
	case c == '"':
		s.skipString()
		return s.token(stringToken, start)
	}
	for _, operator := range operators {
		if operator[0] == rest[0] && strings.HasPrefix(rest, operator) {
			s.at += len(operator)
			return s.token(punctToken, start)
		}
	}
	s.strayCharacter()
	return Token{}
}

func (s *scanner) dollar() Token {
	start := s.at
	name := leadingWord(s.rest()[1:])
	if strings.HasPrefix(s.rest(), "$#") {
		name = "#"
	}
	s.at += 1 + len(name)
	switch {
	case name == "":
		fail(s.span(start), "a variable is written $name", "a name must follow $")
	case isLetter(name[0]):
		return s.token(variableToken, start)
	}
	return s.token(parameterToken, start)
}

func (s *scanner) skipString() {
	opening := s.here()
	for s.at++; s.at < len(s.text) && s.text[s.at] != '\n'; s.at++ {
		switch s.text[s.at] {
		case '\\':
			s.at++
		case '"':
			s.at++
			return
		}
	}
	line, _, _ := strings.Cut(s.text[opening.Start:], "\n")
	if curly := strings.IndexAny(line, "“”"); curly >= 0 {
		s.at = opening.Start + curly
		s.strayCharacter()
	}
	fail(opening, `close it with " on the same line`, "this string never ends")
}

// lookalikes are what word processors and web pages put in place of ASCII.
var lookalikes = map[rune]struct{ name, plain string }{
	'“': {"a curly opening quote", `"`}, '”': {"a curly closing quote", `"`}, '„': {"a low curly quote", `"`},
	'‘': {"a curly opening single quote", `"`}, '’': {"a curly closing single quote", `"`},
	'\u00a0': {"a non-breaking space", "a space"}, '\u202f': {"a narrow non-breaking space", "a space"},
	'\u2009': {"a thin space", "a space"}, '\u3000': {"an ideographic space", "a space"},
	'\u200b': {"a zero-width space", "nothing"}, '\ufeff': {"a byte order mark", "nothing"},
	'–': {"an en dash", "-"}, '—': {"an em dash", "--"}, '−': {"a minus sign", "-"}, '…': {"an ellipsis", ".."},
}

func (s *scanner) strayCharacter() {
	r, size := utf8.DecodeRuneInString(s.rest())
	span := diag.Span{Source: s.source, Start: s.at, End: s.at + size}
	name := fmt.Sprintf("%q (%U)", r, r)
	hint := ""
	switch like, known := lookalikes[r]; {
	case known:
		name, hint = fmt.Sprintf("%U, %s", r, like.name), "it may come from a web page: replace it with "+like.plain
	case r == '\'':
		hint = `strings take double quotes, and a character is written as its code or as "c"[0]`
	case r == 0:
		name, hint = "0x00", "the script looks like UTF-16 without a byte order mark; save it as UTF-8 text"
	case r == utf8.RuneError && size == 1:
		name, hint = fmt.Sprintf("0x%02x", s.text[s.at]), "save the script as UTF-8 text"
	}
	fail(span, hint, "unexpected character %s", name)
}
