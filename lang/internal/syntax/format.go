package syntax

import (
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/diag"
)

// Format lays a script out in the usual way. It changes only the blanks between tokens, and leaves
// C definitions and preprocessor lines as they are. A mistake in the script is an *Error.
func Format(text string, defines func() Defines, isBuiltin func(string) bool) (_ string, err error) {
	host := textHost(isBuiltin)
	if _, err := Parse(text, 0, defines(), host); err != nil {
		return "", err
	}
	defer catch(&err)
	written := func(text string) []Token {
		l := scriptLexer{scanner: scanner{text: text}, preprocessor: preprocessor{host: host, defines: defines(), asWritten: true}}
		return l.run()
	}
	f := formatter{text: text, tokens: written(text)}
	formatted := f.run()
	if !slices.EqualFunc(f.tokens, written(formatted), func(a, b Token) bool { return a.Type == b.Type && a.Value == b.Value }) {
		fail(diag.Span{}, "this is a fault in ktrace: please report it with the script", "a new layout would change this script")
	}
	return formatted, nil
}

// textHost reads no headers, which the layout does not depend on.
type textHost func(string) bool

func (textHost) Include(diag.Span) (string, error) { return "", nil }
func (textHost) Directive(diag.Span)               {}
func (textHost) Definition(diag.Span)              {}
func (h textHost) IsBuiltin(name string) bool      { return h(name) }

// A gap is what stands between two tokens.
type gap int

const (
	noGap gap = iota
	space
	// optionalBreak is a space, or a line break if the author has one.
	optionalBreak
	lineBreak
	blankLine
)

type formatter struct {
	text   string
	tokens []Token
	roles  []role
	out    strings.Builder

	// open holds the indexes of the brackets around the current token.
	open []int
}

func (f *formatter) run() string {
	f.roles = rolesOf(f.tokens, f.text)
	end := 0
	for i := 0; i < len(f.tokens); i++ {
		span := SpanOf(f.tokens[i])
		if f.tokens[i].Type == probeToken && strings.HasSuffix(f.text[end:span.Start], "=") { // its label
			span.Start = len(strings.TrimRightFunc(f.text[:span.Start-1], func(r rune) bool { return r < 0x80 && (isLetter(byte(r)) || isDigit(byte(r))) }))
		}
		if f.roles[i].closes {
			f.open = f.open[:len(f.open)-1]
		}
		f.between(f.text[end:span.Start], i)
		if f.tokens[i].EOF() {
			break
		}
		if partner := f.roles[i].partner; f.roles[i].verbatim {
			i, span.End = partner, SpanOf(f.tokens[partner]).End
		} else if partner > i {
			f.open = append(f.open, i)
		}
		f.out.WriteString(f.text[span.Start:span.End])
		end = span.End
	}
	return strings.ReplaceAll(f.out.String(), "\r\n", "\n")
}

// between writes what comes before a token: the comments and C of the source, with new blanks.
func (f *formatter) between(source string, i int) {
	want, forced := f.gapBefore(i), noGap
	first := true
	for {
		piece := strings.TrimLeft(source, " \t\r\n\f\v\\")
		had := min(lineBreak+gap(strings.Count(source[:len(source)-len(piece)], "\n"))-1, blankLine)
		if had < lineBreak {
			had = noGap
		}
		startsBlock := first && i > 0 && f.tokens[i-1].Value == "{"
		if startsBlock || piece == "" && (f.tokens[i].Value == "}" || f.tokens[i].EOF()) {
			had = min(had, lineBreak)
		}
		if piece == "" {
			if want < optionalBreak && first {
				had = noGap
			} else if want < lineBreak {
				had = min(had, lineBreak)
			}
			f.write(max(want, had, forced), f.indent(i, false))
			return
		}
		indent, next := f.indent(i, true), space
		switch {
		case strings.HasPrefix(piece, "//"):
			line, _, _ := strings.Cut(piece, "\n")
			piece, source, next = line, piece[len(line):], lineBreak
		case strings.HasPrefix(piece, "/*"):
			length := strings.Index(piece[2:], "*/") + 4
			piece, source = piece[:length], piece[length:]
		default:
			whole := strings.TrimRight(piece, " \t\r\n\f\v")
			piece, source, next, had, indent = whole, piece[len(whole):], lineBreak, max(had, lineBreak), 0
		}
		f.write(max(had, forced, space), indent)
		f.out.WriteString(strings.TrimRight(piece, " \t\r"))
		first, forced = false, next
	}
}

func (f *formatter) write(g gap, indent int) {
	switch {
	case f.out.Len() == 0, g == noGap:
	case g < lineBreak:
		f.out.WriteByte(' ')
	default:
		f.out.WriteString(strings.Repeat("\n", int(g-lineBreak)+1) + strings.Repeat("  ", indent))
	}
}

// indent gives the depth of a line that starts with a token, or with a comment before it.
func (f *formatter) indent(i int, forComment bool) (depth int) {
	for _, opener := range f.open {
		if f.tokens[opener].Value == "{" {
			depth++
		}
	}
	token := f.tokens[i]
	switch {
	case token.Value == "}" && forComment:
		return depth + 1
	case token.EOF(), token.Value == "}", token.Value == "{", token.Value == "else", f.gapBefore(i) >= lineBreak:
		return depth
	case len(f.open) > 0 && f.tokens[f.open[len(f.open)-1]].Value == "{" && f.roles[i-1].endsOperand && token.Type != punctToken && token.Type != stringToken:
		return depth // a setting, which needs no semicolon
	}
	return depth + 2
}

func (f *formatter) gapBefore(i int) gap {
	if i == 0 {
		return lineBreak
	}
	before, token := f.tokens[i-1], f.tokens[i]
	g := f.breakBefore(i)
	if g == lineBreak && f.roles[i].inline {
		return space
	} else if g != noGap {
		return g
	}
	if f.roles[i].touchesBefore || f.roles[i-1].touchesAfter {
		if wouldMerge(before.Value, token.Value) {
			return space
		}
		if before.Value == "(" && token.Value != ")" && f.hadBreak(i) {
			return optionalBreak
		}
		return noGap
	}
	if f.roles[i].inline {
		return space
	}
	return optionalBreak
}

func (f *formatter) hadBreak(i int) bool {
	return strings.Contains(f.text[SpanOf(f.tokens[i-1]).End:SpanOf(f.tokens[i]).Start], "\n")
}

// breakBefore gives the gap where statements and blocks decide it, and otherwise noGap.
func (f *formatter) breakBefore(i int) gap {
	before, token, top := f.tokens[i-1], f.tokens[i], len(f.open) == 0
	switch {
	case token.EOF(), token.Type == probeToken:
		return lineBreak
	case token.Value == ";", token.Value == ",", before.Value == "{" && token.Value == "}" && f.roles[i].touchesBefore:
		return noGap
	case token.Value == "{" && top && before.Value != "=", token.Type == predicateToken && f.roles[i].touchesAfter:
		return lineBreak
	case before.Value == "{", token.Value == "}", before.Value == ";":
		return lineBreak
	case token.Value == "{", token.Value == "else":
		return space
	case before.Value == "}" && f.roles[i-1].endsStatement:
		return lineBreak
	case top && f.roles[i-1].endsOperand && slices.Contains([]string{"let", "import", "macro", "config"}, token.Value):
		return lineBreak
	}
	return noGap
}

func wouldMerge(a, b string) bool {
	last, first := a[len(a)-1], b[0]
	if (isLetter(last) || isDigit(last) || last == '@') && (isLetter(first) || isDigit(first)) {
		return true
	}
	pair := string([]byte{last, first})
	return pair == "//" || pair == "/*" || slices.Contains(operators, pair)
}
