package main

import (
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/cmd/internal/bundle"
)

// version is set by the linker in a release.
var version string

const rootHelp = `ktrace traces the Linux kernel and the programs that it runs. It takes scripts in
bpftrace's language, and adds out(), which prints any value by its type.

A script comes from -e, from FILE, or from standard input if FILE is "-".
Parameters after it are $1, $2, …, and "-- --name=value" sets an option that
the script reads with getopt; "-- --help" lists those.`

const rootExamples = `  # The files that a command opens, with the flags by name
  ktrace -e 'tracepoint:syscalls:sys_enter_openat < out(args) >' --follow -c 'cat /etc/hostname'

  # The opens that fail, and why
  ktrace -e 'kretprobe:do_sys_openat2 /retval < 0/ < out(args.filename, retval) >'

  # System calls by process, for ten seconds
  ktrace -e 'tracepoint:raw_syscalls:sys_enter { @[comm] = count() }' --duration 10s

  # A flame graph of one process
  ktrace -e 'profile:hz:99 { @[kstack, ustack] = count() }' -p 4121 -f flame -o cpu.html

  # What can be probed, with its arguments
  ktrace -lv 'tracepoint:syscalls:sys_enter_open*'`

func subcommands(args []string) []*cobra.Command {
	record := newRecordCommand()
	if slices.Contains(args, "record") && !slices.Contains(args, "-e") {
		record.AddCommand(newToolCommand(args, (*compiled).recordIn))
	}
	kube := newKubeCommand()
	if slices.Contains(args, "kube") && !slices.Contains(args, "-e") {
		kube.AddCommand(newToolCommand(args, (*compiled).kubeIn))
	}
	return []*cobra.Command{
		record, newReportCommand(), newToolCommand(args, (*compiled).printOrRecordIn), kube, newNodeCommand(),
		newBuildCommand(), newGenCommand(), newCompletionCommand(), newManCommand(),
	}
}

type rootFlags struct {
	script     scriptFlags
	run        runFlags
	print      printFlags
	list, info bool
	mode       modeFlags
}

// newRootCommand returns the command that parses args.
func newRootCommand(args []string) *cobra.Command {
	if bundle.Attached() {
		return newStandaloneCommand()
	}
	var f rootFlags
	root := &cobra.Command{
		Use:     "ktrace [flags] (-e SCRIPT | FILE | -) [PARAMETER...] [-- --name=value...]",
		Short:   "Trace the Linux kernel and its programs",
		Long:    rootHelp,
		Example: rootExamples,
		Version: buildVersion(),
		Args:    cobra.ArbitraryArgs,
		RunE:    f.execute,
	}
	root.SetVersionTemplate("ktrace {{.Version}}\n")
	flags := root.Flags()
	flags.SortFlags = false
	flags.SetNormalizeFunc(ownFlagName)
	f.script.register(flags)
	f.run.register(flags)
	f.print.registerLive(flags)
	flags.BoolVarP(&f.list, "list", "l", false, "list the probes that match a pattern, or those of a script; with -v, their arguments too")
	f.mode.register(flags)
	flags.BoolVar(&f.info, "info", false, "say what this kernel, CPU and clang allow")
	flags.BoolP("version", "V", false, "print the version")

	// After -e or "-", a word such as "report" is the script's parameter.
	if !slices.ContainsFunc(args, givesScript) || !strings.HasPrefix(args[0], "-") {
		root.AddCommand(subcommands(args)...)
	} else {
		root.CompletionOptions.DisableDefaultCmd = true
	}
	if slices.Equal(args, []string{"-h"}) {
		root.SetHelpFunc(printShortHelp)
	}
	if len(args) > 0 && strings.HasPrefix(args[0], cobra.ShellCompRequestCmd) {
		addCompletions(root)
	}
	return root
}

// printShortHelp has the headings of bpftrace's -h.
func printShortHelp(root *cobra.Command, _ []string) {
	fmt.Fprintf(root.OutOrStdout(), "USAGE:\n  %s\n\nOPTIONS:\n%s\n\"ktrace --help\" also has the commands, and examples.\n", root.Use, root.Flags().FlagUsages())
}

func givesScript(arg string) bool {
	return arg == "-" || strings.HasPrefix(arg, "-e") || strings.HasPrefix(arg, "--script")
}

func (f *rootFlags) execute(cmd *cobra.Command, args []string) error {
	mode, err := f.mode.chosen()
	switch {
	case err != nil:
		return err
	case mode == formatMode:
		return f.script.format(cmd, args, f.print.file)
	case f.info:
		return printInfo(cmd.Context(), cmd.OutOrStdout(), &f.run)
	case f.list:
		return f.listProbes(cmd, args)
	case len(args) == 0 && cmd.Flags().NFlag() == 0:
		cmd.SetOut(cmd.ErrOrStderr())
		return errors.Join(cmd.Help(), exitStatus(1))
	}
	if err := f.print.checkLive(&f.run); err != nil {
		return err
	}
	p, err := f.script.compile(cmd, args, &f.run)
	if p == nil {
		return err
	}
	if mode != "" {
		return runTrials(cmd, probe.Kind(mode), &f.run, &f.print, p)
	}
	return f.print.run(cmd, &f.run, p)
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return "(development)"
}

// explainFlagError adds what to try to a mistake in the flags.
func explainFlagError(cmd *cobra.Command, err error) error {
	hint := fmt.Sprintf("%q lists the flags", cmd.CommandPath()+" --help")
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok && (errors.Is(err, strconv.ErrSyntax) || errors.Is(err, strconv.ErrRange)) {
		if invalid.GetFlag().Value.Type() != "bool" {
			return &diag.Message{Text: fmt.Sprintf("--%s takes a whole number, and cannot use %q", invalid.GetFlag().Name, invalid.GetValue()), Hint: hint}
		}
	}
	var unknown *pflag.NotExistError
	if !errors.As(err, &unknown) {
		return &diag.Message{Text: err.Error(), Hint: hint}
	}
	if instead, known := bpftraceOnly[unknown.GetSpecifiedName()]; known && !cmd.HasParent() {
		hint = instead
	} else if unknown.GetSpecifiedShortnames() == "" {
		var names []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, "--"+flag.Name) })
		name := "--" + unknown.GetSpecifiedName()
		if near := diag.Suggest(name, slices.Values(names), 2); near != "" {
			hint = near
		} else {
			hint += fmt.Sprintf("; a script's own options come after two dashes: -- %s", name)
		}
	}
	return &diag.Message{Text: err.Error(), Hint: hint}
}
