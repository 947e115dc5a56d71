package syntax

import (
	"errors"
	"strings"
	"sync"

	"github.com/alecthomas/participle/v2"
	"github.com/alecthomas/participle/v2/lexer"

	"github.com/ktrace/ktrace/bpf/diag"
)

// File is one script file.
type File struct {
	Declarations []*Declaration `parser:"( @@ | ';' )*"`
}

// Declaration has one of its fields set.
type Declaration struct {
	Config *Config `parser:"  @@"`
	Import *Import `parser:"| @@"`
	Map    *MapLet `parser:"| @@"`
	Macro  *Macro  `parser:"| @@"`
	Action *Action `parser:"| @@"`
}

// Config is the config block.
type Config struct {
	Keyword  Token      `parser:"@'config':Ident '=' '{'"`
	Settings []*Setting `parser:"( @@ | ';' )* '}'"`
}

// Setting is one line of the config block.
type Setting struct {
	Name  Token `parser:"@Ident '='"`
	Value Expr  `parser:"@@"`
}

// Import is import "path".
type Import struct {
	Keyword Token `parser:"@'import':Ident"`
	Path    Expr  `parser:"@@"`
}

// MapLet is let @name = kind(size).
type MapLet struct {
	Name Token `parser:"'let':Ident @Map '='"`
	Kind Token `parser:"@Ident"`
	Size Expr  `parser:"'(' @@ ')'"`
}

// Macro is a macro's definition.
type Macro struct {
	Name       Token             `parser:"'macro':Ident @Ident"`
	Parameters []*MacroParameter `parser:"( '(' ( @@ ( ',' @@ )* )? ')' )?"`
	Body       *Block            `parser:"@@"`
}

// MacroParameter is name, $name or @name.
type MacroParameter struct {
	Name Token `parser:"@( Ident | Value | Variable | Map )"`
}

// Action is probes, a predicate and what to do.
type Action struct {
	Probes    []*Probe `parser:"@@+"`
	Predicate Expr     `parser:"( Predicate @@ Predicate )?"`
	Body      *Block   `parser:"@@"`
}

// Probe is a probe's whole name. More is set if a comma follows it.
type Probe struct {
	Text Token `parser:"@Probe"`
	More bool  `parser:"@','?"`
}

// Statement has one of its fields set.
type Statement struct {
	Let    *Let    `parser:"  @@"`
	For    *For    `parser:"| @@"`
	While  *While  `parser:"| @@"`
	Unroll *Unroll `parser:"| @@"`
	Jump   *Jump   `parser:"| @@"`
	Simple *Simple `parser:"| @@"`
}

// Let declares a variable.
type Let struct {
	Name  Token `parser:"'let':Ident @Variable"`
	Type  *Type `parser:"( ':' @@ )?"`
	Value Expr  `parser:"( '=' @@ )?"`
}

// For loops over the map From or, with To, over a range.
type For struct {
	Keyword  Token  `parser:"@'for':Ident '('?"`
	Variable Token  `parser:"@Variable ':'"`
	From     Expr   `parser:"@@"`
	To       Expr   `parser:"( '..' @@ )? ')'?"`
	Body     *Block `parser:"@@"`
}

// While is the older loop.
type While struct {
	Keyword   Token  `parser:"@'while':Ident"`
	Condition Expr   `parser:"@@"`
	Body      *Block `parser:"@@"`
}

// Unroll repeats its body when the script is compiled.
type Unroll struct {
	Count Expr   `parser:"'unroll':Ident @@"`
	Body  *Block `parser:"@@"`
}

// Jump is break, continue or return.
type Jump struct {
	Keyword Token `parser:"@( 'break':Ident | 'continue':Ident | 'return':Ident )"`
	Value   Expr  `parser:"( (?! ';' | '}' ) @@ )?"`
}

// Simple is an expression or, with Op, an assignment to it.
type Simple struct {
	X     Expr   `parser:"@@"`
	Op    string `parser:"( @( '=' | '+=' | '-=' | '*=' | '/=' | '%=' | '&=' | '|=' | '^=' | '<<=' | '>>=' )"`
	Value Expr   `parser:"  @@ )?"`
}

type parsers struct {
	file      *participle.Parser[File]
	statement *participle.Parser[Statement]
}

var (
	built     parsers
	buildOnce sync.Once
)

func grammar() parsers {
	buildOnce.Do(func() {
		options := []participle.Option{
			participle.Lexer(definition{}),
			participle.UseLookahead(0),
			participle.ParseTypeWith(func(tokens *lexer.PeekingLexer) (Expr, error) {
				return (&parser{tokens: tokens}).expression(), nil
			}),
		}
		built = parsers{participle.MustBuild[File](options...), participle.MustBuild[Statement](options...)}
	})
	return built
}

// Parse reads the script text, whose spans will have the given source index.
// It adds the script's #define macros to defines. A mistake in it is an *Error.
func Parse(text string, source int, defines Defines, host Host) (_ *File, err error) {
	defer catch(&err)
	if len(text) > MaxSize {
		fail(diag.Span{Source: source}, "", "the script is longer than %d bytes", MaxSize)
	}
	l := scriptLexer{scanner: scanner{text: text, source: source}, preprocessor: preprocessor{host: host, defines: defines}}
	tokens := l.run()
	markValues(tokens, host.IsBuiltin)
	file, err := grammar().file.ParseFromLexer(peeking(tokens))
	if err != nil {
		reword(err)
	}
	for _, declaration := range file.Declarations {
		if declaration.Action != nil {
			checkCommas(declaration.Action.Probes)
		}
	}
	return file, nil
}

func checkCommas(probes []*Probe) {
	for i, p := range probes[:len(probes)-1] {
		if next := probes[i+1].Text; !p.More {
			fail(SpanOf(next), "put a comma between probes, and an action in { } after them", "unexpected %s", describe(next))
		}
	}
}

// peeking checks the nesting again, since C macros can add brackets.
func peeking(tokens []Token) *lexer.PeekingLexer {
	var open []Token
	for _, token := range tokens {
		open = balance(open, token)
	}
	upgraded, _ := lexer.Upgrade(&tokenStream{tokens}) // tokenStream has no errors
	return upgraded
}

// reword fails with one of participle's errors, less the rest of the grammar rule.
func reword(err error) {
	var unexpected *participle.UnexpectedTokenError
	if !errors.As(err, &unexpected) {
		var located participle.Error
		if errors.As(err, &located) {
			fail(spanAt(located.Position()), "", "%s", located.Message())
		}
		fail(diag.Span{}, "", "%v", err)
	}
	token := unexpected.Unexpected
	_, rule, _ := strings.Cut(unexpected.Message(), " (expected ")
	want, _, _ := strings.Cut(strings.TrimSuffix(rule, ")"), " ")
	words := map[string]string{"<variable>": "a $variable", "<map>": "a @map", "<ident>": "a name", "<predicate>": `"/"`}
	if word, known := words[want]; known {
		want = word
	} else if !strings.HasPrefix(want, `"`) {
		fail(SpanOf(token), "", "unexpected %s", describe(token))
	}
	fail(SpanOf(token), hintAt(token, want), "expected %s, found %s", want, describe(token))
}

// Parse reads a block for participle.
func (b *Block) Parse(tokens *lexer.PeekingLexer) error {
	*b = *(&parser{tokens: tokens}).block()
	return nil
}

// Parse reads a type for participle.
func (t *Type) Parse(tokens *lexer.PeekingLexer) error {
	*t = *(&parser{tokens: tokens}).typeName()
	return nil
}

func (p *parser) block() *Block {
	opening := p.expect("{")
	block := &Block{}
	for !p.accept("}") {
		if p.accept(";") {
			continue
		}
		statement, braced := p.statement()
		if simple := statement.Simple; p.at("}") && simple != nil && simple.Op == "" {
			block.Result = simple.X
			continue
		}
		block.Statements = append(block.Statements, statement)
		if next := *p.tokens.Peek(); !braced && !p.at("}") && !p.at(";") {
			fail(SpanOf(next), "statements are separated by semicolons", `expected ";", found %s`, describe(next))
		}
	}
	block.span = p.from(opening)
	return block
}

// statement also reports whether it ends in a brace, and so needs no semicolon.
func (p *parser) statement() (_ *Statement, braced bool) {
	if p.at("if") || p.at("{") {
		// What follows the brace starts a new statement, even if it is - or (.
		return &Statement{Simple: &Simple{X: p.primary()}}, true
	}
	statement, err := grammar().statement.ParseFromLexer(p.tokens, participle.AllowTrailing(true))
	if err != nil {
		reword(err)
	}
	return statement, statement.For != nil || statement.While != nil || statement.Unroll != nil
}
