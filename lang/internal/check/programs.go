package check

import (
	"slices"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/lang/internal/ir"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

// block is an action and its probes.
type block struct {
	*syntax.Action
	index  int
	probes []object.Probe
	groups []*group
}

// group is a block's probes of one kind.
type group struct {
	kind     probe.Kind
	patterns []placedPattern
	// open is set when some of the probes are named only at load.
	open bool
	// pinned is set for an iterator that outlives ktrace.
	pinned bool
	// sites is filled only if the action depends on them, since finding them takes time.
	sites   []placedSite
	found   bool
	missing *diag.Message
}

type placedPattern struct {
	probe.Pattern
	span diag.Span
}

type placedSite struct {
	*probe.Site
	// wildcard is set if the site can be left out: the script has not named just this one.
	wildcard bool
}

// instance is a block being checked for one site. Its program serves every
// other site that gives the same answers to what the check asked.
type instance struct {
	ir.Program
	block *block
	group *group
	// site is nil until the check asks for one.
	site *placedSite
	// unfit is set when the site lacks what the action uses; incomplete, when a statement was put off.
	unfit, incomplete bool
}

func (b *block) group(kind probe.Kind) *group {
	for _, g := range b.groups {
		if g.kind == kind {
			return g
		}
	}
	b.groups = append(b.groups, &group{kind: kind})
	return b.groups[len(b.groups)-1]
}

func (c *checker) block(b *block) {
	for _, g := range b.groups {
		c.group(b, g)
	}
}

// group checks an action once for each set of types that its sites have.
func (c *checker) group(b *block, g *group) {
	var remaining []placedSite
	var leftOut diag.List
	programs := len(c.programs)
	for first := true; first || len(remaining) > 0; first = false {
		in := &instance{Program: ir.Program{Block: b.index, Kind: g.kind, Pinned: g.pinned}, block: b, group: g}
		if !first {
			in.site = &remaining[0]
		}
		earlier, waits := c.errors, len(c.waits)
		c.errors = nil
		c.program(in)
		if first && len(in.Needs) > 0 {
			remaining = slices.Clone(g.sites)
		}
		named := false
		remaining = slices.DeleteFunc(remaining, func(site placedSite) bool {
			served := in.serves(site)
			named = named || served && !site.wildcard
			return served
		})
		found := c.errors
		c.errors = earlier
		switch {
		case in.unfit && !named:
			leftOut = slices.Concat(leftOut, found)[:1]
			c.waits = c.waits[:waits]
		case len(found) > 0:
			for _, m := range found {
				c.report(m)
			}
			return
		case g.found && len(g.sites) == 0:
			c.waits = c.waits[:waits]
		case !in.incomplete:
			c.programs = append(c.programs, &in.Program)
		}
	}
	if len(leftOut) > 0 && len(c.programs) == programs && len(c.waits)+len(c.unsettled) == 0 {
		c.report(leftOut[0])
	}
}

func (in *instance) serves(site placedSite) bool {
	return (&object.Program{Needs: in.Needs}).FitsSite(site.Site) == nil
}

func (c *checker) program(in *instance) {
	key := expansionKey{group: in.group}
	if in.site != nil {
		key.site = in.site.Site
	}
	c.place = place{instance: in, scope: &scope{frame: &frame{expansion: c.expansion(key)}}}
	var condition ir.Expr
	if predicate := in.block.Predicate; predicate != nil {
		c.attempt(func() { condition = &ir.At{X: c.condition(predicate), Span: predicate.Span()} })
	}
	c.attempt(func() {
		if in.Kind == probe.Bench {
			in.Body = c.repeated(probe.BenchRounds, in.block.Body)
		} else {
			in.Body = c.expr(in.block.Body, discarded)
		}
	})
	if condition != nil {
		in.Body = &ir.If{Typed: ir.Typed{T: ir.VoidType}, Condition: condition, Then: in.Body}
		if in.Stacks&object.UsesUserAddresses != 0 && ir.HoldsOnlyInCommand(condition) {
			in.Stacks |= object.OnlyInCommand
		}
	}
}

// site returns the site that the program is checked for, or nil if sites are chosen at load.
func (c *checker) site() *probe.Site {
	in := c.instance
	if in.group.open {
		return nil
	}
	if in.site == nil {
		if c.findSites(in.group); len(in.group.sites) == 0 {
			c.noSites()
		}
		in.site = &in.group.sites[0]
	}
	return in.site.Site
}

func (c *checker) findSites(g *group) {
	if g.found {
		return
	}
	g.found = true
	for _, pattern := range g.patterns {
		sites, err := c.Finder.Sites(pattern.Pattern)
		if err != nil && g.missing == nil {
			g.missing = c.message(pattern.span, find.HintOf(err), "%v", err)
		}
		for _, site := range sites {
			g.sites = append(g.sites, placedSite{site, pattern.Wildcard() || site.Copy})
		}
	}
}

// noSites abandons a statement that needs the types of probes that do not exist. Where
// the block can do without them it is left out, and the runtime says which were missing.
func (c *checker) noSites() {
	tolerated := c.config.MissingProbes == "warn" || c.config.MissingProbes == "ignore"
	for _, other := range c.instance.block.groups {
		c.findSites(other)
		tolerated = tolerated || len(other.sites) > 0 && c.config.MissingProbes == ""
	}
	if missing := c.instance.group.missing; !tolerated && missing != nil {
		panic(missing)
	}
	panic(wait{})
}

// signature returns the site's types, or nil, and notes that the program depends on the one named.
func (c *checker) signature(need string) *probe.Signature {
	signature, _ := c.site().Signature() // args reports why there is none
	c.need(object.NeedOf(signature, need))
	return signature
}

func (c *checker) need(need object.Need) {
	if !c.dead && !slices.Contains(c.instance.Needs, need) {
		c.instance.Needs = append(c.instance.Needs, need)
	}
}

// needFact notes that the program depends on what a name means at its site, if another site could mean something else.
func (c *checker) needFact(key string) {
	if site := c.site(); len(c.instance.group.sites) > 1 {
		c.need(object.Need{Name: object.NeedFact + key, Shape: site.Fact(key)})
	}
}

func (c *checker) unfit(span diag.Span, hint, format string, args ...any) {
	c.instance.unfit = c.instance.unfit || !c.dead
	c.fail(span, hint, format, args...)
}
