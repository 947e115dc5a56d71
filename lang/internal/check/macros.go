package check

import (
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/lang/internal/ir"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

// frame is one expansion of a macro, or an action itself, whose macro is nil.
type frame struct {
	macro     *syntax.Macro
	caller    *frame
	depth     int
	expansion *expansion
	// call is the script's call that led here.
	call      diag.Span
	inLibrary bool
	exprs     map[string]closure
	maps      map[string]*mapState
}

// closure is a macro's argument, which is checked anew wherever the macro uses it, in the caller's scope.
type closure struct {
	expr  syntax.Expr
	scope *scope
}

// resolve looks through macro parameters to the expression that the script wrote.
func (c *checker) resolve(e syntax.Expr) closure {
	at := closure{e, c.scope}
	for {
		name, isName := at.expr.(*syntax.Name)
		if !isName {
			return at
		}
		argument, isParameter := at.scope.frame.exprs[name.Name]
		if !isParameter {
			return at
		}
		at = argument
	}
}

// within runs check in a closure's scope.
func within[T any](c *checker, at closure, check func() T) T {
	outer := c.scope
	c.scope = at.scope
	result := check()
	c.scope = outer
	return result
}

// signature has a character for each parameter: $, @, or e for an expression.
func signature(macro *syntax.Macro) string {
	kinds := make([]byte, len(macro.Parameters))
	for i, parameter := range macro.Parameters {
		if kinds[i] = parameter.Name.Value[0]; kinds[i] != '$' && kinds[i] != '@' {
			kinds[i] = 'e'
		}
	}
	return string(kinds)
}

func (c *checker) libraryMacros(name string) []*syntax.Macro {
	if c.library == nil {
		c.library = map[string][]*syntax.Macro{}
		for _, d := range c.Prelude().Declarations {
			c.library[d.Macro.Name.Value] = append(c.library[d.Macro.Name.Value], d.Macro)
		}
	}
	return c.library[name]
}

// overload returns the macro that suits the arguments best, or nil.
func (c *checker) overload(candidates []*syntax.Macro, args []syntax.Expr) *syntax.Macro {
	var best *syntax.Macro
	fewest := len(args) + 1
	for _, macro := range candidates {
		kinds := signature(macro)
		suits := len(kinds) == len(args)
		for i := 0; suits && i < len(args); i++ {
			given := c.resolve(args[i]).expr
			_, isVariable := given.(*syntax.Variable)
			m, isMap := given.(*syntax.Map)
			suits = kinds[i] == 'e' || kinds[i] == '$' && isVariable || kinds[i] == '@' && isMap && m.Key == nil
		}
		if loose := strings.Count(kinds, "e"); suits && loose < fewest {
			best, fewest = macro, loose
		}
	}
	return best
}

func (c *checker) noOverload(span diag.Span, name string, candidates []*syntax.Macro) {
	forms := make([]string, len(candidates))
	for i, macro := range candidates {
		names := make([]string, len(macro.Parameters))
		for j, parameter := range macro.Parameters {
			names[j] = parameter.Name.Value
		}
		forms[i] = name + "(" + strings.Join(names, ", ") + ")"
	}
	c.fail(span, "it is called as "+strings.Join(forms, " or ")+"; a $ parameter takes a variable, and an @ parameter a whole map",
		"%s does not take these arguments", name)
}

func (c *checker) expand(macro *syntax.Macro, site syntax.Expr, args []syntax.Expr, u use) ir.Expr {
	caller := c.scope.frame
	f := &frame{
		macro: macro, caller: caller, depth: caller.depth + 1, call: c.at(site.Span()), inLibrary: macro.Body.Span().Source == PreludeSource,
		expansion: c.expansion(expansionKey{caller: caller.expansion, call: site}), exprs: map[string]closure{}, maps: map[string]*mapState{},
	}
	if c.dead && caller.isExpanding(macro) {
		panic(wait{})
	}
	if f.depth > MaxMacroDepth {
		c.exceed(site.Span(), "macros are nested more than %d deep: %s may call itself without end", MaxMacroDepth, macro.Name.Value)
	}
	inner := &scope{frame: f}
	for i, parameter := range macro.Parameters {
		name, given := parameter.Name.Value, c.resolve(args[i])
		switch name[0] {
		case '$':
			inner.bind(name, within(c, given, func() *varState { return c.variable(given.expr.(*syntax.Variable)) }))
		case '@':
			f.maps[name] = within(c, given, func() *mapState { return c.mapOf(given.expr.(*syntax.Map)) })
		default:
			f.exprs[name] = given
		}
	}
	return within(c, closure{scope: inner}, func() ir.Expr { return c.expr(macro.Body, u) })
}

func (f *frame) isExpanding(macro *syntax.Macro) bool {
	return f != nil && (f.macro == macro || f.caller.isExpanding(macro))
}

// visibleMacros returns the script's macros of a name, which the library's own never see.
func (c *checker) visibleMacros(name string) []*syntax.Macro {
	if c.scope.frame.inLibrary {
		return nil
	}
	return slices.Clip(c.macros[name])
}
