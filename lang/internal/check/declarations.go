package check

import (
	"slices"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

func (c *checker) declarations() {
	c.instance, c.nameSize = &instance{}, shortName
	for i, file := range c.Files {
		for _, d := range file.Declarations {
			c.attempt(func() {
				switch {
				case d.Config != nil:
					c.declareConfig(d.Config, i == len(c.Files)-1)
				case d.Map != nil:
					c.declareMap(d.Map)
				case d.Macro != nil:
					c.declareMacro(d.Macro)
				case d.Action != nil:
					c.declareBlock(d.Action)
				}
			})
		}
	}
	var err error
	if c.config, err = object.ResolveConfig(c.settings, c.Getenv); err != nil {
		c.report(&diag.Message{Text: err.Error()})
	}
	c.markDebugUses()
	if len(c.blocks) == 0 && len(c.errors) == 0 {
		c.report(c.message(diag.Span{}, "try: begin { print(\"hello\"); exit() }", "the script has no probes"))
	}
}

func (c *checker) declareConfig(config *syntax.Config, inScript bool) {
	switch span := syntax.SpanOf(config.Keyword); {
	case !inScript:
		c.fail(span, "move it to the importing script", "an imported file cannot have a config block")
	case c.settings != nil:
		c.fail(span, "", "a script has only one config block")
	}
	c.settings = map[string]string{}
	for _, setting := range config.Settings {
		name := object.ConfigName(setting.Name.Value)
		if known := object.ConfigNames(); !slices.Contains(known, name) {
			c.fail(syntax.SpanOf(setting.Name), diag.Suggest(name, slices.Values(known), 1), "there is no config variable %q", setting.Name.Value)
		}
		var value string
		switch e := setting.Value.(type) {
		case *syntax.Int:
			value = strconv.FormatUint(e.Value, 10)
		case *syntax.String:
			value = e.Value
		case *syntax.Name:
			value = e.Name
		default:
			c.fail(e.Span(), "", "expected a number, a string or a word")
		}
		if _, err := object.ResolveConfig(map[string]string{name: value}, nil); err != nil {
			c.fail(setting.Value.Span(), "", "%v", err)
		}
		c.settings[name] = value
	}
}

func (c *checker) declareMap(d *syntax.MapLet) {
	const maxEntries = 1 << 30
	// Updates are atomic, so the per-CPU kinds need no storage of their own.
	kinds := []string{"hash", "lruhash", "percpuhash", "percpulruhash"}
	span := syntax.SpanOf(d.Name)
	if c.maps[d.Name.Value] != nil {
		c.fail(span, "", "%s is declared twice", d.Name.Value)
	}
	if !slices.Contains(kinds, d.Kind.Value) {
		c.fail(syntax.SpanOf(d.Kind), "the kinds are "+strings.Join(kinds, ", "), "there is no kind of map named %q", d.Kind.Value)
	}
	size, isInt := d.Size.(*syntax.Int)
	if !isInt || size.Value == 0 || size.Value > maxEntries {
		c.fail(d.Size.Span(), "", "a map's size is a number from 1 to %d", maxEntries)
	}
	m := c.mapNamed(d.Name.Value, span)
	m.Entries, m.LRU = int(size.Value), strings.Contains(d.Kind.Value, "lru")
}

func (c *checker) declareMacro(macro *syntax.Macro) {
	name := macro.Name.Value
	for i, parameter := range macro.Parameters {
		if slices.ContainsFunc(macro.Parameters[:i], func(p *syntax.MacroParameter) bool { return p.Name.Value == parameter.Name.Value }) {
			c.fail(syntax.SpanOf(parameter.Name), "", "macro %s has two parameters named %s", name, parameter.Name.Value)
		}
	}
	for _, other := range c.macros[name] {
		if signature(other) == signature(macro) {
			c.fail(syntax.SpanOf(macro.Name), "", "macro %s is already defined with such parameters, at %s", name, c.Sources.Place(syntax.SpanOf(other.Name)))
		}
	}
	c.macros[name] = append(c.macros[name], macro)
}

// The room for the names that probe and func give. Paths and C++ names need more.
const (
	shortName = 128
	longName  = 512
)

func (c *checker) declareBlock(action *syntax.Action) {
	b := &block{Action: action, index: len(c.blocks)}
	for _, p := range action.Probes {
		text, span := p.Text.Value, syntax.SpanOf(p.Text)
		b.probes = append(b.probes, object.Probe{Pattern: text, Span: span})
		kind := c.probeKind(text, span)
		if kind.Traits().User {
			c.nameSize = longName
		}
		g := b.group(kind)
		if strings.Contains(text, "${") || c.Portable && strings.Contains(text, "$") {
			if g.open = true; kind == probe.Iter && strings.Count(text, ":") > 1 {
				g.pinned = true
			}
			continue
		}
		for _, expanded := range probe.Expand(text, c.Parameters, nil) {
			pattern, err := probe.Parse(expanded)
			if err != nil {
				c.fail(span, "", "%v", err)
			}
			if kind == probe.Iter && pattern.Target != "" {
				if g.pinned = true; len(action.Probes) > 1 {
					c.fail(span, "", "a pinned iterator needs a block of its own")
				}
			}
			g.patterns = append(g.patterns, placedPattern{pattern, span})
		}
	}
	c.blocks = append(c.blocks, b)
}

func (c *checker) probeKind(text string, span diag.Span) probe.Kind {
	name, _, _ := strings.Cut(text, ":")
	if !c.Portable {
		name, _, _ = strings.Cut(probe.Expand(name, c.Parameters, nil)[0], ":")
	}
	name, _, _ = strings.Cut(name, "@")
	kind, known := probe.LookupKind(name)
	switch {
	case known:
	case name == "asyncwatchpoint" || name == "aw":
		c.fail(span, "use watchpoint:ADDRESS:LENGTH:MODE", "%s: probes are not supported", name)
	default:
		hint := diag.Suggest(name, slices.Values(probe.KindNames()), 1)
		if hint == "" {
			hint = "the kinds are " + strings.Join(probe.KindNames(), ", ")
		}
		c.fail(span, hint, "there is no kind of probe named %q", name)
	}
	return kind
}
