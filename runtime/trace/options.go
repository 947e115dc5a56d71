package trace

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/decode"
)

// NoPointers is the Depth at which out follows no pointer.
const NoPointers = -1

// Options say how to run an object. The zero value traces the whole system until the script exits.
type Options struct {
	// Parameters are $1, $2, …, for an object that binds them when it is loaded.
	Parameters []string
	// Snapshot, if set, is called with the boot time of each snapshot(), after the events before it.
	Snapshot func(at uint64) error
	// Named holds values for the script's getopt calls. A name that the script lacks is an error.
	Named map[string]string

	// Command is a program and its arguments. It starts once every probe is live, and its exit ends the run.
	Command []string
	// PIDs limits the probes to some processes. The run ends when all have exited.
	PIDs []int
	// Follow limits the probes to Command or PIDs, and their descendants.
	Follow bool
	// Cgroups, Containers and Pods hold globs that limit the probes, also to what starts later.
	// Each list that is not empty must be met. A pod is "namespace/name".
	Cgroups, Containers, Pods []string

	// Interval, unless it is 0, is how often the aggregates are sent and cleared. Listen is the
	// "host:port" on which the maps are served as Prometheus's metrics. Both need an object that is Watchable.
	Interval time.Duration
	Listen   string

	// Duration and Count end the run after a time, or after so many records from probes other than begin and end.
	Duration time.Duration
	Count    uint64

	// Depth is how many levels of pointers out follows: 1 if it is 0, or NoPointers.
	Depth int
	// Brief has out capture only what the brief view shows.
	Brief bool
	// Stacks is where user stacks come from: "auto" (the default), "lbr", "cfi" or "fp".
	Stacks string
	// UnwindPIDs are processes whose unwind tables are loaded before the run starts, as those of Command and PIDs are.
	UnwindPIDs []int
	// Vmlinux is a kernel image with debug info, and DebugDirs are further places for that of programs.
	Vmlinux   string
	DebugDirs []string
	// ProbeFilter, if set, leaves out the probes whose names it does not match, but for begin and end.
	ProbeFilter *regexp.Regexp
	// Trials is test or bench to run those probes, between begin and end, and no others. Tried takes each result, after that probe's events.
	Trials probe.Kind
	Tried  func(Trial)
	// TraceableFunctions, if set, is a file that stands for the kernel's available_filter_functions.
	TraceableFunctions string
	// Mechanism, if set, overrides the config variable of that name.
	Mechanism string
	// Unsafe allows system, signal and override.
	Unsafe bool
	// MissingKeys adds to the losses each delete that found no key.
	MissingKeys bool
	// PrintMapsOn, if set, is a signal at which every map is sent, unless the script has a self probe for it.
	PrintMapsOn os.Signal

	// Getenv, if set, supplies config variables, as KTRACE_NAME or BPFTRACE_NAME.
	Getenv func(string) string
	// Finder, if set, is the one that compiled the script, which saves reading the kernel's types again.
	Finder *find.Finder
	// Warn takes the warnings of Load, and Log tells what was done. Progress
	// counts the probes as they attach. Each may be nil.
	Warn     func(*diag.Message)
	Log      func(line string)
	Progress func(done, total int)
	// Status, if set, is given a line now and then while a debug file is fetched from DEBUGINFOD_URLS.
	Status func(line string)
	// Live, if set, is called by Run once the probes are on.
	Live func()
}

// NewFinder returns a finder that looks for programs as the Command, the processes or the containers see them.
func (o *Options) NewFinder() *find.Finder {
	options := find.Options{PID: o.solePID(), DebugDirs: o.DebugDirs, Vmlinux: o.Vmlinux, Status: o.Status, TraceableFunctions: o.TraceableFunctions}
	if len(o.Command) > 0 {
		options.Command = o.Command[0]
	}
	if pids := slices.Clone(o.PIDs); len(pids) > 1 {
		options.Within = func() ([]int, error) { return pids, nil }
	} else if selector := o.selector(); !selector.IsEmpty() && !o.hasProcesses() && len(o.Command) == 0 {
		options.Within = func() ([]int, error) { return processesIn(selector) }
	}
	return find.New(options)
}

// hasProcesses reports whether the run is about some that are running already.
func (o *Options) hasProcesses() bool { return len(o.PIDs) > 0 }

// solePID returns the run's process if it has just one, and otherwise 0.
func (o *Options) solePID() int {
	if len(o.PIDs) != 1 {
		return 0
	}
	return o.PIDs[0]
}

func (o *Options) check(manifest *object.Manifest) error {
	switch {
	case len(o.Command) > 0 && o.hasProcesses():
		return errors.New("a run takes a command (-c) or a process (-p), not both")
	case o.Trials != "" && (o.Trials != probe.Test && o.Trials != probe.Bench || o.Tried == nil):
		return errors.New("a run's Trials are test or bench, and need Tried")
	case o.Interval < 0:
		return errors.New("--interval must not be negative")
	case (o.Interval != 0 || o.Listen != "") && !manifest.Watchable:
		return errors.New("the script was not compiled for --interval or --listen: compile it again")
	case o.Interval != 0 && !slices.ContainsFunc(manifest.Maps, func(m object.Map) bool { return m.Windowed }):
		return errors.New("--interval prints and clears aggregates, such as @[comm] = count(), and the script has none")
	case o.Follow && len(o.Command) == 0 && !o.hasProcesses():
		return errors.New("--follow needs a command (-c) or a process (-p) to follow")
	case o.Depth < NoPointers || o.Depth > decode.MaxDepth:
		return fmt.Errorf("--depth must be from 0 to %d", decode.MaxDepth)
	case o.Duration < 0:
		return errors.New("--duration must not be negative")
	case !slices.Contains([]string{"", "auto", "lbr", "cfi", "fp"}, o.Stacks):
		return fmt.Errorf("--stacks is auto, lbr, cfi or fp, not %q", o.Stacks)
	case !slices.Contains([]string{"", "auto", "fentry", "multi", "single"}, o.Mechanism):
		return fmt.Errorf("the mechanism is auto, fentry, multi or single, not %q", o.Mechanism)
	case len(manifest.Unsafe) > 0 && !o.Unsafe:
		return fmt.Errorf("the script calls %s, which can change the system: allow that with --unsafe", strings.Join(manifest.Unsafe, " and "))
	}
	return nil
}

func (o *Options) depth() int {
	if o.Depth == 0 {
		return 1
	}
	return max(o.Depth, 0)
}

func (o *Options) logf(format string, args ...any) {
	if o.Log != nil {
		o.Log(fmt.Sprintf(format, args...))
	}
}

func (o *Options) warn(warning *diag.Message) {
	if o.Warn != nil {
		warning.Warning = true
		o.Warn(warning)
	}
}

// resolveNamed returns the value of every option that the script declares.
func resolveNamed(declared []object.Option, given map[string]string) (map[string]string, error) {
	values := map[string]string{}
	for _, option := range declared {
		value, isGiven := given[option.Name]
		if !isGiven {
			value = option.Default
		} else if option.Type != object.String {
			if _, err := parseScalar(option.Type, value); err != nil {
				return nil, fmt.Errorf("option --%s: %w", option.Name, err)
			}
		}
		values[option.Name] = value
	}
	var unknown []string
	for name := range given {
		if _, known := values[name]; !known {
			unknown = append(unknown, name)
		}
	}
	if len(unknown) == 0 {
		return values, nil
	}
	name := slices.Min(unknown)
	hint := diag.Suggest(name, optionNames(declared), 3)
	if hint == "" && len(declared) > 0 {
		hint = "it has --" + strings.Join(slices.Collect(optionNames(declared)), ", --")
	}
	return nil, &diag.Message{Text: "the script has no option --" + name, Hint: hint}
}

func optionNames(options []object.Option) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, option := range options {
			if !yield(option.Name) {
				return
			}
		}
	}
}

// parseScalar reads the value of a bool or an integer as the u64 that holds it.
func parseScalar(t object.ValueType, text string) (uint64, error) {
	if span, err := time.ParseDuration(text); err == nil && span >= 0 && t != object.Bool {
		return uint64(span), nil
	}
	switch t {
	case object.Bool:
		on, err := strconv.ParseBool(text)
		if err != nil {
			return 0, fmt.Errorf("%q is neither true nor false", text)
		}
		if on {
			return 1, nil
		}
		return 0, nil
	case object.Uint:
		n, err := strconv.ParseUint(text, 0, 64)
		if err != nil {
			return 0, fmt.Errorf("%q is not an unsigned 64-bit integer", text)
		}
		return n, nil
	default:
		if n, err := strconv.ParseUint(text, 0, 64); err == nil { // such as an address in the kernel
			return n, nil
		}
		n, err := strconv.ParseInt(text, 0, 64)
		if err != nil {
			return 0, fmt.Errorf("%q is not a 64-bit integer", text)
		}
		return uint64(n), nil
	}
}
