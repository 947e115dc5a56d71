package printfmt

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ktrace/ktrace/internal/lazy"
)

var token = lazy.Regexp(`"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\w+|->|<<|>>|[<>=!]=|&&|\|\||\S`)

func tokenize(text string) []string { return token().FindAllString(text, -1) }

// splitArguments cuts at the commas outside brackets.
func splitArguments(tokens []string) (arguments [][]string) {
	depth, start := 0, 0
	for i, t := range tokens {
		switch t {
		case "(", "{", "[":
			depth++
		case ")", "}", "]":
			depth--
		case ",":
			if depth == 0 {
				arguments, start = append(arguments, tokens[start:i]), i+1
			}
		}
	}
	if start < len(tokens) {
		arguments = append(arguments, tokens[start:])
	}
	return arguments
}

// literal joins tokens that are all strings.
func literal(tokens []string) (text string, ok bool) {
	for _, t := range tokens {
		if len(t) < 2 || t[0] != '"' {
			return "", false
		}
		part, err := strconv.Unquote(t)
		if err != nil { // the kernel writes a newline or a tab as it is
			part = t[1 : len(t)-1]
		}
		text += part
	}
	return text, len(tokens) > 0
}

// A parser gives up on what it does not know, such as a call of a function, and its results are then of no use.
type parser struct {
	tokens []string
	names  Names
	depth  int
	failed bool
}

// parseExpr returns nil for an expression that cannot be evaluated.
func parseExpr(tokens []string, names Names) *Expr {
	p := parser{tokens: tokens, names: names}
	if e := p.conditional(); !p.failed && len(p.tokens) == 0 && e.isSound(0) {
		return e
	}
	return nil
}

func (p *parser) fail() *Expr {
	p.failed, p.tokens = true, nil
	return &Expr{Op: opNumber, Type: cInt}
}

func (p *parser) peek() string {
	if len(p.tokens) == 0 {
		return ""
	}
	return p.tokens[0]
}

func (p *parser) next() string {
	t := p.peek()
	p.tokens = p.tokens[min(1, len(p.tokens)):]
	return t
}

func (p *parser) accept(t string) bool { return p.peek() == t && p.next() == t }

func (p *parser) expect(t string) {
	if !p.accept(t) {
		p.fail()
	}
}

// folded returns an operation, or its value if that is constant.
func folded(e *Expr) *Expr {
	if e.Op == opChoose && e.Args[0].Op == opNumber {
		return e.Args[2-truth(e.Args[0].Number != 0).bits]
	}
	if slices.ContainsFunc(e.Args, func(arg *Expr) bool { return arg.Op != opNumber }) {
		return e
	}
	n := e.evaluate(nil, 0)
	return &Expr{Op: opNumber, Number: n.bits, Type: n.Integer}
}

func (p *parser) conditional() *Expr {
	condition := p.binary(0)
	if !p.accept("?") {
		return condition
	}
	if p.depth++; p.depth > maxDepth {
		return p.fail()
	}
	defer func() { p.depth-- }()
	then := p.conditional()
	p.expect(":")
	return folded(&Expr{Op: opChoose, Args: []*Expr{condition, then, p.conditional()}})
}

var precedence = [][]string{{"||"}, {"&&"}, {"|"}, {"^"}, {"&"}, {"==", "!="}, {"<", ">", "<=", ">="}, {"<<", ">>"}, {"+", "-"}, {"*", "/", "%"}}

func (p *parser) binary(level int) *Expr {
	if level == len(precedence) {
		return p.unary()
	}
	e := p.binary(level + 1)
	for slices.Contains(precedence[level], p.peek()) {
		op := p.next()
		e = folded(&Expr{Op: op, Args: []*Expr{e, p.binary(level + 1)}})
	}
	return e
}

func (p *parser) unary() *Expr {
	if p.depth++; p.depth > maxDepth {
		return p.fail()
	}
	defer func() { p.depth-- }()
	switch t := p.next(); t {
	case "-", "+", "~", "!":
		return folded(&Expr{Op: t, Args: []*Expr{p.unary()}})
	case "&":
		if e := p.unary(); e.field != "" {
			return &Expr{Op: opBytes, field: e.field}
		}
		return p.fail()
	case "(":
		if integer, isCast := p.castType(); isCast {
			e := p.unary()
			if e.Op == opBytes {
				return e
			}
			return folded(&Expr{Op: opCast, Type: integer, Args: []*Expr{e}})
		}
		e := p.conditional()
		p.expect(")")
		return e
	default:
		return p.primary(t)
	}
}

// castType takes the type of a cast and its closing parenthesis, if they come next.
func (p *parser) castType() (t Integer, ok bool) {
	end := slices.Index(p.tokens, ")")
	if end <= 0 {
		return t, false
	}
	t = cInt
	words := p.tokens[:end]
	for _, word := range words {
		switch word {
		case "const", "volatile", "signed", "int", "void":
		case "unsigned":
			t.Signed = false
		case "char":
			t.Size = 1
		case "short":
			t.Size = 2
		case "long":
			t.Size = 8
		case "*":
			t = Integer{Size: 8}
		default:
			if !isWord(word) || word == "REC" || len(words) > 1 && words[len(words)-1] != "*" && words[0] != "const" {
				return t, false
			}
			if t, ok = p.names.Typedef(word); !ok {
				return t, false
			}
		}
	}
	p.tokens = p.tokens[end+1:]
	return t, true
}

func isWord(t string) bool { return t != "" && (t[0] == '_' || 'a' <= t[0]|' ' && t[0]|' ' <= 'z') }

func (p *parser) primary(t string) *Expr {
	switch {
	case t == "":
	case t[0] == '"':
		text, _ := literal([]string{t})
		for more, ok := literal([]string{p.peek()}); ok; more, ok = literal([]string{p.peek()}) {
			text, _ = text+more, p.next()
		}
		return &Expr{Op: opString, Text: text}
	case t[0] == '\'':
		if letter, _, _, err := strconv.UnquoteChar(t[1:], '\''); err == nil {
			return &Expr{Op: opNumber, Number: uint64(letter), Type: cInt}
		}
	case '0' <= t[0] && t[0] <= '9':
		return p.number(t)
	case t == "REC":
		p.expect("->")
		return p.field(p.next())
	case p.accept("("):
		return p.call(t)
	case isWord(t):
		if value, known := p.names.Enumerator(t); known && int64(int32(value)) == value {
			return &Expr{Op: opNumber, Number: uint64(value), Type: cInt}
		} else if known {
			return &Expr{Op: opNumber, Number: uint64(value), Type: Integer{Size: 8}}
		}
	}
	return p.fail()
}

func (p *parser) number(text string) *Expr {
	digits := strings.TrimRight(text, "uUlL")
	suffix := strings.ToLower(text[len(digits):])
	value, err := strconv.ParseUint(digits, 0, 64)
	if err != nil {
		return p.fail()
	}
	t := Integer{4, !strings.Contains(suffix, "u")}
	isDecimal := digits[0] != '0'
	if strings.Contains(suffix, "l") || value >= 1<<32 || value >= 1<<31 && t.Signed && isDecimal {
		t.Size = 8
	}
	t.Signed = t.Signed && value < 1<<(8*t.Size-1)
	return &Expr{Op: opNumber, Number: value, Type: t}
}

func (p *parser) field(name string) *Expr {
	f, known := p.names.Fields[name]
	switch {
	case !known:
		return p.fail()
	case f.IsArray:
		return &Expr{Op: opBytes, field: name}
	}
	return &Expr{Op: opField, Offset: f.Offset, Type: Integer{f.Size, f.Signed}, field: name}
}

// call follows the opening parenthesis.
func (p *parser) call(function string) *Expr {
	depth := 1
	end := slices.IndexFunc(p.tokens, func(t string) bool {
		depth += int(truth(t == "(").bits) - int(truth(t == ")").bits)
		return depth == 0
	})
	if end <= 0 {
		return p.fail()
	}
	arguments := splitArguments(p.tokens[:end])
	p.tokens = p.tokens[end+1:]
	value := func(i int) *Expr {
		inner := parser{tokens: arguments[i], names: p.names, depth: p.depth}
		if e := inner.conditional(); !inner.failed && len(inner.tokens) == 0 {
			return e
		}
		return p.fail()
	}
	switch name := arguments[0]; strings.TrimSuffix(strings.Replace(function, "_rel_", "_", 1), "_u64") {
	case "__print_symbolic":
		return &Expr{Op: opSymbolic, Args: []*Expr{value(0)}, Names: p.table(arguments[1:])}
	case "__print_flags":
		if len(arguments) >= 2 {
			return &Expr{Op: opFlags, Args: []*Expr{value(0)}, Text: value(1).Text, Names: p.table(arguments[2:])}
		}
	case "__print_hex", "__print_hex_str":
		if len(arguments) == 2 && slices.Contains(arguments[1], "__get_dynamic_array_len") {
			return &Expr{Op: opHex, Args: []*Expr{value(0)}}
		} else if len(arguments) == 2 {
			return &Expr{Op: opHex, Args: []*Expr{value(0), value(1)}}
		}
	case "__get_dynamic_array", "__get_sockaddr":
		return p.field(strings.Join(name, ""))
	case "__get_bitmask", "__get_cpumask":
		return &Expr{Op: opBitmask, Args: []*Expr{p.field(strings.Join(name, ""))}}
	case "jiffies_to_msecs":
		constant := func(n time.Duration) *Expr { return &Expr{Op: opNumber, Number: uint64(n), Type: Integer{Size: 8}} }
		if p.names.Jiffy != 0 {
			return &Expr{Op: "/", Args: []*Expr{{Op: "*", Args: []*Expr{value(0), constant(p.names.Jiffy)}}, constant(time.Millisecond)}, unit: "ms"}
		}
	case "__builtin_expect":
		return value(0)
	}
	return p.fail()
}

// table reads entries such as { 1, "S" }, up to one without a name. It leaves out those whose value is not known.
func (p *parser) table(entries [][]string) (names []Name) {
	for _, entry := range entries {
		if len(entry) < 2 {
			break
		}
		pair := splitArguments(entry[1 : len(entry)-1])
		if len(pair) != 2 {
			break
		}
		name := parseExpr(pair[1], p.names)
		if name == nil || name.Op != opString {
			break
		}
		if value := parseExpr(pair[0], p.names); value != nil && value.Op == opNumber {
			names = append(names, Name{value.Type.of(value.Number).bits, name.Text})
		}
	}
	return names
}
