// Package attach puts a compiled script on its probes.
//
// NewPlan expands the script's patterns into numbered sites, and gives each site
// the program of each block that fits it. Attach then picks a mechanism for each
// site, fills the programs' relocations to suit, joins the blocks of one site into one
// program, and loads that once for all the sites that need the same code. A site
// whose mechanism fails tries the next, so the choice never shows in the result.
package attach

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/binary/flow"
)

// Options is what attaching needs to know of a run.
type Options struct {
	Finder *find.Finder
	Config object.Config
	// Parameters and Named are the values of $1 and ${name} in patterns.
	Parameters []string
	Named      map[string]string
	Unsafe     bool
	// Filter, if set, leaves out the sites whose names it does not match, but for begin and end.
	Filter *regexp.Regexp
	// Trials is test or bench to have those probes in place of the usual ones.
	Trials probe.Kind
	// PIDs are the processes of -p, and Child that of -c. Follow takes in their descendants.
	PIDs   []int
	Child  int
	Follow bool
	// InCgroups is set if the programs pass over the processes outside some cgroups.
	InCgroups bool
	// Pauses is set if Probes.Pause may be called. The probes in programs then start paused.
	Pauses bool
	// Omitted lists probes of the script, as they are written, that are left out.
	Omitted []string
	// Command is the program of -c.
	Command string

	// Warn takes warnings, Log what was done, and Progress the count of sites
	// attached so far. Each may be nil, and no two are called at once.
	Warn     func(*diag.Message)
	Log      func(line string)
	Progress func(done, total int)
	// Status, if set, is told where an iterator is pinned.
	Status func(line string)
}

// Site is a place with the programs that run there, in source order.
type Site struct {
	*probe.Site
	// Number is the site's index in Plan.Sites, which its records carry.
	Number   int
	Programs []*object.Program
	// Span is the first pattern that matched it.
	Span diag.Span

	lastBlock int
	// locates is set if a program of it runs its steps.
	locates bool
	// consumed holds the relocations for the arguments that its entry has to copy.
	consumed [probe.MaxConsumed]uint64
	// shortcut leads from a function's entry to its breakpoint.
	shortcut flow.Shortcut
	// failure says why the site is not attached.
	failure error
}

func (s *Site) isUser() bool { return s.Kind.Traits().User }

// A request is one pattern of one block.
type request struct {
	pattern probe.Pattern
	span    diag.Span
	block   int
	sites   []*Site
	// unfit says, for each site that matches but has other types than the script needs, how they differ.
	unfit []error
	// pairsCalls is set if it has left out the inlined calls on purpose.
	pairsCalls bool
	// unsafe counts the sites of a wildcard that need --unsafe.
	unsafe int
	// unfitCopies is the same for the copies of a function, which never fail a pattern that has other sites.
	unfitCopies []error
	// failure says why the pattern has no site. It is reported once.
	failure  error
	reported bool
}

// Plan is the sites of a script on this machine.
type Plan struct {
	// Sites has those of begin, end, interval and self blocks in source order.
	Sites []*Site

	manifest *object.Manifest
	options  Options
	requests []*request
	byPlace  map[place]*Site
}

type place struct {
	name, target string
	offset       uint64
}

// NewPlan finds the sites of a script. It changes nothing in the kernel. Its errors are a diag.List.
func NewPlan(manifest *object.Manifest, options Options) (*Plan, error) {
	p := &Plan{manifest: manifest, options: options, byPlace: map[place]*Site{}}
	var skipped probe.Kind
	for block := range manifest.Blocks {
		for _, written := range manifest.Blocks[block].Probes {
			if options.leavesOut(manifest, written.Pattern) {
				continue
			}
			for _, text := range probe.Expand(written.Pattern, options.Parameters, options.Named) {
				pattern, err := probe.Parse(text)
				if isForOtherKind(manifest, written.Pattern, text) {
					continue
				}
				if err != nil {
					return nil, diag.List{manifest.Sources.Errorf(written.Span, "%s: %v", text, err)}
				}
				if !options.runs(pattern.Kind) {
					skipped = pattern.Kind
					continue
				}
				r := &request{pattern: pattern, span: written.Span, block: block}
				r.failure = p.expand(r)
				p.requests = append(p.requests, r)
			}
		}
	}
	if err := p.judge(); err != nil {
		return nil, err
	}
	if options.Trials != "" && !slices.ContainsFunc(p.requests, func(r *request) bool { return r.pattern.Kind == options.Trials }) {
		return nil, diag.List{&diag.Message{Text: fmt.Sprintf("the script has no %s probes", options.Trials)}}
	}
	if len(p.requests) == 0 && skipped != "" {
		return nil, diag.List{&diag.Message{Text: fmt.Sprintf("the script has only %s probes", skipped), Hint: "run them with --" + string(skipped)}}
	}
	if options.Filter != nil && !slices.ContainsFunc(p.Sites, func(site *Site) bool { return !isBeginOrEnd(site.Kind) }) {
		return nil, diag.List{&diag.Message{Text: fmt.Sprintf("none of the script's probes matches the filter %q", options.Filter)}}
	}
	if limit := options.Config.MaxProbes; limit > 0 && len(p.Sites) > limit {
		message := &diag.Message{Text: fmt.Sprintf("the script has %d probes, and max_probes allows %d", len(p.Sites), limit)}
		return nil, diag.List{message.WithHint("narrow its wildcards, or raise max_probes")}
	}
	p.warnOf32BitCalls()
	return p, nil
}

// isForOtherKind lets a script give one option to both kprobe: and uprobe:, and have each value go to the kind that it names.
func isForOtherKind(manifest *object.Manifest, written, expanded string) bool {
	kindName, option, _ := strings.Cut(written, ":")
	kind, _ := probe.LookupKind(kindName)
	hasOther := func(block object.Block) bool {
		return slices.ContainsFunc(block.Probes, func(other object.Probe) bool {
			otherName, otherOption, _ := strings.Cut(other.Pattern, ":")
			otherKind, _ := probe.LookupKind(otherName)
			return otherOption == option && otherKind.Traits().Function && otherKind.Traits().User != kind.Traits().User
		})
	}
	if !strings.HasPrefix(option, "${") || !kind.Traits().Function || !slices.ContainsFunc(manifest.Blocks, hasOther) {
		return false
	}
	return find.NamesProgram(expanded[len(kindName)+1:]) != kind.Traits().User
}

// leavesOut lets a tool's own code do without some probes, by listing them or by leaving the option that names them empty.
func (o *Options) leavesOut(manifest *object.Manifest, written string) bool {
	return slices.Contains(o.Omitted, written) || o.Config.Tool != "" && slices.ContainsFunc(manifest.Options, func(option object.Option) bool {
		return o.Named[option.Name] == "" && strings.Contains(written, "${"+option.Name+"}")
	})
}

func (o *Options) runs(kind probe.Kind) bool {
	if o.Trials != "" {
		return kind == o.Trials || isBeginOrEnd(kind)
	}
	return kind != probe.Test && kind != probe.Bench
}

func isBeginOrEnd(kind probe.Kind) bool { return kind == probe.Begin || kind == probe.End }

func (p *Plan) expand(r *request) error {
	sites, err := p.options.Finder.Sites(r.pattern)
	if err != nil {
		return err
	}
	for _, found := range sites {
		if filter := p.options.Filter; filter != nil && !isBeginOrEnd(found.Kind) && !filter.MatchString(found.Name) {
			continue
		}
		found, program, err := p.fit(&p.manifest.Blocks[r.block], found)
		switch {
		case program != nil && program.PairsCalls && found.Copy && found.Inside:
			r.pairsCalls = true
			continue
		case err != nil && found.Copy:
			r.unfitCopies = append(r.unfitCopies, refused(&Site{Site: found}, err))
			continue
		case err != nil && found.Unsafe != "" && r.pattern.Wildcard() && !p.options.Unsafe:
			r.unsafe++
			p.logf("%v", refused(&Site{Site: found}, err))
			continue
		case err != nil:
			r.unfit = append(r.unfit, refused(&Site{Site: found}, err))
			continue
		}
		site := p.siteAt(found, r.span)
		if len(site.Programs) == 0 || site.lastBlock != r.block {
			site.Programs, site.lastBlock = append(site.Programs, program), r.block
		}
		r.sites = append(r.sites, site)
	}
	if len(r.unfit) > 0 && (len(r.sites) == 0 || !r.pattern.Wildcard()) {
		return r.unfit[0]
	}
	if len(r.sites) == 0 && r.unsafe > 0 {
		return &refusal{site: r.pattern.Text, reason: "each function that it matches needs --unsafe", hint: "-v says why"}
	}
	if len(r.sites) == 0 && len(r.unfitCopies) > 0 {
		return r.unfitCopies[0]
	}
	return nil
}

// siteAt returns the one site of a place. What ktrace runs itself is a site of its own each time.
func (p *Plan) siteAt(found *probe.Site, span diag.Span) *Site {
	key := place{found.Name, found.Target, found.Offset}
	site := p.byPlace[key]
	if site == nil || found.Kind.Traits().Shape == probe.None {
		site = &Site{Site: found, Number: len(p.Sites), Span: span}
		p.Sites, p.byPlace[key] = append(p.Sites, site), site
	}
	return site
}

func (p *Plan) warn(message *diag.Message) {
	if message.Warning = true; p.options.Warn != nil {
		p.options.Warn(message)
	}
}

func (p *Plan) logf(format string, args ...any) {
	if p.options.Log != nil {
		p.options.Log(fmt.Sprintf(format, args...))
	}
}
