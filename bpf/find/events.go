package find

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/find/tracefs"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ktypes"
)

// events finds the hooks that the kernel declares: tracepoints, raw tracepoints and iterators.
type events struct {
	kernel *ktypes.Kernel
	tf     *tracefs.FS
}

func (e *events) tracepoints(p probe.Pattern) (found match, err error) {
	if named := (tracefs.Event{Category: p.Target, Name: p.Name}); !p.Wildcard() {
		if _, err := e.tf.EventID(named); err == nil {
			return only(e.tracepointSite(named)), nil
		}
	}
	events, err := e.tf.Events()
	if err != nil {
		return match{}, err
	}
	for _, event := range events {
		if event.Category == "" && p.Target != probe.SyscallCategory && mayBeIn(p, event.Name) {
			event.Category = p.Target
		}
		if event.Category != "" && probe.Match(p.Target, event.Category) && probe.Match(p.Name, event.Name) {
			found.sites = append(found.sites, e.tracepointSite(event))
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

func (e *events) tracepointSite(event tracefs.Event) *probe.Site {
	site := &probe.Site{Kind: probe.Tracepoint, Target: event.Category, Symbol: event.Name}
	site.Name = "tracepoint:" + event.Category + ":" + event.Name
	return site.WithSignature(func() (*probe.Signature, error) { return e.tf.EventSignature(event) })
}

func missingTracepoint(p probe.Pattern, events []tracefs.Event) error {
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

func (e *events) rawTracepoints(p probe.Pattern) (found match, err error) {
	if err := e.kernel.Check(); err != nil {
		return match{}, err
	}
	var known []string
	for module, name := range e.kernel.RawTracepoints {
		known = append(known, name)
		if !probe.Match(p.Name, name) || !fits(p.Target, module) {
			continue
		}
		site := &probe.Site{Name: "rawtracepoint:" + module + ":" + name, Kind: p.Kind, Target: module, Symbol: name}
		site.WithSignature(func() (*probe.Signature, error) { return e.rawSignature(module, name) })
		if found.sites = append(found.sites, site); !p.Wildcard() {
			break
		}
	}
	if len(found.sites) == 0 {
		return found, missing(p, "the kernel", "raw tracepoint", slices.Values(known))
	}
	return sorted(found), nil
}

func (e *events) rawSignature(module, name string) (*probe.Signature, error) {
	prototype, err := e.kernel.RawTracepoint(module, name)
	if err != nil {
		return nil, err
	}
	signature := probe.Sequence(prototype)
	signature.Return = nil
	return signature, nil
}

func (e *events) iteratorSignature(name string) (*probe.Signature, error) {
	context, err := e.kernel.IteratorContext(name)
	if context == nil {
		return nil, err
	}
	return &probe.Signature{Args: context}, nil
}

func (e *events) iterators(p probe.Pattern) (found match, err error) {
	if err := e.kernel.Check(); err != nil {
		return match{}, err
	}
	known := e.kernel.Iterators()
	for _, name := range known {
		if probe.Match(p.Name, name) {
			site := &probe.Site{Name: "iter:" + name, Kind: p.Kind, Symbol: name, Target: p.Target}
			site.WithSignature(func() (*probe.Signature, error) { return e.iteratorSignature(name) })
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
