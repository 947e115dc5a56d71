package syntax

import (
	"math"
	"slices"
	"strings"
)

var (
	qualifiers   = []string{"const", "volatile"}
	integerWords = []string{"unsigned", "signed", "char", "short", "int", "long"}
	typeWords    = slices.Concat(qualifiers, integerWords, strings.Fields(
		"struct union enum typeof void bool string int8 int16 int32 int64 uint8 uint16 uint32 uint64"))
)

func startsType(word string) bool { return slices.Contains(typeWords, word) }

// pastSuffixes counts from n over the stars and [N] of a type.
func (p *parser) pastSuffixes(n int) int {
	for range MaxNesting {
		switch token := p.ahead(n); {
		case token.Value == "*":
			n++
		case token.Value == "[" && p.ahead(n+1).Value == "]":
			n += 2
		case token.Value == "[" && p.ahead(n+1).Type == intToken && p.ahead(n+2).Value == "]":
			n += 3
		default:
			return n
		}
	}
	return n
}

// atCast tells (type)x from (x), at an opening parenthesis.
func (p *parser) atCast() bool {
	name := p.ahead(1)
	if !isName(name) || p.ahead(2).Value == "=" {
		return false
	}
	if startsType(name.Value) {
		return true
	}
	end := p.pastSuffixes(2)
	if p.ahead(end).Value != ")" {
		return false
	}
	if p.ahead(end-1).Value == "*" {
		return true
	}
	switch next := p.ahead(end + 1); next.Type {
	case identToken, valueToken, intToken, stringToken, variableToken, mapToken, parameterToken:
		return true
	case punctToken:
		ambiguous := slices.Contains([]string{"*", "-", "+", "&"}, next.Value)
		return slices.Contains([]string{"(", "!", "~"}, next.Value) || ambiguous && name.Type == identToken && end == 2
	}
	return false
}

func (p *parser) skipQualifiers() {
	for slices.Contains(qualifiers, p.tokens.Peek().Value) {
		p.tokens.Next()
	}
}

func (p *parser) typeName() *Type {
	p.skipQualifiers()
	first := p.name()
	t := &Type{Name: first.Value}
	switch {
	case first.Value == "struct" || first.Value == "union" || first.Value == "enum":
		t.Tag, t.Name = first.Value, p.name().Value
	case first.Value == "typeof":
		p.expect("(")
		t = p.typeOrExpression()
		p.expect(")")
	case slices.Contains(integerWords, first.Value):
		for slices.Contains(integerWords, p.tokens.Peek().Value) {
			t.Name += " " + p.tokens.Next().Value
		}
	}
	for p.skipQualifiers(); p.at("*") || p.at("["); p.skipQualifiers() {
		if len(t.Suffixes) == MaxNesting {
			fail(p.from(first), "", "this type is nested more than %d deep", MaxNesting)
		}
		t.Suffixes = append(t.Suffixes, p.suffix())
	}
	t.span = p.from(first)
	return t
}

func (p *parser) suffix() int {
	if p.accept("*") {
		return Star
	}
	p.expect("[")
	if p.accept("]") {
		return OpenLength
	}
	token := *p.tokens.Next()
	if token.Type != intToken || intValue(token) > math.MaxInt32 {
		fail(SpanOf(token), "", "expected an array's length, found %s", describe(token))
	}
	p.expect("]")
	return int(intValue(token))
}

// typeOrExpression leaves a bare name as an expression: only the checker knows if it names a type.
func (p *parser) typeOrExpression() *Type {
	first := *p.tokens.Peek()
	if isName(first) {
		end := p.pastSuffixes(1)
		closed := p.ahead(end).Value == ")" || p.ahead(end).Value == ","
		if startsType(first.Value) || closed && (p.ahead(end-1).Value == "*" || end > 1 && slices.Contains([]string{"buffer", "inet"}, first.Value)) {
			return p.typeName()
		}
	}
	e := p.expression()
	return &Type{node: node{e.Span()}, Of: e}
}

func (p *parser) typeQuery(keyword Token) Expr {
	p.expect("(")
	query := &TypeQuery{Op: keyword.Value, Type: p.typeOrExpression()}
	if query.Op == "offsetof" {
		p.expect(",")
		for more := true; more; more = p.accept(".") {
			query.Path = append(query.Path, p.name().Value)
		}
	}
	p.expect(")")
	query.span = p.from(keyword)
	return query
}

// item reads an item of a list, which may be a type for a macro.
func (p *parser) item() Expr {
	if !slices.ContainsFunc([]string{"typeof", "struct", "union", "enum"}, p.at) {
		return p.expression()
	}
	t := p.typeName()
	return &TypeQuery{node: t.node, Op: "typeof", Type: t}
}
