package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/output"
	"github.com/ktrace/ktrace/runtime/trace"
)

// A program is an object, and what the command line has for it.
type program struct {
	object *object.Object
	arguments
	// finder is the one that compiled the object, or nil.
	finder *find.Finder
}

// sources names the files of its script.
func (p *program) sources() (paths []string) {
	for _, source := range p.object.Manifest.Sources {
		if source.Name != "stdin" {
			paths = append(paths, source.Name)
		}
	}
	return paths
}

// A sinkOpener makes the sink of a run. It is called when every probe is
// attached, so a run that fails to start touches no file. The options hold the
// names, standard error and the flags for messages. run closes the sink.
type sinkOpener func(tracer *trace.Tracer, options output.Options) (event.Sink, error)

// runFlags are the flags of everything that traces.
type runFlags struct {
	command string
	// processes has the words of -p, and pids what choosePIDs has made of them.
	processes                 []string
	pids                      []int
	cgroups, containers, pods []string
	interval                  seconds
	listen                    string
	follow                    bool
	duration                  seconds
	count                     uint64
	depth                     int
	stacks                    string
	unwindPIDs                []int
	vmlinux                   string
	debugDirs                 []string
	noFeatures                []string
	probeFilter, traceable    string

	unsafe, dryRun, missingKeys bool
	quiet, verbose, noWarnings  bool
	// These are no flags of their own: see printFlags and recordFlags.
	brief bool
	// wraps is set if ktrace exits with the status of its command.
	wraps       bool
	snapshot    func(at uint64) error
	testResults *testResults
}

func (f *runFlags) register(flags *pflag.FlagSet) {
	flags.StringVarP(&f.command, "command", "c", "", "run `COMMAND` once every probe is live, and stop when it exits")
	flags.StringSliceVarP(&f.processes, "pid", "p", nil, "trace only the processes `PID|NAME[,…]`, and stop when they have exited")
	flags.BoolVar(&f.follow, "follow", false, "trace only the -c command or -p process, and its descendants")
	flags.StringArrayVar(&f.cgroups, "cgroup", nil, "trace only in the cgroups that match `PATH`; may be repeated")
	flags.StringArrayVar(&f.containers, "container", nil, "trace only in the containers or services that match `NAME`; may be repeated")
	flags.StringArrayVar(&f.pods, "pod", nil, "trace only in the pods that match `NAMESPACE/NAME`; may be repeated")
	flags.Var(&f.interval, "interval", "print and clear the aggregates every `TIME`")
	flags.StringVar(&f.listen, "listen", "", "serve the maps to Prometheus on `[HOST:]PORT`; the host is 127.0.0.1 unless given")
	flags.Var(&f.duration, "duration", "stop after `TIME`, such as 10s or 500ms")
	flags.Uint64Var(&f.count, "count", 0, "stop after `N` records")
	flags.IntVar(&f.depth, "depth", 1, "let out() follow `N` levels of pointers")
	flags.StringVar(&f.stacks, "stacks", "auto", "take user stacks from `SOURCE`: auto, lbr, cfi or fp")
	flags.IntSliceVar(&f.unwindPIDs, "dwarf-pid", nil, "load the unwind tables of the process `PID` before the trace starts")
	flags.StringVar(&f.vmlinux, "vmlinux", "", "read the kernel's lines, inlined functions and locals from `FILE`")
	flags.StringArrayVar(&f.debugDirs, "debuginfo", nil, "also look for debug files in `DIR[:DIR]`")
	flags.StringVar(&f.probeFilter, "probe-filter", "", "attach only begin, end and the probes whose names match `REGEX`")
	flags.StringSliceVar(&f.noFeatures, "no-feature", nil, "attach one by one, without `FEATURE`: kprobe_multi or uprobe_multi")
	flags.StringVar(&f.traceable, "traceable-functions", "", "take the kernel functions that can be probed from `FILE`, not from the kernel's list")
	flags.Bool("usdt-file-activation", false, "has no effect: the kernel raises USDT semaphores in every process")
	_ = flags.MarkHidden("usdt-file-activation") // it was defined just now
	flags.BoolVar(&f.unsafe, "unsafe", false, "allow system, signal, signal_thread, override, write_user, kernel_uretprobe and probes at unproven addresses")
	flags.BoolVar(&f.dryRun, "dry-run", false, "load and attach the probes, and stop")
	flags.BoolVarP(&f.missingKeys, "missing-keys", "k", false, "also report each delete() that finds no key")
	flags.BoolVarP(&f.quiet, "quiet", "q", false, "leave out status lines")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "say how each probe is attached, and show the verifier's log")
	flags.BoolVar(&f.noWarnings, "no-warnings", false, "leave out warnings; losses are still told")
}

func (f *runFlags) newFinder() (*find.Finder, error) {
	if err := f.choosePIDs(); err != nil {
		return nil, err
	}
	command, _ := splitCommand(f.command) // traceOptions reports a mistake in it
	options := trace.Options{Command: command, Vmlinux: f.vmlinuxPath(), DebugDirs: f.allDebugDirs(), Status: f.status, TraceableFunctions: f.traceable}
	f.setTargets(&options)
	return options.NewFinder(), nil
}

func (f *runFlags) setTargets(options *trace.Options) {
	options.Cgroups, options.Containers, options.Pods = f.cgroups, f.containers, f.pods
	options.PIDs = slices.Compact(slices.Sorted(slices.Values(f.pids)))
}

// hasTarget reports whether the flags choose some running processes.
func (f *runFlags) hasTarget() bool {
	return len(f.processes)+len(f.cgroups)+len(f.containers)+len(f.pods) > 0
}

func (f *runFlags) vmlinuxPath() string { return cmp.Or(f.vmlinux, os.Getenv("BPFTRACE_VMLINUX")) }

func (f *runFlags) allDebugDirs() (dirs []string) {
	for _, list := range f.debugDirs {
		dirs = append(dirs, filepath.SplitList(list)...)
	}
	return dirs
}

func (f *runFlags) status(line string) {
	if !f.quiet {
		fmt.Fprintln(os.Stderr, line)
	}
}

func (f *runFlags) warn(cmd *cobra.Command, warning *diag.Message) {
	if !f.noWarnings {
		cmd.PrintErrln(warning)
	}
}

func (f *runFlags) traceOptions(cmd *cobra.Command, p *program) (options trace.Options, err error) {
	options = trace.Options{
		Parameters: p.parameters, Named: p.named, Finder: p.finder, Getenv: os.Getenv,
		Interval: time.Duration(f.interval), Listen: f.listen, Follow: f.follow, Duration: time.Duration(f.duration), Count: f.count,
		Depth: f.depth, Brief: f.brief, Snapshot: f.snapshot, Stacks: f.stacks, UnwindPIDs: f.unwindPIDs, Status: f.status, Vmlinux: f.vmlinuxPath(), DebugDirs: f.allDebugDirs(),
		TraceableFunctions: f.traceable, Unsafe: f.unsafe, MissingKeys: f.missingKeys, PrintMapsOn: unix.SIGUSR1,
		Warn: func(warning *diag.Message) { f.warn(cmd, warning) },
		Live: func() {
			if err := tellSystemdReady(); err != nil {
				f.warn(cmd, &diag.Message{Text: err.Error(), Warning: true})
			}
		},
	}
	if err := f.choosePIDs(); err != nil {
		return options, err
	}
	f.setTargets(&options)
	if f.testResults != nil {
		options.Trials, options.Tried = f.testResults.kind, f.testResults.report
	}
	if options.Mechanism, err = mechanismWithout(f.noFeatures); err != nil {
		return options, err
	}
	if f.probeFilter != "" {
		if options.ProbeFilter, err = regexp.Compile(f.probeFilter); err != nil {
			return options, fmt.Errorf("--probe-filter: %w", err)
		}
	}
	switch {
	case f.depth < 0:
		return options, fmt.Errorf("--depth must be from 0 to %d", decode.MaxDepth)
	case isGiven(cmd, "count") && f.count == 0:
		return options, errors.New("--count must be at least 1")
	case f.depth == 0:
		options.Depth = trace.NoPointers
	}
	if f.verbose {
		options.Log = func(line string) { cmd.PrintErrln(line) }
	} else if !f.quiet && term.IsTerminal(int(os.Stderr.Fd())) {
		options.Progress = showProgress(cmd)
	}
	if isGiven(cmd, "command") || f.command != "" {
		options.Command, err = splitCommand(f.command)
	}
	return options, errors.Join(err, p.checkBare(p.object.Manifest.Options))
}

// showProgress counts the probes on a line that it then erases, once attaching has taken a while.
func showProgress(cmd *cobra.Command) func(done, total int) {
	next, shown := time.Now().Add(time.Second), false
	return func(done, total int) {
		switch {
		case done == total && shown:
			cmd.PrintErr("\r\x1b[K")
		case done < total && time.Now().After(next):
			next, shown = time.Now().Add(time.Second/10), true
			cmd.PrintErrf("Attaching %d of %d probes\x1b[K\r", done, total)
		}
	}
}

// run loads a program and runs it into the sink that open makes.
func (f *runFlags) run(cmd *cobra.Command, p *program, open sinkOpener) (err error) {
	if p.wantsHelp() {
		return printOptions(cmd.OutOrStdout(), p.object.Manifest.Options)
	}
	options, err := f.traceOptions(cmd, p)
	if err != nil {
		return err
	}
	tracer, err := trace.Load(cmd.Context(), p.object, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, tracer.Close()) }()

	messages := output.Options{Names: tracer.Names(), Stderr: cmd.ErrOrStderr(), Quiet: f.quiet, NoWarnings: f.noWarnings, Brief: f.brief}
	messages.Run = runOf(describeRun(p))
	if f.dryRun {
		return reportAttached(tracer, messages)
	}
	if address := tracer.MetricsAddress(); address != "" {
		f.status("Serving metrics at http://" + address + "/metrics")
	}
	sink, err := open(tracer, messages)
	if err != nil {
		return err
	}
	tuneCollector(p.object.Manifest)
	err = closeAfter(sink, tracer.Run(cmd.Context(), sink))
	outputDone.Store(true)
	if len(options.Command) > 0 {
		awaitCommand(cmd, tracer, options.Command[0])
	}
	status := tracer.ExitCode()
	if f.wraps {
		status = cmp.Or(status, tracer.CommandStatus())
	}
	if err == nil && status != 0 {
		return exitStatus(status)
	}
	return err
}

// tuneCollector keeps the garbage of naming a map of stacks from doubling a heap that is large already.
func tuneCollector(m *object.Manifest) {
	var use object.StackUse
	for _, block := range m.Blocks {
		for _, program := range block.Programs {
			use |= program.Stacks
		}
	}
	if use&object.UsesUserStack != 0 && len(m.Maps) > 0 && os.Getenv("GOGC") == "" {
		debug.SetGCPercent(33)
	}
}

func reportAttached(tracer *trace.Tracer, options output.Options) error {
	sink, err := output.New("text", os.Stdout, options)
	if err != nil {
		return err
	}
	return errors.Join(sink.Write(&event.Attached{Probes: tracer.Probes()}), sink.Close())
}

// seconds is a duration whose flag also takes a bare number, as seconds.
type seconds time.Duration

func (s *seconds) Set(text string) error {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	duration, err := time.ParseDuration(text)
	if err != nil || duration <= 0 {
		return errors.New("give a time above zero, such as 10s, 500ms or 2m")
	}
	*s = seconds(duration)
	return nil
}

func (s *seconds) String() string {
	if *s == 0 {
		return ""
	}
	return time.Duration(*s).String()
}

func (*seconds) Type() string { return "duration" }
