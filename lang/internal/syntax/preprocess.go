package syntax

import (
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/diag"
)

// Host does for the lexer what needs a C compiler.
type Host interface {
	// Include takes an #include line, and returns the #define lines that are in force after it.
	Include(line diag.Span) (defines string, err error)
	// Directive takes a #define, #undef or #pragma line, which C definitions may rely on.
	Directive(line diag.Span)
	// Definition takes a struct, union, enum or typedef.
	Definition(text diag.Span)
	// IsBuiltin reports whether the language gives name a meaning.
	IsBuiltin(name string) bool
}

// Defines holds C macros by name. Each value is the text after the name.
type Defines map[string]string

// Read adds the macros in a text of #define lines, but for those that skip accepts.
func (d Defines) Read(lines string, skip func(name string) bool) {
	for line := range strings.Lines(lines) {
		if rest, ok := strings.CutPrefix(line, "#define "); ok {
			if name := leadingWord(rest); !skip(name) {
				d[name] = rest[len(name):]
			}
		}
	}
}

type preprocessor struct {
	host       Host
	defines    Defines
	conditions []condition
	expanded   int
	// asWritten leaves macros unexpanded.
	asWritten bool
}

// condition is an #if that is open.
type condition struct {
	span  diag.Span
	taken bool
}

// directiveLine reads a line that starts with #, with its continuations and comments.
func (l *scriptLexer) directiveLine() (name string, rest scanner, span diag.Span) {
	start := l.at
	for l.at < len(l.text) && l.text[l.at] != '\n' {
		switch text := l.rest(); {
		case strings.HasPrefix(text, "\\\n"):
			l.at += 2
		case strings.HasPrefix(text, "\\\r\n"):
			l.at += 3
		case strings.HasPrefix(text, "/*") && strings.Contains(text[2:], "*/") && !strings.Contains(l.text[start:l.at], `"`):
			l.at += strings.Index(text[2:], "*/") + 4
		default:
			l.at++
		}
	}
	rest = scanner{text: l.text[:l.at], source: l.source, at: start + 1}
	rest.at += len(rest.rest()) - len(strings.TrimLeft(rest.rest(), " \t"))
	name = leadingWord(rest.rest())
	rest.at += len(name)
	return name, rest, l.span(start)
}

func (l *scriptLexer) directive() {
	name, rest, span := l.directiveLine()
	switch name {
	case "include":
		defines, err := l.host.Include(span)
		if err != nil {
			fail(span, "", "%v", err)
		}
		l.defines.Read(defines, l.host.IsBuiltin)
	case "define":
		macro := macroName(&rest, span)
		l.defines[macro] = rest.rest()
		l.host.Directive(span)
	case "undef":
		delete(l.defines, macroName(&rest, span))
		l.host.Directive(span)
	case "pragma":
		l.host.Directive(span)
	case "error":
		fail(span, "", "#error%s", strings.TrimRight(rest.rest(), "\r"))
	case "if", "ifdef", "ifndef", "elif", "else", "endif":
		for !l.branch(name, rest, span) {
			name, rest, span = l.skipBranch()
		}
	case "", "warning", "line":
		if rest.skipBlank() && name == "" {
			fail(span, "comments start with //", "this is no preprocessor line")
		}
	default:
		fail(span, "comments start with //", "unknown preprocessor line #%s", name)
	}
}

func macroName(rest *scanner, span diag.Span) string {
	rest.skipBlank()
	name := leadingWord(rest.rest())
	if name == "" || !isLetter(name[0]) {
		fail(span, "", "a macro's name must follow")
	}
	rest.at += len(name)
	return name
}

// branch applies a conditional line, and reports whether the text after it counts.
func (l *scriptLexer) branch(name string, rest scanner, span diag.Span) bool {
	if strings.HasPrefix(name, "if") {
		l.conditions = append(l.conditions, condition{span: span})
	} else if len(l.conditions) == 0 {
		fail(span, "", "#%s without #if", name)
	}
	current := &l.conditions[len(l.conditions)-1]
	switch {
	case name == "endif":
		l.conditions = l.conditions[:len(l.conditions)-1]
		return true
	case current.taken:
		return false
	case name == "else":
		current.taken = true
	case name == "ifdef", name == "ifndef":
		_, defined := l.defines[macroName(&rest, span)]
		current.taken = defined == (name == "ifdef")
	default:
		current.taken = l.holds(scanAll(rest), span)
	}
	return current.taken
}

// skipBranch passes text up to the #elif, #else or #endif that ends the branch.
func (l *scriptLexer) skipBranch() (string, scanner, diag.Span) {
	for depth := 0; l.skipBlank(); {
		if l.text[l.at] != '#' {
			l.skipLine()
			continue
		}
		switch name, rest, span := l.directiveLine(); {
		case strings.HasPrefix(name, "if"):
			depth++
		case depth == 0 && (name == "elif" || name == "else" || name == "endif"):
			return name, rest, span
		case name == "endif":
			depth--
		}
	}
	l.endConditions()
	return "", scanner{}, diag.Span{}
}

func (p *preprocessor) endConditions() {
	if len(p.conditions) > 0 {
		fail(p.conditions[len(p.conditions)-1].span, "", "this #if has no #endif")
	}
}

func (p *preprocessor) holds(tokens []Token, span diag.Span) bool {
	var plain []Token
	for i := 0; i < len(tokens); i++ {
		token := tokens[i]
		if token.Value == "defined" && i+1 < len(tokens) {
			i++
			name := tokens[i].Value
			if name == "(" && i+2 < len(tokens) {
				name = tokens[i+1].Value
				i += 2
			}
			token.Type, token.Value = intToken, "0"
			if _, defined := p.defines[name]; defined {
				token.Value = "1"
			}
		}
		plain = append(plain, token)
	}
	return evaluate(parseWhole(p.expand(plain), span)) != 0
}

// expand replaces C macros in tokens. What they produce stands where they were used.
func (p *preprocessor) expand(tokens []Token) []Token { return p.expandBut(tokens, nil) }

func (p *preprocessor) expandBut(tokens []Token, active []string) []Token {
	result := make([]Token, 0, len(tokens))
	for i := 0; i < len(tokens); i++ {
		use := tokens[i]
		text, defined := p.defines[use.Value]
		takesArguments := strings.HasPrefix(text, "(")
		if !defined || slices.Contains(active, use.Value) || takesArguments && (i+1 == len(tokens) || tokens[i+1].Value != "(") {
			result = append(result, use)
			continue
		}
		if len(active) > MaxNesting {
			fail(SpanOf(use), "", "#define macros are nested more than %d deep", MaxNesting)
		}
		body := macroBody(use, text)
		if takesArguments {
			names, bodyStart := splitArguments(body, use)
			values, length := splitArguments(tokens[i+1:], use)
			i += length
			body = p.substitute(use, body[bodyStart:], names, values, active)
		}
		p.spend(use, 1+len(body))
		result = append(result, p.expandBut(body, append(slices.Clip(active), use.Value))...)
	}
	return result
}

func (p *preprocessor) spend(use Token, tokens int) {
	if p.expanded += tokens; p.expanded > maxTokens {
		fail(SpanOf(use), "", "#define macros expand to more than %d tokens", maxTokens)
	}
}

func macroBody(use Token, text string) []Token {
	var body []Token
	var err error
	func() {
		defer catch(&err)
		body = scanAll(scanner{text: text})
	}()
	if err != nil {
		fail(SpanOf(use), "", "the C macro %s cannot be used in a script: %v", use.Value, err)
	}
	for i := range body {
		body[i].Pos = use.Pos
	}
	return body
}

func (p *preprocessor) substitute(use Token, body []Token, names, values [][]Token, active []string) []Token {
	if len(names) != len(values) {
		fail(SpanOf(use), "", "%s takes %d arguments, not %d", use.Value, len(names), len(values))
	}
	for i := range values {
		values[i] = p.expandBut(values[i], append(slices.Clip(active), ""))
	}
	var result []Token
	for _, token := range body {
		i := slices.IndexFunc(names, func(name []Token) bool { return len(name) == 1 && name[0].Value == token.Value })
		if i < 0 {
			result = append(result, token)
			continue
		}
		p.spend(use, len(values[i]))
		result = append(result, values[i]...)
	}
	return result
}

// splitArguments reads the list in parentheses that tokens starts with, and returns its length too.
func splitArguments(tokens []Token, use Token) (arguments [][]Token, length int) {
	depth, start := 0, 1
	for i, token := range tokens {
		switch token.Value {
		case "(":
			depth++
		case ")":
			depth--
		}
		if depth == 1 && token.Value == "," || depth == 0 && i > 1 {
			arguments = append(arguments, tokens[start:i])
			start = i + 1
		}
		if depth == 0 {
			return arguments, i + 1
		}
	}
	fail(SpanOf(use), "", "the arguments of %s never end", use.Value)
	return nil, 0
}

// Expand returns the expression that the macro name stands for.
func (d Defines) Expand(name string, span diag.Span) (_ Expr, err error) {
	defer catch(&err)
	p := preprocessor{defines: d}
	return parseWhole(p.expand([]Token{{Type: identToken, Value: name, Pos: position(span)}}), span), nil
}
