// Package syntax turns a script's text into a tree.
//
// A hand-written lexer knows whether it is between blocks or inside one, so a
// probe name or a C definition is a single token, and it applies #if and
// #define. Participle's tags describe declarations and statements. Expressions
// are parsed by precedence climbing, because as tags they take exponential time.
package syntax

import (
	"fmt"

	"github.com/alecthomas/participle/v2/lexer"

	"github.com/ktrace/ktrace/bpf/diag"
)

// Limits on a script, all far above real use.
const (
	MaxSize    = 1 << 20
	MaxNesting = 200
	// MaxChain bounds a run of operators or of else-ifs, which nest without brackets.
	MaxChain  = 1000
	maxTokens = 500_000
)

// Token is a word of a script.
type Token = lexer.Token

const (
	identToken lexer.TokenType = iota + 1
	// valueToken is an identifier that cannot name a type, so that (pid)-1 is no cast.
	valueToken
	intToken
	stringToken
	variableToken
	mapToken
	parameterToken
	punctToken
	probeToken
	predicateToken
)

var symbols = map[string]lexer.TokenType{
	"EOF": lexer.EOF, "Ident": identToken, "Value": valueToken, "Int": intToken, "String": stringToken,
	"Variable": variableToken, "Map": mapToken, "Parameter": parameterToken, "Punct": punctToken,
	"Probe": probeToken, "Predicate": predicateToken,
}

// position packs a span into the three numbers that participle carries for a token.
func position(span diag.Span) lexer.Position {
	return lexer.Position{Line: span.Source, Offset: span.Start, Column: span.End}
}

func spanAt(pos lexer.Position) diag.Span {
	return diag.Span{Source: pos.Line, Start: pos.Offset, End: pos.Column}
}

// SpanOf returns where a token stands.
func SpanOf(token Token) diag.Span { return spanAt(token.Pos) }

// Error is a mistake in a script's syntax.
type Error struct {
	Span       diag.Span
	Text, Hint string
}

func (e *Error) Error() string { return e.Text }

// fail abandons the parse; catch turns that into an error.
func fail(span diag.Span, hint, format string, args ...any) {
	panic(&Error{Span: span, Text: fmt.Sprintf(format, args...), Hint: hint})
}

func catch(err *error) {
	if r := recover(); r != nil {
		failure, ours := r.(*Error)
		if !ours {
			panic(r)
		}
		*err = failure
	}
}

func describe(token Token) string {
	if token.EOF() {
		return "the end of the script"
	}
	const longest = 40
	if len(token.Value) > longest {
		return fmt.Sprintf("%q…", token.Value[:longest])
	}
	return fmt.Sprintf("%q", token.Value)
}
