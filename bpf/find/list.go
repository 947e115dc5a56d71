package find

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/btf/typetag"
)

// An Entry is one result of a search: a probe or a type.
type Entry struct {
	Name string
	// Source is the text of a probe's line, if its file is there.
	Source string
	// Details returns a probe's arguments, one a line, or a type's definition.
	Details func() []string
	// IsType is set when the details repeat the name.
	IsType bool

	line int
}

// lister answers the searches of List.
type lister struct {
	*Finder
	sources *memo[string, []string]
}

// List searches for probes or types. It is more lenient than a script: it takes
// "struct name", several patterns with commas between them, a pattern that
// stops early, and a glob with no kind or with a wildcard in its kind.
func (f *Finder) List(search string) (entries []Entry, err error) {
	l := lister{f, &memo[string, []string]{}}
	var failure error
	for _, text := range probe.Split(search, ',') {
		if words := strings.Fields(text); len(words) == 2 && slices.Contains([]string{"struct", "union", "enum", "typedef"}, words[0]) {
			types, err := l.listTypes(words[0], words[1])
			if err != nil {
				return nil, err
			}
			entries = append(entries, types...)
			continue
		}
		sites, err := l.search(strings.TrimSpace(text))
		if missing := (*MissingError)(nil); err != nil && !errors.As(err, &missing) {
			return nil, err
		}
		failure = cmp.Or(failure, err)
		for _, site := range sites {
			entries = append(entries, Entry{
				Name: listedName(site), Source: l.sourceText(site), Details: func() []string { return describe(site) }, line: site.Source.Line,
			})
		}
	}
	if len(entries) == 0 {
		return nil, failure
	}
	file := func(e Entry) string {
		if e.line == 0 {
			return e.Name
		}
		return strings.TrimRight(e.Name, "0123456789")
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return cmp.Or(strings.Compare(file(a), file(b)), a.line-b.line) })
	return slices.CompactFunc(entries, func(a, b Entry) bool { return a.Name == b.Name }), nil
}

// listedName shows the module of a kprobe, which the probe builtin shows only if the script names it.
func listedName(site *probe.Site) string {
	if (site.Kind == probe.Kprobe || site.Kind == probe.Kretprobe) && site.Target != ktypes.Core && strings.Count(site.Name, ":") == 1 && site.Source.File == "" {
		return strings.Replace(site.Name, ":", ":"+site.Target+":", 1)
	}
	return site.Name
}

func (l lister) search(text string) ([]*probe.Site, error) {
	kindName, rest, _ := strings.Cut(text, ":")
	kind, known := probe.LookupKind(kindName)
	switch {
	case strings.Contains(kindName, "@"):
	case !known && !probe.IsGlob(kindName) && rest != "":
		_, err := probe.Parse(text)
		return nil, err
	case !known && strings.Contains(rest, "/"): // only a program has a path
		return l.searchProgram(kindName, rest)
	case !known:
		return l.searchNames(text, l.listedKinds())
	case kind.Traits().Forms != nil && (rest == "" || probe.IsGlob(rest)):
		return l.searchNames(string(kind)+":"+cmp.Or(rest, "*"), []probe.Kind{kind})
	case kind == probe.Tracepoint && probe.IsGlob(rest) && !strings.Contains(rest, ":"):
		return l.searchNames("tracepoint:"+rest, []probe.Kind{kind})
	}
	pattern, err := probe.Parse(text)
	for _, ending := range []string{"*", ":*"} {
		if longer, longerErr := probe.Parse(strings.TrimSuffix(text, ":") + ":" + ending); err != nil && longerErr == nil {
			pattern, err = longer, nil
		}
	}
	if err != nil {
		return nil, err
	}
	if pattern.Kind == probe.Kprobe {
		pattern.Debug = max(pattern.Debug, probe.DebugNames)
	}
	sites, err := l.Sites(pattern)
	if probe.IsGlob(pattern.Name) && (kind == probe.Software || kind == probe.Hardware) {
		sites = append(slices.Clip(sites), aliasesOf(pattern)...)
	}
	return sites, err
}

// aliasesOf lists the counters that match by their short names, which a script's wildcard would count twice.
func aliasesOf(p probe.Pattern) (sites []*probe.Site) {
	for _, counter := range probe.Counters(p.Kind) {
		if counter.Alias != "" && probe.Match(p.Name, counter.Alias) {
			sites = append(sites, &probe.Site{Name: fmt.Sprintf("%s:%s:", p.Kind, counter.Alias), Kind: p.Kind, Symbol: counter.Name})
		}
	}
	return sites
}

func (l lister) searchProgram(kindGlob, rest string) (found []*probe.Site, err error) {
	failure := error(&MissingError{Reason: fmt.Sprintf("no kind of probe in programs matches %q", kindGlob)})
	for _, kind := range []probe.Kind{probe.USDT, probe.Uprobe} {
		if probe.Match(kindGlob, string(kind)) {
			var sites []*probe.Site
			sites, failure = l.search(string(kind) + ":" + rest)
			found = append(found, sites...)
		}
	}
	if len(found) == 0 {
		return nil, failure
	}
	return found, nil
}

func (l lister) listedKinds() (kinds []probe.Kind) {
	for _, name := range probe.KindNames() {
		if traits := probe.Kind(name).Traits(); traits.Listed && (!traits.User || l.programs.options.PID != 0 || l.programs.options.Within != nil) {
			kinds = append(kinds, probe.Kind(name))
		}
	}
	return kinds
}

func (l lister) allSites(kind probe.Kind) (sites []*probe.Site) {
	for _, form := range kind.Traits().Forms {
		sites = append(sites, &probe.Site{Name: string(kind) + ":" + form, Kind: kind, Symbol: form})
	}
	if sites != nil {
		return sites
	}
	everything := probe.Pattern{Kind: kind, Name: "*"}
	if kind == probe.Tracepoint || kind.Traits().User {
		everything.Target = "*"
	}
	sites, _ = l.Sites(everything) // a kind that this machine lacks has nothing to list
	return sites
}

// searchNames matches a glob against whole names, and against each name's last parts.
func (l lister) searchNames(glob string, kinds []probe.Kind) (found []*probe.Site, err error) {
	for _, kind := range kinds {
		for _, site := range l.allSites(kind) {
			name := strings.TrimSuffix(listedName(site), ":")
			prefix, rest, _ := strings.Cut(glob, ":")
			if probe.Match(glob, name) || probe.Match(glob, listedName(site)) || probe.Match("*:"+glob, name) || prefix == string(kind) && probe.Match(rest, site.Symbol) {
				found = append(found, site)
			}
		}
	}
	if len(found) == 0 {
		return nil, &MissingError{fmt.Sprintf("no probe matches %q", glob), func() string {
			if probe.IsGlob(glob) {
				return ""
			}
			return fmt.Sprintf("to search within names, try '*%s*'", glob)
		}}
	}
	return found, nil
}

func describe(site *probe.Site) (lines []string) {
	signature, _ := site.Signature() // a function without types is listed by its name alone
	if signature == nil {
		return nil
	}
	lines = describeValues(signature, "")
	if signature.Locals != nil {
		lines = append(lines, describeValues(signature.Locals, "locals.")...)
	}
	_, void := signature.Return.(*btf.Void)
	switch results := signature.Results; {
	case !site.Kind.Traits().Returns && site.Kind != probe.Fentry:
	case results != nil && len(results.Args.Members)+len(results.Unavailable) > 1:
		lines = append(lines, describeValues(results, "retval.")...)
	case results != nil:
		lines = append(lines, strings.Replace(describeValues(results, "retval.")[0], "retval.0", "retval", 1))
	case !void && signature.Return != nil:
		lines = append(lines, declaration(signature.Return, "retval"))
	}
	return lines
}

func describeValues(values *probe.Signature, prefix string) (lines []string) {
	for _, member := range values.Args.Members {
		t, _ := typetag.InMemory(member.Type)
		lines = append(lines, declaration(t, prefix+member.Name))
	}
	for _, name := range slices.Sorted(maps.Keys(values.Unavailable)) {
		lines = append(lines, fmt.Sprintf("// no %s%s: %s", prefix, name, values.Unavailable[name]))
	}
	return lines
}

// declaration keeps a star apart from the name, as bpftrace's listings do.
func declaration(t btf.Type, name string) string {
	if typeName := ktypes.CName(t); strings.HasSuffix(typeName, "*") || strings.HasPrefix(typeName, typetag.DataLocTypedef) {
		return typeName + " " + name
	}
	return ktypes.Declare(t, name)
}

func (l lister) listTypes(kind, glob string) (entries []Entry, err error) {
	if err := l.kernel.Check(); err != nil {
		return nil, err
	}
	for _, name := range slices.Compact(slices.Sorted(l.kernel.Names(kind))) {
		if !probe.Match(glob, name) {
			continue
		}
		entries = append(entries, Entry{Name: kind + " " + name, IsType: true, Details: func() []string {
			t, err := l.kernel.Type(kind, name)
			if err != nil {
				return []string{"// " + err.Error()}
			}
			return strings.Split(ktypes.Define(t), "\n")
		}})
	}
	if len(entries) == 0 {
		hint := func() string { return diag.Suggest(glob, l.kernel.Names(kind), 3) }
		return nil, &MissingError{fmt.Sprintf("the kernel has no %s %s", kind, glob), hint}
	}
	return entries, nil
}
