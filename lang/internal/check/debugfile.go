package check

import (
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/lazy"
)

var namesValues = lazy.Regexp(`\b(args|locals)\b`)

// markDebugUses says of each kprobe how far it goes by the kernel's debug file. Most do not, and pay nothing for it.
func (c *checker) markDebugUses() {
	for _, b := range c.blocks {
		i := slices.IndexFunc(b.groups, func(g *group) bool { return g.kind == probe.Kprobe })
		if i < 0 {
			continue
		}
		for n, written := range b.probes {
			if c.probeKind(written.Pattern, written.Span) != probe.Kprobe {
				continue
			}
			use, patterns := probe.NoDebugFile, b.groups[i].patterns
			switch { // these hold too for a probe that is named at load
			case strings.Contains(written.Pattern, "@"):
				use = probe.DebugValues
			case c.config.ProbeInline && c.config.Tool == "" && c.config.CalleesOf == "": // a tool pairs entries with returns
				use = probe.DebugInlined
			}
			for _, p := range patterns {
				if p.span == written.Span {
					use = max(use, c.debugUse(p.Pattern, b))
				}
			}
			for k := range patterns {
				if patterns[k].span == written.Span {
					patterns[k].Debug = use
				}
			}
			b.probes[n].Pattern = use.Mark(written.Pattern)
		}
	}
}

func (c *checker) debugUse(p probe.Pattern, b *block) probe.DebugUse {
	isNamed := func(source diag.Source) bool { return namesValues().MatchString(source.Text) }
	switch {
	case p.Debug != probe.NoDebugFile || p.Wildcard() || p.Name == "":
		return p.Debug
	case p.Offset > 0 || strings.Contains(p.Name, "."):
		if slices.ContainsFunc(c.Sources, isNamed) {
			return probe.DebugValues
		}
	case !c.Portable && !c.isInBTF(p) && !c.toleratesMissing(b):
		return probe.DebugNames
	}
	return probe.NoDebugFile
}

func (c *checker) isInBTF(p probe.Pattern) bool {
	_, found := c.Finder.Kernel().FuncModule(p.Target, p.Name)
	return found
}

// toleratesMissing reports whether a block may list a function under the names that several kernels give it. One is
// often inlined in the other, and a call would count twice.
func (c *checker) toleratesMissing(b *block) bool {
	if c.config.MissingProbes != "" {
		return c.config.MissingProbes != "error"
	}
	return slices.ContainsFunc(b.groups, func(g *group) bool {
		return slices.ContainsFunc(g.patterns, func(p placedPattern) bool {
			return p.Debug == probe.NoDebugFile && (p.Kind != probe.Kprobe || p.Wildcard() || c.isInBTF(p.Pattern))
		})
	})
}
