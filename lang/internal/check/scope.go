package check

import (
	"maps"
	"slices"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/lang/internal/ir"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

// scope is a block's variables. Its parents end at the start of a macro or an action.
type scope struct {
	parent *scope
	frame  *frame
	vars   map[string]*varState
	block  *ir.Block
	// ifs has the if statements so far.
	ifs []*syntax.If
}

// expansion is one path through the script's macro calls. It is the same in every pass, so it tells variables apart.
type expansion struct{ _ byte }

type expansionKey struct {
	group *group
	site  *probe.Site

	caller *expansion
	call   syntax.Expr
}

func (c *checker) expansion(key expansionKey) *expansion {
	if c.expansions[key] == nil {
		c.expansions[key] = &expansion{}
	}
	return c.expansions[key]
}

type varKey struct {
	expansion *expansion
	block     *syntax.Block
	name      string
}

// varState is a variable, whose Type is nil until something is assigned to it.
type varState struct {
	ir.Var
	// fixed is set when the script or a loop gave the type.
	fixed     bool
	assigning bool
}

func (c *checker) enter(block *ir.Block) {
	c.scope = &scope{parent: c.scope, frame: c.scope.frame, block: block}
}

func (s *scope) find(name string) *varState {
	for ; s != nil; s = s.parent {
		if v := s.vars[name]; v != nil {
			return v
		}
	}
	return nil
}

func (s *scope) bind(name string, v *varState) {
	if s.vars == nil {
		s.vars = map[string]*varState{}
	}
	s.vars[name] = v
}

// declare makes a variable of the innermost scope, which is that of owner.
func (c *checker) declare(name string, span diag.Span, owner *syntax.Block) *varState {
	if c.scope.find(name) != nil {
		c.fail(span, "assign to it, or choose another name", "%s is already declared", name)
	}
	key := varKey{c.scope.frame.expansion, owner, name}
	if c.vars[key] == nil {
		c.vars[key] = &varState{Var: ir.Var{Name: name}}
	}
	c.instance.Vars++
	c.scope.bind(name, c.vars[key])
	return c.vars[key]
}

// hidden makes a variable that the script cannot name, for a value that must be evaluated once.
func (c *checker) hidden(block *ir.Block, name string, value ir.Expr) ir.Expr {
	v := &ir.Var{Name: name, Type: value.Type()}
	c.instance.Vars++
	block.Vars = append(block.Vars, v)
	block.Statements = append(block.Statements, &ir.Assign{Var: v, Value: value})
	return &ir.Get{Var: v}
}

func (c *checker) variable(e *syntax.Variable) *varState {
	v := c.scope.find(e.Name)
	if v == nil {
		c.askToHoist(e.Name)
		var visible []string
		for s := c.scope; s != nil; s = s.parent {
			visible = slices.AppendSeq(visible, maps.Keys(s.vars))
		}
		hint := diag.Suggest(e.Name, slices.Values(visible), 1)
		if hint == "" {
			hint = "a variable lasts to the end of the block that first assigns it: declare it further out with let " + e.Name
		}
		c.fail(e.Span(), hint, "%s is not defined here", e.Name)
	}
	return v
}

func (c *checker) read(v *varState, span diag.Span) ir.Expr {
	c.inferred++
	if v.Type == nil {
		span = c.at(span)
		panic(wait{
			circular: v.assigning,
			assume:   func() bool { return assumeZero(&v.Type) },
			message:  func() *diag.Message { return c.message(span, "", "the type of %s cannot be worked out", v.Name) },
		})
	}
	return &ir.Get{Var: &v.Var}
}

func assumeZero(t **ir.Type) bool {
	if *t != nil {
		return false
	}
	*t = zeroType()
	return true
}

// widen makes *held a type that also holds t, and reports whether there is one.
func (c *checker) widen(held **ir.Type, t *ir.Type) bool {
	if *held != nil {
		t = ir.Unify(*held, t)
	}
	if t != nil && t != *held {
		*held, c.changed = t, true
	}
	return t != nil
}

// asSymbol lets func, which is a string, share a place with a ksym or a usym. It returns the value to store there.
func (c *checker) asSymbol(held **ir.Type, x ir.Expr) ir.Expr {
	isSymbol := func(t *ir.Type) bool {
		return t.Kind == ir.Marked && (t.Mark == typetag.Ksym || t.Mark == typetag.Usym)
	}
	switch call, isCall := x.(*ir.Call); {
	case *held == nil:
	case isCall && call.Symbol != nil && isSymbol(*held):
		return call.Symbol()
	case (*held).Kind == ir.String && isSymbol(x.Type()):
		*held, c.changed = x.Type(), true // the next pass refuses any other string
	}
	return x
}
