package syntax

import (
	"io"
	"strings"

	"github.com/alecthomas/participle/v2/lexer"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/probe"
)

// scriptLexer reads a script's top level, where probes, predicates and C definitions are.
type scriptLexer struct {
	scanner
	preprocessor
	tokens []Token
}

func (l *scriptLexer) emit(tokens ...Token) {
	l.tokens = append(l.tokens, tokens...)
	if len(l.tokens) > maxTokens {
		fail(l.here(), "", "the script has more than %d tokens", maxTokens)
	}
}

// emitAs takes one character, and gives it another spelling.
func (l *scriptLexer) emitAs(kind lexer.TokenType, value string) {
	l.emit(Token{Type: kind, Value: value, Pos: position(l.here())})
	l.at++
}

// more passes blanks and preprocessor lines, and reports whether any text is left.
func (l *scriptLexer) more() bool {
	for l.skipBlank() {
		if l.text[l.at] != '#' {
			return true
		}
		l.directive()
	}
	return false
}

func (l *scriptLexer) run() []Token {
	if strings.HasPrefix(l.rest(), "#!") {
		l.skipLine()
	}
	for l.more() {
		switch word := leadingWord(l.rest()); word {
		case "struct", "union", "enum", "typedef":
			l.definition(word == "typedef")
		case "config", "macro":
			l.codeThrough(closesBlock)
		case "let", "import":
			l.codeThrough(func(last Token) bool { return last.Value == ")" || last.Value == ";" || last.Type == stringToken })
		case "fn":
			fail(l.here(), "write a macro instead", "functions are not supported")
		default:
			l.block()
		}
	}
	l.endConditions()
	return append(l.tokens, Token{Type: lexer.EOF, Pos: position(l.here())})
}

// block reads one piece of a block: a probe, a predicate or an action.
func (l *scriptLexer) block() {
	opening := l.here()
	switch c := l.text[l.at]; {
	case c == ',' || c == ';':
		l.emit(l.next())
	case c == '{':
		l.codeThrough(closesBlock)
	case c == '/':
		l.emitAs(predicateToken, "/")
		if !l.codeBefore(l.atPredicateEnd) {
			fail(opening, "a predicate is written /condition/ and an action follows it", "this predicate never ends")
		}
		l.emitAs(predicateToken, "/")
	case c == '<':
		l.emitAs(punctToken, "{")
		if !l.codeBefore(l.atActionEnd) {
			fail(opening, "close it with >", "this action never ends")
		}
		l.emitAs(punctToken, "}")
	case isLetter(c) || c == '*' || startsWithParameter(l.rest()):
		l.probe()
	default:
		token := l.next()
		fail(SpanOf(token), "a block starts with a probe, as in: begin { print(1) }", "unexpected %s", describe(token))
	}
}

// codeBefore reads ordinary tokens up to, but not including, the character that atEnd accepts.
func (l *scriptLexer) codeBefore(atEnd func() bool) bool {
	return l.code(func([]Token) bool { return l.more() && atEnd() })
}

// codeThrough reads ordinary tokens up to and including one that isLast accepts.
func (l *scriptLexer) codeThrough(isLast func(Token) bool) {
	l.code(func(read []Token) bool { return len(read) > 0 && isLast(read[len(read)-1]) })
}

func closesBlock(token Token) bool { return token.Value == "}" }

// code reads and expands ordinary tokens until done, which it asks only outside brackets.
func (l *scriptLexer) code(done func(read []Token) bool) (ended bool) {
	var open []Token
	start := len(l.tokens)
	for {
		if ended = len(open) == 0 && done(l.tokens[start:]); ended || !l.more() {
			break
		}
		token := l.next()
		l.emit(token)
		open = balance(open, token)
	}
	if len(open) > 0 {
		last := open[len(open)-1]
		fail(SpanOf(last), "", "this %s is never closed", last.Value)
	}
	if l.asWritten {
		return ended
	}
	expanded := l.expand(l.tokens[start:])
	l.tokens = l.tokens[:start]
	l.emit(expanded...)
	return ended
}

var closers = map[string]string{"(": ")", "[": "]", "{": "}"}

// balance keeps the stack of open brackets.
func balance(open []Token, token Token) []Token {
	switch token.Value {
	case "(", "[", "{":
		if len(open) == MaxNesting {
			fail(SpanOf(token), "", "brackets are nested more than %d deep", MaxNesting)
		}
		return append(open, token)
	case ")", "]", "}":
		if len(open) == 0 {
			fail(SpanOf(token), "", "this %s closes nothing", token.Value)
		}
		if want := closers[open[len(open)-1].Value]; want != token.Value {
			fail(SpanOf(token), "", "expected %q, found %q", want, token.Value)
		}
		return open[:len(open)-1]
	}
	return open
}

// after returns the text that follows the next character and any blanks.
func (l *scriptLexer) after() string {
	ahead := l.scanner
	ahead.at++
	ahead.skipBlank()
	return ahead.rest()
}

func (l *scriptLexer) atPredicateEnd() bool {
	if l.text[l.at] != '/' {
		return false
	}
	rest := l.after()
	return strings.HasPrefix(rest, "{") || strings.HasPrefix(rest, "<")
}

// atActionEnd tells the > that closes an action from one that compares.
func (l *scriptLexer) atActionEnd() bool {
	if l.text[l.at] != '>' {
		return false
	}
	rest := l.after()
	if rest == "" || rest[0] == '#' || l.tokens[len(l.tokens)-1].Value == ";" {
		return true
	}
	word := leadingWord(rest)
	switch word {
	case "macro", "let", "config", "import", "struct", "union", "enum", "typedef", "begin", "end", "BEGIN", "END":
		return true
	}
	if kind, _ := probe.LookupKind(word); kind == probe.Kprobe && strings.HasPrefix(rest[len(word):], "@") {
		return true
	}
	if word == "" || !isLetter(word[0]) || !strings.HasPrefix(rest[len(word):], ":") {
		return false
	}
	// In a ? b > c: d, the colon is the conditional's.
	undecided := 0
	for i := len(l.tokens) - 1; i >= 0 && l.tokens[i].Value != ";" && l.tokens[i].Value != "{"; i-- {
		switch l.tokens[i].Value {
		case "?":
			undecided++
		case ":":
			undecided--
		}
	}
	return undecided <= 0
}

func startsWithParameter(text string) bool {
	return len(text) > 1 && text[0] == '$' && text[1] >= '1' && text[1] <= '9'
}

// probe reads a whole probe name, which may hold paths, wildcards and quoted parts.
func (l *scriptLexer) probe() {
	if label := leadingWord(l.rest()); strings.HasPrefix(l.rest()[len(label):], "=") {
		l.at += len(label) + 1
	}
	start := l.at
	kind, _ := probe.LookupKind(leadingWord(l.rest()))
	// A slash starts the predicate, except in the part that is a path.
	pathPart := -1
	if kind.Traits().User || startsWithParameter(l.rest()) {
		pathPart = 1
	} else if kind == probe.Iter {
		pathPart = 2
	}
	for part := 0; l.at < len(l.text); {
		rest := l.rest()
		switch c := rest[0]; {
		case c == '"':
			l.skipString()
			continue
		case strings.HasPrefix(rest, "${"):
			l.at += 2 + len(leadingWord(rest[2:]))
			if !strings.HasPrefix(l.rest(), "}") {
				fail(l.span(start), "an option in a probe is written ${name}", "this ${ is never closed")
			}
		case c == ':':
			part++
		case c == '@' && kind.Traits().Function && !kind.Traits().User && !strings.HasPrefix(rest, "@*"):
			pathPart = part
		case c <= ' ', c == ',', c == '{', c == '<', c == '/' && part != pathPart:
			l.emit(l.token(probeToken, start))
			return
		case c >= 0x80:
			for r := range lookalikes {
				if strings.HasPrefix(rest, string(r)) {
					l.strayCharacter()
				}
			}
		}
		l.at++
	}
	l.emit(l.token(probeToken, start))
}

// definition passes over a C definition, which clang will read.
func (l *scriptLexer) definition(isTypedef bool) {
	start := l.at
	var open []Token
	for closed := false; !closed || len(open) > 0; {
		if !l.skipBlank() {
			fail(diag.Span{Source: l.source, Start: start, End: start + 1}, "", "this C definition never ends")
		}
		switch l.text[l.at] {
		case '#':
			l.skipLine()
		case '\'':
			l.at = min(l.at+2, len(l.text))
			l.at += strings.IndexByte(l.rest(), '\'') + 1
		default:
			token := l.next()
			open = balance(open, token)
			closed = len(open) == 0 && (token.Value == ";" || token.Value == "}" && !isTypedef)
		}
	}
	end := l.at
	for l.skipBlank() && leadingWord(l.rest()) == "__attribute__" {
		for l.next(); l.skipBlank(); {
			if open = balance(open, l.next()); len(open) == 0 {
				break
			}
		}
		end = l.at
	}
	l.host.Definition(diag.Span{Source: l.source, Start: start, End: end})
}

// markValues retypes a name in parentheses that is known to be a value.
func markValues(tokens []Token, isBuiltin func(string) bool) {
	declared := map[string]bool{}
	inHeading := false
	for _, token := range tokens {
		switch {
		case token.Value == "macro":
			inHeading = true
		case token.Value == "{":
			inHeading = false
		case inHeading && token.Type == identToken:
			declared[token.Value] = true
		}
	}
	for i := 1; i+1 < len(tokens); i++ {
		name := tokens[i].Value
		if tokens[i].Type == identToken && tokens[i-1].Value == "(" && tokens[i+1].Value == ")" && !startsType(name) &&
			(declared[name] || isBuiltin(name) || name == strings.ToUpper(name) || name == "true" || name == "false") {
			tokens[i].Type = valueToken
		}
	}
}

// tokenStream gives participle the tokens that have already been read.
type tokenStream struct{ tokens []Token }

func (s *tokenStream) Next() (Token, error) {
	token := s.tokens[0]
	if !token.EOF() {
		s.tokens = s.tokens[1:]
	}
	return token, nil
}

// definition names the token types for participle's tags.
type definition struct{}

func (definition) Symbols() map[string]lexer.TokenType { return symbols }

func (definition) Lex(_ string, reader io.Reader) (_ lexer.Lexer, err error) {
	defer catch(&err)
	text, err := io.ReadAll(reader)
	if err != nil {
		return nil, err
	}
	return &tokenStream{append(scanAll(scanner{text: string(text)}), Token{Type: lexer.EOF})}, nil
}

func scanAll(s scanner) []Token {
	var tokens []Token
	for s.skipBlank() {
		tokens = append(tokens, s.next())
	}
	return tokens
}
