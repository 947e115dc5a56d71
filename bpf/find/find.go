// Package find turns probe patterns into the sites that they match on this
// machine. The compiler uses it for types and the runtime for places, so it
// works as far as it can without root, and remembers what it has read.
//
// Other programs need New and Options, to share a Finder between lang and trace, and List.
package find

import (
	"errors"
	"fmt"
	"iter"
	"sync"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/find/tracefs"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ktypes"
)

// Options says which process a script is about, if any.
type Options struct {
	// PID is a running process. Programs and libraries are found as it sees them.
	PID int
	// Within, if set, gives several processes in place of PID, such as those of some containers. Programs are found as each sees them.
	Within func() ([]int, error)
	// Command is the program that will be started, for probes whose path is *.
	Command string
	// DebugDirs are further folders for debug files. A relative one counts from the program's.
	DebugDirs []string
	// Vmlinux, if set, is the kernel's image with debug information.
	Vmlinux string
	// TraceableFunctions, if set, is a file that stands for the kernel's available_filter_functions.
	TraceableFunctions string
	// Status, if set, is given a line now and then while a debug file is fetched from DEBUGINFOD_URLS.
	Status func(line string)
}

// Finder finds sites, by asking the part that knows their kind. It is safe for concurrent use.
type Finder struct {
	kernel    *ktypes.Kernel
	events    events
	functions *KernelFunctions
	programs  *Programs
	matches   memo[probe.Pattern, match]
}

// A match is what a pattern stands for.
type match struct {
	sites []*probe.Site
	// leftOut holds the names that fit a wildcard but cannot be probed.
	leftOut []string
	// notes say which calls the sites miss or may miscount.
	notes []string
	// isAll is set if one of the kernel's debug files has all that there can be, even if that is nothing.
	isAll bool
}

// New returns a Finder, which reads nothing until it is asked.
func New(options Options) *Finder {
	kernel := ktypes.New()
	tf, programs := tracefs.New(kernel), newPrograms(options)
	return &Finder{
		kernel:    kernel,
		events:    events{kernel, tf},
		functions: newKernelFunctions(kernel, tf, options, programs.servers),
		programs:  programs,
	}
}

// Kernel returns the running kernel's types.
func (f *Finder) Kernel() *ktypes.Kernel { return f.kernel }

// Tracefs returns the running kernel's tracepoints.
func (f *Finder) Tracefs() *tracefs.FS { return f.events.tf }

// Functions returns the running kernel's functions and symbols.
func (f *Finder) Functions() *KernelFunctions { return f.functions }

// Programs returns the programs and libraries that user probes are set in.
func (f *Finder) Programs() *Programs { return f.programs }

// Sites returns the sites that a pattern matches. They are shared: do not change
// them. If there are none, the error is a *MissingError.
func (f *Finder) Sites(pattern probe.Pattern) ([]*probe.Site, error) {
	found, err := f.matches.get(pattern, f.match)
	return found.sites, err
}

// Prepare starts to find a pattern's sites, so that a later call of Sites has less to wait for.
func (f *Finder) Prepare(pattern probe.Pattern) {
	go f.Sites(pattern) //nolint:errcheck // the later call gets the same result
}

// LeftOut returns the names that fit a wildcard but are not among its sites, as they cannot be probed.
func (f *Finder) LeftOut(pattern probe.Pattern) []string {
	found, _ := f.matches.get(pattern, f.match) // Sites reports the error
	return found.leftOut
}

// Notes says which calls a pattern's sites miss, or may miscount.
func (f *Finder) Notes(pattern probe.Pattern) []string {
	found, _ := f.matches.get(pattern, f.match) // Sites reports the error
	return found.notes
}

func (f *Finder) match(p probe.Pattern) (match, error) {
	search := f.searchFor(p.Kind)
	if search == nil {
		return match{}, fmt.Errorf("ktrace has no way to find %s probes", p.Kind)
	}
	return search(p)
}

// searchFor returns nil for a kind that it does not list.
func (f *Finder) searchFor(kind probe.Kind) func(probe.Pattern) (match, error) {
	switch kind {
	case probe.Kprobe, probe.Kretprobe, probe.Fentry, probe.Fexit:
		return f.functions.sites
	case probe.Tracepoint:
		return f.events.tracepoints
	case probe.RawTracepoint:
		return f.events.rawTracepoints
	case probe.Iter:
		return f.events.iterators
	case probe.Software, probe.Hardware:
		return counters
	case probe.Uprobe, probe.Uretprobe, probe.USDT:
		return f.programs.sites
	case probe.Watchpoint:
		return f.functions.watchpoint
	case probe.Begin, probe.End, probe.Test, probe.Bench, probe.Interval, probe.Self, probe.Profile:
		return asWritten
	}
	return nil
}

// asWritten is for a pattern that says all there is to know of its one site.
func asWritten(p probe.Pattern) (match, error) {
	return only(&probe.Site{Name: p.Text, Kind: p.Kind, Address: p.Address, Trigger: p.Trigger}), nil
}

func only(site *probe.Site) match { return match{sites: []*probe.Site{site}} }

// MissingError says that a pattern matches nothing that can be probed.
type MissingError struct {
	Reason string
	// hint is worked out late, since a search for near names is slow and often not wanted.
	hint func() string
}

func (e *MissingError) Error() string { return e.Reason }

// Hint says what to try, such as near names. It may be empty.
func (e *MissingError) Hint() string {
	if e.hint == nil {
		return ""
	}
	return e.hint()
}

// HintOf returns what to try about an error of a search, or "".
func HintOf(err error) string {
	var hinted interface{ Hint() string }
	if errors.As(err, &hinted) {
		return hinted.Hint()
	}
	return ""
}

// missing words the lack of p.Name, a thing of some sort, in a place that has the known names.
func missing(p probe.Pattern, place, sort string, known iter.Seq[string]) *MissingError {
	const nearNames = 4
	reason := fmt.Sprintf("%s has no %s %q", place, sort, p.Name)
	if probe.IsGlob(p.Name) {
		reason = fmt.Sprintf("%s has no %s that matches %q", place, sort, p.Name)
	}
	return &MissingError{reason, func() string {
		if hint := diag.Suggest(p.Name, known, nearNames); hint != "" {
			return hint
		}
		if p.Name == "*" {
			return ""
		}
		prefix := string(p.Kind)
		if p.Target != "" {
			prefix += ":" + probe.Quote(p.Target)
		}
		return fmt.Sprintf("list what there is with: ktrace -l '%s:*'", prefix)
	}}
}

// fits is probe.Match for a part of a pattern that may be left out.
func fits(glob, name string) bool { return glob == "" || probe.Match(glob, name) }

// A memo computes each key's value once, and different keys side by side.
type memo[K comparable, V any] struct {
	mu     sync.Mutex
	values map[K]func() (V, error)
}

func (m *memo[K, V]) get(key K, compute func(K) (V, error)) (V, error) {
	m.mu.Lock()
	value, known := m.values[key]
	if !known {
		if m.values == nil {
			m.values = map[K]func() (V, error){}
		}
		value = sync.OnceValues(func() (V, error) { return compute(key) })
		m.values[key] = value
	}
	m.mu.Unlock()
	return value()
}
