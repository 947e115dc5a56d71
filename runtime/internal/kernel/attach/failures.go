package attach

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/find"
)

// A refusal says why a site cannot be attached.
type refusal struct {
	site, reason, hint string
	// absent is set when the site turns out not to be there, or not to be one that can be probed.
	absent bool
}

func (r *refusal) Error() string {
	return "cannot attach " + strings.TrimSuffix(r.site, ":") + ": " + r.reason
}
func (r *refusal) Hint() string { return r.hint }

// refused names the site in the reason for its failure.
func refused(site *Site, err error) error {
	named := refusal{reason: err.Error()}
	if known := (*refusal)(nil); errors.As(err, &known) {
		named = *known
	}
	named.site = site.Name
	return &named
}

func isAbsence(err error) bool {
	var missing *find.MissingError
	var refused *refusal
	return errors.As(err, &missing) || errors.As(err, &refused) && refused.absent
}

// judge applies missing_probes to the patterns that have no site.
func (p *Plan) judge() error {
	alive := map[int]bool{}
	for _, r := range p.requests {
		alive[r.block] = alive[r.block] || r.failure == nil
	}
	anyAlive := slices.ContainsFunc(p.requests, func(r *request) bool { return r.failure == nil })
	var failures diag.List
	var tolerated []*request
	for _, r := range p.requests {
		policy := p.options.Config.MissingProbes
		switch {
		case r.failure == nil:
		case !anyAlive, policy == "error", policy == "" && (!alive[r.block] || !isAbsence(r.failure)):
			failures = append(failures, p.message(r))
		case policy != "ignore" && !r.reported:
			tolerated = append(tolerated, r)
		}
	}
	if len(failures) > 0 {
		return failures
	}
	for _, r := range tolerated {
		r.reported = true
		p.warn(p.manifest.Sources.Errorf(r.span, "%v; going on without it", r.failure))
	}
	return nil
}

func (p *Plan) message(r *request) *diag.Message {
	message := p.manifest.Sources.Errorf(r.span, "%v", r.failure)
	var hinted interface{ Hint() string }
	if errors.As(r.failure, &hinted) {
		message.Hint = hinted.Hint()
	}
	return message
}

// settle carries the failures of sites over to their patterns, and reports what wildcards leave out.
func (p *Plan) settle() error {
	for _, r := range p.requests {
		failed := failures(r.sites)
		namedFails := slices.ContainsFunc(r.sites, func(site *Site) bool { return site.failure != nil && !site.Copy && site.Placed == nil })
		if r.failure == nil && len(failed) > 0 && (len(failed) == len(r.sites) || namedFails && !r.pattern.Wildcard()) {
			r.failure = commonFailure(r, failed)
		}
	}
	if err := p.judge(); err != nil {
		return err
	}
	for _, r := range p.requests {
		if r.failure == nil && r.pattern.Wildcard() {
			p.reportLeftOut(r)
		}
		if r.failure == nil {
			p.reportCoverage(r)
		}
	}
	return nil
}

// reportCoverage says which calls of a program's functions a pattern misses.
func (p *Plan) reportCoverage(r *request) {
	notes, copies := p.options.Finder.Notes(r.pattern), r.unfitCopies
	if r.pairsCalls {
		notes = slices.DeleteFunc(slices.Clone(notes), func(note string) bool { return strings.Contains(note, "inlined call") }) // the return probe tells
	}
	if !r.pattern.Wildcard() {
		copies = slices.Concat(copies, failures(r.sites))
	}
	for _, err := range copies {
		p.logf("%v", err)
	}
	if len(copies) > 0 {
		what := map[bool]string{true: "the compiler's copies and inlined calls", false: "the places that have the line"}[r.pattern.Source.File == ""]
		notes = append(slices.Clip(notes), fmt.Sprintf("it leaves out %d of %s: %v (-v lists all)", len(copies), what, bare(copies[0])))
	}
	for _, note := range notes {
		p.warn(&diag.Message{Text: r.pattern.Text + ": " + note})
	}
}

// commonFailure names the pattern, not one of its sites, if they all fail alike.
func commonFailure(r *request, failed []error) error {
	first, known := errors.AsType[*refusal](failed[0])
	if !known || len(failed) == 1 || slices.ContainsFunc(failed, func(err error) bool { return bare(err).Error() != first.reason }) {
		return failed[0]
	}
	common := *first
	common.site = r.pattern.Text
	return &common
}

func failures(sites []*Site) (errs []error) {
	for _, site := range sites {
		if site.failure != nil {
			errs = append(errs, site.failure)
		}
	}
	return errs
}

func (p *Plan) reportLeftOut(r *request) {
	unlisted, failed := p.options.Finder.LeftOut(r.pattern), failures(r.sites)
	for _, name := range unlisted {
		p.logf("%s leaves out %s, which cannot be traced", r.pattern, name)
	}
	for _, err := range slices.Concat(failed, r.unfit) {
		p.logf("%v", err)
	}
	var counts []string
	if n := len(unlisted) + len(failed); n > 0 {
		counts = append(counts, fmt.Sprintf("%d that cannot be traced", n))
	}
	if r.unsafe > 0 {
		counts = append(counts, fmt.Sprintf("%d that need --unsafe", r.unsafe))
	}
	if len(r.unfit) > 0 {
		counts = append(counts, fmt.Sprintf("%d whose types do not fit the script", len(r.unfit)))
	}
	if len(counts) > 0 && p.options.Config.MissingProbes != "ignore" {
		p.warn(&diag.Message{Text: fmt.Sprintf("%s: attached %d, and left out %s (-v lists them)",
			r.pattern, len(r.sites)-len(failed), strings.Join(counts, " and "))})
	}
}
