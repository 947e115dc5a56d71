package find

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ktypes"
)

func (f *Finder) tracepoints(p probe.Pattern) (found match, err error) {
	if named := (ktypes.Event{Category: p.Target, Name: p.Name}); !p.Wildcard() {
		if _, err := f.kernel.EventID(named); err == nil {
			return only(f.tracepointSite(named)), nil
		}
	}
	events, err := f.kernel.Events()
	if err != nil {
		return match{}, err
	}
	for _, event := range events {
		if event.Category == "" && p.Target != probe.SyscallCategory && mayBeIn(p, event.Name) {
			event.Category = p.Target
		}
		if event.Category != "" && probe.Match(p.Target, event.Category) && probe.Match(p.Name, event.Name) {
			found.sites = append(found.sites, f.tracepointSite(event))
		}
	}
	if len(found.sites) == 0 {
		return found, missingTracepoint(p, events)
	}
	return sorted(found), nil
}

// mayBeIn guesses whether an event whose category is unknown is in the pattern's.
func mayBeIn(p probe.Pattern, event string) bool {
	return p.Name != "*" || p.Target == "*" || strings.Contains(event, strings.Trim(p.Target, "*"))
}

func sorted(found match) match {
	slices.SortStableFunc(found.sites, func(a, b *probe.Site) int { return strings.Compare(a.Name, b.Name) })
	return found
}

func (f *Finder) tracepointSite(event ktypes.Event) *probe.Site {
	site := &probe.Site{Kind: probe.Tracepoint, Target: event.Category, Symbol: event.Name}
	site.Name = "tracepoint:" + event.Category + ":" + event.Name
	return site.WithSignature(func() (*probe.Signature, error) { return f.kernel.EventSignature(event) })
}

func missingTracepoint(p probe.Pattern, events []ktypes.Event) error {
	err := &MissingError{Reason: fmt.Sprintf("the kernel has no tracepoint %q", p.Target+":"+p.Name)}
	if p.Wildcard() {
		err.Reason = fmt.Sprintf("the kernel has no tracepoint that matches %q", p.Target+":"+p.Name)
	}
	err.hint = func() string {
		var names, near []string
		for _, event := range events {
			names = append(names, event.Name)
		}
		for _, name := range append([]string{p.Name}, diag.Near(p.Name, slices.Values(names), 3)...) {
			if i := slices.Index(names, name); i >= 0 {
				near = append(near, strconv.Quote(cmp.Or(events[i].Category, p.Target)+":"+name))
			}
		}
		if len(near) == 0 {
			return "list what there is with: ktrace -l 'tracepoint:*'"
		}
		return "did you mean " + strings.Join(near, " or ") + "?"
	}
	return err
}

func (f *Finder) rawTracepoints(p probe.Pattern) (found match, err error) {
	if err := f.kernel.Check(); err != nil {
		return match{}, err
	}
	var known []string
	for module, name := range f.kernel.RawTracepoints {
		known = append(known, name)
		if !probe.Match(p.Name, name) || !fits(p.Target, module) {
			continue
		}
		site := &probe.Site{Name: "rawtracepoint:" + module + ":" + name, Kind: p.Kind, Target: module, Symbol: name}
		site.WithSignature(func() (*probe.Signature, error) { return f.kernel.RawTracepointSignature(module, name) })
		if found.sites = append(found.sites, site); !p.Wildcard() {
			break
		}
	}
	if len(found.sites) == 0 {
		return found, missing(p, "the kernel", "raw tracepoint", slices.Values(known))
	}
	return sorted(found), nil
}

func (f *Finder) iterators(p probe.Pattern) (found match, err error) {
	if err := f.kernel.Check(); err != nil {
		return match{}, err
	}
	known := f.kernel.Iterators()
	for _, name := range known {
		if probe.Match(p.Name, name) {
			site := &probe.Site{Name: "iter:" + name, Kind: p.Kind, Symbol: name, Target: p.Target}
			site.WithSignature(func() (*probe.Signature, error) { return f.kernel.IteratorSignature(name) })
			found.sites = append(found.sites, site)
		}
	}
	if len(found.sites) == 0 {
		return found, missing(p, "the kernel", "iterator", slices.Values(known))
	}
	return found, nil
}

func counters(p probe.Pattern) (found match, err error) {
	for _, counter := range probe.Counters(p.Kind) {
		name := counter.Name
		if p.Name == counter.Alias {
			name = counter.Alias
		}
		if !probe.Match(p.Name, name) {
			continue
		}
		site := &probe.Site{Name: fmt.Sprintf("%s:%s:", p.Kind, name), Kind: p.Kind, Symbol: counter.Name, ID: counter.Config}
		if site.Count = cmp.Or(p.Count, counter.DefaultCount); p.Count > 0 {
			site.Name += fmt.Sprint(p.Count)
		}
		found.sites = append(found.sites, site)
	}
	if len(found.sites) == 0 {
		return found, missing(p, "the kernel", string(p.Kind)+" event", slices.Values([]string{}))
	}
	return found, nil
}
