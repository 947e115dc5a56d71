package syntax

import (
	"slices"
	"strings"
)

// A role is what the layout needs to know of a token. A wrong guess costs only a space.
type role struct {
	// partner is the index of the matching bracket.
	partner                     int
	closes                      bool
	touchesBefore, touchesAfter bool
	endsOperand                 bool
	// endsStatement is set on a brace that needs no semicolon after it.
	endsStatement bool
	// inline is set from a probe to the end of its action, if that is in < > on one line.
	inline bool
	// verbatim is set on the parenthesis before arguments whose text may name a record's fields.
	verbatim bool
}

var keywords = strings.Fields("if else for while unroll let return comptime macro import")

func rolesOf(tokens []Token, text string) []role {
	roles := make([]role, len(tokens))
	var open []int
	for i, token := range tokens {
		if closers[token.Value] != "" {
			open = append(open, i)
		} else if slices.Contains([]string{")", "]", "}"}, token.Value) {
			opener := open[len(open)-1]
			open, roles[opener].partner, roles[i].partner, roles[i].closes = open[:len(open)-1], i, opener, true
		}
	}
	labelling := labellingCalls(tokens, roles)
	inPredicate, heading := false, 0
	for i, token := range tokens[:len(tokens)-1] {
		r, next := &roles[i], tokens[i+1]
		var before Token
		if i > 0 {
			before = tokens[i-1]
		}
		afterOperand := i > 0 && roles[i-1].endsOperand
		switch value := token.Value; {
		case token.Type == probeToken:
			heading = i
		case token.Type == predicateToken:
			inPredicate = !inPredicate
			r.touchesAfter, r.touchesBefore = inPredicate, !inPredicate
		case token.Type != punctToken:
			r.endsOperand = !slices.Contains(keywords, value)
		case value == "(" || value == "[":
			r.touchesAfter, r.touchesBefore = true, afterOperand || value == "[" && before.Value == "*"
			r.verbatim = value == "(" && isName(before) && labelling[before.Value] && (i < 2 || tokens[i-2].Value != "macro")
		case value == ")" || value == "]":
			isCast := value == ")" && enclosesType(tokens, roles, r.partner)
			r.touchesBefore, r.touchesAfter, r.endsOperand = true, isCast, !isCast
		case value == "{":
			start, end := SpanOf(token).Start, SpanOf(tokens[r.partner]).Start
			if text[start] == '<' && !strings.Contains(text[start:end], "\n") {
				for j := heading + 1; j <= r.partner; j++ {
					roles[j].inline = true
				}
			}
		case value == "}":
			r.touchesBefore = before.Value == "{" && text[SpanOf(token).Start] == '}'
			r.endsStatement = !slices.Contains([]string{")", "]", "."}, next.Value) && next.Type != predicateToken && (next.Type != punctToken || !startsValue(tokens, roles, r.partner))
			r.endsOperand = !r.endsStatement
		case value == "," || value == ";":
			r.touchesBefore = true
		case value == "." || value == "->" || value == "..":
			r.touchesBefore, r.touchesAfter = true, true
		case value == "++" || value == "--":
			r.touchesBefore, r.touchesAfter, r.endsOperand = afterOperand, !afterOperand, afterOperand
		case value == "*" && endsType(tokens[i+1:]):
			r.touchesBefore = before.Value == "*"
		case value == ":":
			r.touchesBefore = before.Value == "?"
		case value == "!" && afterOperand: // as in a macro's call, name!(…)
			r.touchesBefore, r.touchesAfter = true, true
		case strings.Contains("! ~ - + * &", value) && len(value) == 1:
			r.touchesAfter = !afterOperand
		}
	}
	return roles
}

// labellingCalls gives the names of out, and of the macros too if one of them calls that.
func labellingCalls(tokens []Token, roles []role) map[string]bool {
	macros, calls := map[string]bool{"out": true}, false
	for i, token := range tokens {
		if token.Value != "macro" {
			continue
		}
		macros[tokens[i+1].Value] = true
		if body := i + slices.IndexFunc(tokens[i:], func(t Token) bool { return t.Value == "{" }); body > i {
			calls = calls || slices.ContainsFunc(tokens[body:roles[body].partner], func(t Token) bool { return t.Value == "out" })
		}
	}
	if !calls {
		return map[string]bool{"out": true}
	}
	return macros
}

// enclosesType reports whether a parenthesis opens a cast.
func enclosesType(tokens []Token, roles []role, opener int) bool {
	closer := roles[opener].partner
	first, next := tokens[opener+1], tokens[closer+1]
	if roles[opener].touchesBefore || !isName(first) || next.Value == "{" || next.EOF() {
		return false
	}
	if startsType(first.Value) || tokens[closer-1].Value == "*" {
		return true
	}
	return closer == opener+2 && next.Type != predicateToken && (next.Type != punctToken || next.Value == "(")
}

// endsType reports whether the tokens after a star show it to be a pointer's.
func endsType(after []Token) bool {
	i := slices.IndexFunc(after, func(t Token) bool { return t.Value != "*" })
	return slices.Contains([]string{")", ",", "=", ";", "["}, after[i].Value)
}

// startsValue reports whether a brace opens a block whose value is used, as far as the tokens before it show.
func startsValue(tokens []Token, roles []role, opener int) bool {
	i := opener - 1
	for ; i >= 0 && tokens[i].Value != ";" && tokens[i].Value != "{" && (tokens[i].Value != "}" || tokens[i+1].Value == "else"); i-- {
		if roles[i].closes {
			i = roles[i].partner
		}
	}
	return i+1 != opener && !slices.Contains([]string{"if", "for", "while", "unroll"}, tokens[i+1].Value)
}
