package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/cmd/internal/kube"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/output"
)

const kubeHelp = `Run a script or a tool on the nodes of a Kubernetes cluster, through your own
kubectl. The script is compiled here. Each node gets one privileged pod from
--image, which is deleted afterwards, however ktrace ends.

A node that fails is named, the others go on, and the exit status is then 1.`

const kubeExamples = `  # The files that some pods open
  ktrace kube tool opens --pod 'shop/web-*' --image IMAGE

  # One flame graph of the whole cluster
  ktrace kube tool profile --all-nodes --duration 30s --merge -f flame -o cpu.html --image IMAGE`

// forwarded lists the flags of a run that each node is given.
var forwarded = []string{"pod", "container", "cgroup", "interval", "duration", "count", "depth", "stacks", "probe-filter", "unsafe", "missing-keys"}

// longestKubeRun is the --duration of a run that has none, since each pod must have a deadline.
const longestKubeRun = time.Hour

type kubeFlags struct {
	choice                    kube.Choice
	image, namespace, context string
	timeout                   seconds
	merge                     bool
	run                       runFlags
	print                     printFlags
}

func (f *kubeFlags) register(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.choice.Nodes, "node", nil, "trace on the nodes that match `NAME`; may be repeated")
	flags.StringVarP(&f.choice.Selector, "selector", "l", "", "trace on the nodes that have the `LABELS`")
	flags.BoolVar(&f.choice.All, "all-nodes", false, "trace on every node")
	flags.StringVar(&f.image, "image", os.Getenv("KTRACE_IMAGE"), "run the pods from `IMAGE`, as \"make dist\" writes it; the default is $KTRACE_IMAGE")
	flags.StringVarP(&f.namespace, "namespace", "n", "", "create the pods in `NAMESPACE`, not in kubectl's current one")
	flags.StringVar(&f.context, "context", "", "use kubectl's context `NAME`")
	f.timeout = seconds(2 * time.Minute)
	flags.Var(&f.timeout, "timeout", "give up on a node that takes `TIME` to start, or to end")
	flags.BoolVar(&f.merge, "merge", false, "add up the nodes' maps and stacks")
	all := newFlagSet()
	f.run.register(all)
	for _, name := range append(slices.Clone(forwarded), "dry-run", "quiet", "no-warnings") {
		flags.AddFlag(all.Lookup(name))
	}
	flags.Lookup("pod").Usage = "trace only in the pods that match `NAMESPACE/NAME`, on their nodes; may be repeated"
	flags.Lookup("duration").Usage = "stop after `TIME`, which is 1h unless given"
	flags.Lookup("count").Usage = "stop each node after `N` records"
	flags.Lookup("dry-run").Usage = "print the pods, and stop"
	f.print.register(flags)
	flags.Lookup("output").Usage += "; a FILE.ktr gets a recording"
}

func newKubeCommand() *cobra.Command {
	var f kubeFlags
	var script portableFlags
	cmd := &cobra.Command{
		Use:     "kube [flags] (-e SCRIPT | FILE | -) [PARAMETER...] [-- --name=value...]",
		Short:   "Trace on the nodes of a Kubernetes cluster",
		Long:    kubeHelp,
		Example: kubeExamples,
		RunE: func(cmd *cobra.Command, args []string) error {
			p := &program{arguments: splitArguments(cmd, args)}
			own := min(len(p.parameters), 1)
			if cmd.Flags().Changed("script") {
				own = 0
			}
			script.unsafe = f.run.unsafe
			result, err := script.compile(cmd, p.parameters[:own], find.New(find.Options{}))
			if result == nil {
				return err
			}
			p.object, p.parameters = result.Object, p.parameters[own:]
			return f.trace(cmd, p)
		},
	}
	cmd.Flags().SortFlags = false
	script.script.register(cmd.Flags())
	f.register(cmd.Flags())
	return cmd
}

// kubeIn makes cmd run the script in a cluster.
func (c *compiled) kubeIn(cmd *cobra.Command) {
	var f kubeFlags
	usual := newFlagSet()
	f.register(usual)
	c.serve(cmd, usual, &f.run, func(p *program) error { return f.trace(cmd, p) })
}

func (f *kubeFlags) trace(cmd *cobra.Command, p *program) error {
	if p.wantsHelp() {
		return printOptions(cmd.OutOrStdout(), p.object.Manifest.Options)
	}
	if err := cmp.Or(f.print.check(), p.checkBare(p.object.Manifest.Options)); err != nil {
		return err
	}
	if f.image == "" {
		return &diag.Message{Text: "there is no image for the pods", Hint: `"make dist" writes one: push it where the nodes can pull it, and name it with --image`}
	}
	run := &kube.Run{Image: f.image, Timeout: time.Duration(f.timeout), Duration: cmp.Or(time.Duration(f.run.duration), longestKubeRun)}
	run.Request = kube.Request{Object: p.object.ELF, Args: nodeArguments(cmd.Flags(), run.Duration, p)}
	for flag, value := range map[string]string{"--namespace=": f.namespace, "--context=": f.context} {
		if value != "" {
			run.Kubectl.Flags = append(run.Kubectl.Flags, flag+value)
		}
	}
	f.choice.Pods = f.run.pods
	var err error
	if run.Nodes, err = run.Kubectl.Choose(cmd.Context(), f.choice); err != nil {
		return cmp.Or(cmd.Context().Err(), err)
	}
	if f.run.dryRun {
		_, err := cmd.OutOrStdout().Write(run.Manifest())
		return err
	}
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	result, err := run.Trace(ctx, func() (event.Sink, error) { return f.open(cmd, p, run, stop) })
	switch {
	case len(result.Failed) > 0:
		return errors.Join(err, fmt.Errorf("the results lack all or part of %d of %d nodes: %s", len(result.Failed), len(run.Nodes), strings.Join(result.Failed, ", ")))
	case err == nil && result.ExitCode != 0:
		return exitStatus(result.ExitCode)
	}
	return err
}

func (f *kubeFlags) open(cmd *cobra.Command, p *program, run *kube.Run, stop func()) (event.Sink, error) {
	header := describeRun(p)
	header.Host = fleetHost(len(run.Nodes))
	options := output.Options{
		Names: run.Fleet.Names(), Run: runOf(header), Merge: f.merge, Brief: f.print.isBrief(p.object.Manifest.Config["view"]),
		Stderr: cmd.ErrOrStderr(), Quiet: f.run.quiet, NoWarnings: f.run.noWarnings,
	}
	if filepath.Ext(f.print.file) == recordingExtension && !isGiven(cmd, "format") {
		return newRecordingSink(f.print.file, header, options)
	}
	if f.print.warnOfName(cmd, f.run.noWarnings); f.print.file == "" {
		whenUnread(unix.Stdout, stop)
	}
	return f.print.newSink(options)
}

func nodeArguments(flags *pflag.FlagSet, duration time.Duration, p *program) []string {
	args := []string{"--duration=" + duration.String()}
	for _, name := range forwarded {
		flag := cmp.Or(flags.Lookup(ownPrefix+name), flags.Lookup(name))
		values := []string{flag.Value.String()}
		if list, isList := flag.Value.(pflag.SliceValue); isList {
			values = list.GetSlice()
		}
		if !flag.Changed {
			continue
		}
		for _, value := range values {
			args = append(args, "--"+name+"="+value)
		}
	}
	args = append(append(args, "--"), p.parameters...)
	for _, name := range slices.Sorted(maps.Keys(p.named)) {
		args = append(args, "--"+name+"="+p.named[name])
	}
	return args
}

// newNodeCommand returns what runs in the pods.
func newNodeCommand() *cobra.Command {
	hold := &cobra.Command{Use: "hold POD TIMEOUT", Args: cobra.ExactArgs(2), RunE: func(cmd *cobra.Command, args []string) error {
		timeout, err := time.ParseDuration(args[1])
		if err != nil {
			return err
		}
		return kube.Hold(cmd.Context(), args[0], timeout)
	}}
	trace := &cobra.Command{Use: "trace POD", Args: cobra.ExactArgs(1), RunE: func(cmd *cobra.Command, args []string) error {
		// The kernel takes the probes off with the process.
		return kube.Serve(cmd.Context(), args[0], cmd.InOrStdin(), func() { os.Exit(1) }, recordRequest)
	}}
	cmd := &cobra.Command{Use: kube.NodeCommand, Hidden: true}
	cmd.AddCommand(hold, trace)
	return cmd
}

func recordRequest(ctx context.Context, request kube.Request) error {
	script, err := object.Load(request.Object)
	if err != nil {
		return err
	}
	f := recordFlags{isRelayed: true}
	cmd := &cobra.Command{SilenceErrors: true, SilenceUsage: true, Args: cobra.ArbitraryArgs, RunE: func(cmd *cobra.Command, args []string) error {
		return f.record(cmd, &program{object: script, arguments: splitArguments(cmd, args)})
	}}
	f.register(cmd.Flags())
	cmd.SetArgs(append([]string{"--output=-", "--quiet"}, request.Args...))
	return cmd.ExecuteContext(ctx)
}
