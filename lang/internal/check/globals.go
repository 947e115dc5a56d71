package check

import (
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/lang/internal/builtin"
	"github.com/ktrace/ktrace/lang/internal/ir"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

// programVariable reads the global variable that a bare name stands for, or returns nil if the traced program has none.
func (c *checker) programVariable(e *syntax.Name) ir.Expr {
	var site *probe.Site
	if c.instance.Kind.Traits().User {
		if c.findSites(c.instance.group); c.instance.group.open || len(c.instance.group.sites) == 0 {
			return nil
		}
		site = c.site()
	}
	if !c.Finder.Programs().HasGlobal(site, e.Name) {
		return nil
	}
	if site != nil {
		// In the program's source the name would mean the nearer one.
		signature, _ := site.Signature() // without one there is none
		for holder, values := range map[string]*probe.Signature{"args": signature, "locals": localsOf(signature)} {
			if _, has := values.Arg(e.Name); has || values != nil && values.Unavailable[e.Name] != "" {
				c.fail(e.Span(), `write `+holder+`.`+e.Name+` or global("`+e.Name+`")`, "%s is both a global variable and one of %s", e.Name, holder)
			}
		}
	}
	return builtin.Global(&call{c: c, syntax: &syntax.Call{}, span: c.at(e.Span()), use: used}, "", e.Name)
}

func localsOf(signature *probe.Signature) *probe.Signature {
	if signature == nil {
		return nil
	}
	return signature.Locals
}
