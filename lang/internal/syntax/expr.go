package syntax

import (
	"slices"
	"strconv"

	"github.com/alecthomas/participle/v2/lexer"

	"github.com/ktrace/ktrace/bpf/diag"
)

// parser reads expressions, and the blocks and types inside them.
type parser struct {
	tokens *lexer.PeekingLexer
	depth  int
}

func parseWhole(tokens []Token, span diag.Span) Expr {
	p := parser{tokens: peeking(append(tokens, Token{Type: lexer.EOF, Pos: position(span)}))}
	e := p.expression()
	if extra := *p.tokens.Peek(); !extra.EOF() {
		fail(SpanOf(extra), "", "unexpected %s", describe(extra))
	}
	return e
}

func (p *parser) at(value string) bool {
	token := p.tokens.Peek()
	return token.Value == value && token.Type != predicateToken
}

func (p *parser) accept(value string) bool {
	if !p.at(value) {
		return false
	}
	p.tokens.Next()
	return true
}

func (p *parser) expect(value string) Token {
	token := *p.tokens.Peek()
	if !p.accept(value) {
		fail(SpanOf(token), hintAt(token, strconv.Quote(value)), "expected %q, found %s", value, describe(token))
	}
	return token
}

// hintAt knows the mistake that people make where a condition should have ended.
func hintAt(found Token, want string) string {
	if found.Value == "=" && slices.Contains([]string{`"/"`, `")"`, `"{"`}, want) {
		return "to compare, write =="
	}
	return ""
}

func isName(token Token) bool { return token.Type == identToken || token.Type == valueToken }

func (p *parser) name() Token {
	token := *p.tokens.Next()
	if !isName(token) {
		fail(SpanOf(token), "", "expected a name, found %s", describe(token))
	}
	return token
}

// ahead returns the token n places after the next one.
func (p *parser) ahead(n int) Token {
	defer p.tokens.LoadCheckpoint(p.tokens.MakeCheckpoint())
	for range n {
		p.tokens.Next()
	}
	return *p.tokens.Peek()
}

// through returns the span from start to the last token read.
func (p *parser) through(start diag.Span) diag.Span {
	end := p.tokens.RawCursor()
	return start.To(SpanOf(p.tokens.Range(end-1, end)[0]))
}

func (p *parser) from(first Token) diag.Span { return p.through(SpanOf(first)) }

// deepen counts a level of the tree; the caller restores depth.
func (p *parser) deepen() {
	if p.depth++; p.depth > MaxChain {
		fail(SpanOf(*p.tokens.Peek()), "", "this expression is more than %d operators deep", MaxChain)
	}
}

func (p *parser) restore(depth int) { p.depth = depth }

func (p *parser) expression() Expr {
	defer p.restore(p.depth)
	p.deepen()
	first := *p.tokens.Peek()
	condition := p.binary(1)
	if !p.accept("?") {
		return condition
	}
	e := &If{Condition: condition}
	if !p.at(":") {
		e.Then = p.expression()
	}
	p.expect(":")
	e.Else = p.expression()
	e.span = p.from(first)
	return e
}

var precedence = map[string]int{
	"||": 1, "&&": 2, "|": 3, "^": 4, "&": 5, "==": 6, "!=": 6, "<": 7, "<=": 7, ">": 7, ">=": 7,
	"<<": 8, ">>": 8, "+": 9, "-": 9, "*": 10, "/": 10, "%": 10,
}

func (p *parser) binary(least int) Expr {
	defer p.restore(p.depth)
	first := *p.tokens.Peek()
	x := p.unary()
	for {
		op := *p.tokens.Peek()
		if op.Type != punctToken || precedence[op.Value] < least {
			return x
		}
		p.deepen()
		p.tokens.Next()
		y := p.binary(precedence[op.Value] + 1)
		x = &Binary{node{p.from(first)}, op.Value, x, y}
	}
}

func (p *parser) unary() Expr {
	defer p.restore(p.depth)
	p.deepen()
	first := *p.tokens.Peek()
	switch first.Value {
	case "-", "+", "!", "~", "*", "&", "comptime":
		p.tokens.Next()
		x := p.unary()
		return &Unary{node{p.from(first)}, first.Value, x}
	case "++", "--":
		p.tokens.Next()
		x := p.unary()
		return &Step{node: node{p.from(first)}, Op: first.Value[:1], X: x}
	case "(":
		if p.atCast() {
			p.tokens.Next()
			cast := &Cast{Type: p.typeName()}
			p.expect(")")
			cast.X = p.unary()
			cast.span = p.from(first)
			return cast
		}
	}
	return p.postfix(first, p.primary())
}

func (p *parser) postfix(first Token, x Expr) Expr {
	for {
		switch op := p.tokens.Peek().Value; op {
		case ".", "->":
			p.tokens.Next()
			name := *p.tokens.Next()
			if !isName(name) && name.Type != intToken {
				fail(SpanOf(name), "", "expected a member's name, found %s", describe(name))
			}
			if _, isInt := x.(*Int); isInt && name.Type == intToken {
				fail(p.from(first), "BPF has no floating point: scale to integers", "numbers must be whole")
			}
			x = &Member{node{p.from(first)}, x, name.Value, SpanOf(name)}
		case "[":
			index := p.key()
			x = &Index{node{p.from(first)}, x, index}
		case "++", "--":
			p.tokens.Next()
			x = &Step{node{p.from(first)}, op[:1], x, true}
		default:
			return x
		}
		p.deepen()
	}
}

// key reads [a] or [a, b].
func (p *parser) key() Expr {
	opening := p.expect("[")
	elems, labels, _ := p.list("]")
	switch {
	case len(elems) == 0:
		fail(p.from(opening), "", "there is nothing between the brackets")
	case len(elems) == 1 && labels == nil:
		return elems[0]
	}
	return &Tuple{node{p.from(opening)}, elems, labels}
}

// list reads items, each with an optional label, through closer. labels is nil if there are none.
func (p *parser) list(closer string) (items []Expr, labels []string, sawComma bool) {
	for !p.accept(closer) {
		label := ""
		if isName(*p.tokens.Peek()) && p.ahead(1).Value == "=" {
			label = p.name().Value
			p.tokens.Next()
		}
		items, labels = append(items, p.item()), append(labels, label)
		if !p.accept(",") {
			p.expect(closer)
			break
		}
		sawComma = true
	}
	if !slices.ContainsFunc(labels, func(label string) bool { return label != "" }) {
		labels = nil
	}
	return items, labels, sawComma
}

func (p *parser) primary() Expr {
	switch {
	case p.at("{"):
		return p.block()
	case p.at("if"):
		return p.ifElse()
	}
	token := *p.tokens.Next()
	here := node{SpanOf(token)}
	switch token.Type {
	case intToken:
		return &Int{here, intValue(token)}
	case stringToken:
		value := stringValue(token)
		for p.tokens.Peek().Type == stringToken {
			value += stringValue(*p.tokens.Next())
		}
		return &String{node{p.from(token)}, value}
	case variableToken:
		return &Variable{here, token.Value}
	case parameterToken:
		number, err := strconv.ParseUint(token.Value[1:], 10, 16)
		if token.Value != "$#" && (err != nil || number == 0) {
			fail(here.span, "parameters are $1, $2 and so on, and $# is their count", "there is no parameter %s", describe(token))
		}
		return &Parameter{here, int(number)}
	case mapToken:
		m := &Map{Name: token.Value}
		if p.at("[") {
			m.Key = p.key()
		}
		m.span = p.from(token)
		return m
	case identToken, valueToken:
		return p.named(token)
	}
	if token.Value != "(" {
		fail(here.span, "", "expected an expression, found %s", describe(token))
	}
	elems, labels, sawComma := p.list(")")
	if len(elems) == 1 && labels == nil && !sawComma {
		return elems[0]
	}
	return &Tuple{node{p.from(token)}, elems, labels}
}

func (p *parser) named(name Token) Expr {
	switch name.Value {
	case "sizeof", "offsetof", "typeinfo":
		return p.typeQuery(name)
	case "import":
		fail(SpanOf(name), "move it to the top of the script", "import is not supported inside a block")
	case "else", "let", "for", "while", "unroll", "return", "break", "continue", "macro", "struct", "union", "enum", "typeof":
		fail(SpanOf(name), "", "expected an expression, found the keyword %s", name.Value)
	}
	if p.at("!") && p.ahead(1).Value == "(" {
		p.tokens.Next()
	}
	if !p.accept("(") {
		return &Name{node{SpanOf(name)}, name.Value}
	}
	args, labels, _ := p.list(")")
	return &Call{node{p.from(name)}, name.Value, args, labels}
}

func (p *parser) ifElse() Expr {
	defer p.restore(p.depth)
	p.deepen()
	keyword := p.expect("if")
	e := &If{Condition: p.expression(), Then: p.block()}
	if p.accept("else") {
		if p.at("if") {
			e.Else = p.ifElse()
		} else {
			e.Else = p.block()
		}
	}
	e.span = p.from(keyword)
	return e
}
