package check

import (
	"slices"

	"github.com/ktrace/ktrace/lang/internal/syntax"
)

// Before bpftrace 0.22 a variable outlived its block, and scripts of that time assign one in each
// branch of an if and read it afterwards. When a pass meets such a read, the next declares the variable ahead of the if.

// hoistAhead declares what an earlier pass asked of a statement, and notes the statement for this pass.
func (c *checker) hoistAhead(s *syntax.Statement, owner *syntax.Block) {
	if s.Simple == nil {
		return
	}
	if e, isIf := s.Simple.X.(*syntax.If); isIf {
		c.scope.ifs = append(c.scope.ifs, e)
		for _, name := range c.hoisted[e] {
			if c.scope.find(name) == nil {
				c.define(name, e.Span(), owner, nil, nil)
			}
		}
	}
}

// askToHoist looks for an earlier if whose every branch assigns name.
func (c *checker) askToHoist(name string) {
	for s := c.scope; s != nil; s = s.parent {
		for _, e := range slices.Backward(s.ifs) {
			if alwaysAssigns(e, name) && !slices.Contains(c.hoisted[e], name) {
				c.hoisted[e], c.changed = append(c.hoisted[e], name), true
				return
			}
		}
	}
}

// alwaysAssigns reports whether no way through e reaches its end without assigning name.
func alwaysAssigns(e syntax.Expr, name string) bool {
	switch e := e.(type) {
	case *syntax.If:
		return alwaysAssigns(e.Then, name) && alwaysAssigns(e.Else, name)
	case *syntax.Block:
		for _, s := range e.Statements {
			switch {
			case s.Let != nil && s.Let.Name.Value == name:
				return false
			case s.Jump != nil:
				return true
			case s.Simple != nil:
				target, isVariable := s.Simple.X.(*syntax.Variable)
				if isVariable && target.Name == name && s.Simple.Op == "=" || alwaysAssigns(s.Simple.X, name) {
					return true
				}
			}
		}
		return alwaysAssigns(e.Result, name)
	}
	return false
}
