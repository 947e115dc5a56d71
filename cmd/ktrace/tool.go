package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/examples"
)

const toolHelp = `The tools are scripts that are built into ktrace, already compiled, so they run
where there is no clang. Without a name, this lists them.

"ktrace tool NAME --help" shows a tool's options, and "ktrace tool NAME --source"
prints its script, to start one of your own from.`

const toolExamples = `  # The files that a command fails to open
  ktrace tool opens --failed --follow -c 'git status'

  # Ten seconds of CPU samples, kept for "ktrace report"
  ktrace record -o cpu.ktr tool profile --duration 10s`

// newToolCommand returns the tool command, with one below it for each tool, which serve sets up.
// Reading a tool's options takes time, so that is done only for those that args name.
func newToolCommand(args []string, serve func(*compiled, *cobra.Command)) *cobra.Command {
	parent := &cobra.Command{
		Use:     "tool [NAME [flags]]",
		Short:   "List or run the built-in tools, which need no clang",
		Long:    toolHelp,
		Example: toolExamples,
		Args:    cobra.ArbitraryArgs,
		// A tool's options are unknown here, and the mistake to report is its name.
		DisableFlagParsing: true,
		RunE:               listTools,
		ValidArgsFunction:  cobra.NoFileCompletions,
	}
	if !slices.Contains(args, "tool") {
		return parent
	}
	// Cobra needs these to tell a tool's name from the value of a flag before it.
	flags := parent.Flags()
	new(runFlags).register(flags)
	new(printFlags).registerLive(flags)
	flags.Bool("source", false, "")
	flags.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })

	for _, tool := range examples.Tools() {
		cmd := &cobra.Command{Use: tool.Name, Short: tool.Summary, Run: func(*cobra.Command, []string) {}}
		if slices.Contains(args, tool.Name) {
			setUpTool(cmd, tool, serve)
		}
		parent.AddCommand(cmd)
	}
	return parent
}

func listTools(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return printTools(cmd.OutOrStdout())
	}
	flags := cmd.Flags()
	flags.ParseErrorsAllowlist.UnknownFlags = true
	if err := flags.Parse(args); err != nil {
		return err
	}
	switch args = flags.Args(); {
	case flags.Changed("help"):
		return cmd.Help()
	case len(args) == 0:
		return &diag.Message{Text: "name a tool, before its options", Hint: `"ktrace tool" lists the tools`}
	case args[0] == "record":
		return &diag.Message{Text: "record is not a tool", Hint: "to record one: ktrace record -o FILE.ktr tool NAME"}
	}
	var names []string
	for _, tool := range examples.Tools() {
		names = append(names, tool.Name)
	}
	hint := diag.Suggest(args[0], slices.Values(names), 2)
	if hint == "" {
		hint = "there are " + strings.Join(names, ", ")
	}
	return &diag.Message{Text: fmt.Sprintf("there is no tool %q", args[0]), Hint: hint}
}

func printTools(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, tool := range examples.Tools() {
		fmt.Fprintf(table, "%s\t%s\n", tool.Name, tool.Summary)
	}
	return table.Flush()
}

func setUpTool(cmd *cobra.Command, tool examples.Tool, serve func(*compiled, *cobra.Command)) {
	compiledTool, err := tool.Object()
	if err != nil {
		cmd.DisableFlagParsing, cmd.RunE = true, func(*cobra.Command, []string) error { return err }
		return
	}
	operands, optional := operandsOf(compiledTool.Manifest)
	words := strings.ToUpper(strings.Join(operands[:len(operands)-optional], " "))
	if optional > 0 {
		words += " [" + strings.ToUpper(operands[len(operands)-1]) + "]"
	}
	takesCommand := tool.NeedsTarget && len(operands) == 0 && compiledTool.Manifest.Config["tool"] == ""
	if takesCommand {
		words = "[COMMAND...]"
		cmd.Flags().SetInterspersed(false)
	}
	cmd.Use = strings.TrimSpace(tool.Name + " [flags] " + words)
	cmd.Long = strings.TrimSpace(tool.Name + ": " + tool.Summary + "\n\n" + tool.Notes)
	cmd.Example, cmd.ValidArgsFunction = tool.Examples, completeOperands(operands)
	serve(&compiled{object: compiledTool, prepare: func(a *arguments, run *runFlags) error {
		if takesCommand && run.command == "" && !run.hasTarget() {
			for _, word := range a.parameters {
				run.command += "'" + strings.ReplaceAll(word, "'", `'\''`) + "' "
			}
			a.parameters = nil
		}
		if tool.NeedsTarget && !run.hasTarget() {
			if run.command == "" && !run.dryRun {
				return &diag.Message{Text: tool.Name + " needs a command (-c) or a process (-p)", Hint: firstExample(tool)}
			}
			run.follow, run.wraps = run.command != "", takesCommand
		}
		return takeOperands(tool, operands, optional, a)
	}}, cmd)
}

// operandsOf lists the options that can be given as plain words, and says how many at the end may be left out. They are
// those that a search for callees starts from, or the root of a tool with code of its own, or else those that are part of a probe's name and have no default.
func operandsOf(manifest *object.Manifest) (names []string, optional int) {
	if roots := manifest.Config["callees_of"]; roots != "" {
		names = strings.Split(roots, ",")
		return names, len(names) - 1
	}
	if manifest.Config["tool"] != "" && slices.ContainsFunc(manifest.Options, func(o object.Option) bool { return o.Name == "root" }) {
		return []string{"root"}, 1
	}
	if manifest.Config["tool"] != "" { // its code names the probes
		return nil, 0
	}
	for _, option := range manifest.Options {
		mentions := func(p object.Probe) bool { return strings.Contains(p.Pattern, "${"+option.Name+"}") }
		if option.Default == "" && slices.ContainsFunc(manifest.Blocks, func(b object.Block) bool { return slices.ContainsFunc(b.Probes, mentions) }) {
			names = append(names, option.Name)
		}
	}
	return names, 0
}

// takeOperands gives the words of the command line to the required options that no flag has set.
// The last option takes all that are left, as a list.
func takeOperands(tool examples.Tool, operands []string, optional int, a *arguments) error {
	for i, name := range operands {
		switch {
		case a.named[name] != "", len(a.parameters) == 0 && i >= len(operands)-optional:
		case len(a.parameters) == 0:
			return &diag.Message{Text: tool.Name + " needs --" + name, Hint: firstExample(tool)}
		case i == len(operands)-1:
			a.named[name], a.parameters = strings.Join(a.parameters, ","), nil
		default:
			a.named[name], a.parameters = a.parameters[0], a.parameters[1:]
		}
	}
	if len(a.parameters) > 0 {
		return &diag.Message{Text: fmt.Sprintf("%s has no use for %q", tool.Name, a.parameters[0]), Hint: firstExample(tool)}
	}
	return nil
}

func firstExample(tool examples.Tool) string {
	line, _, _ := strings.Cut(tool.Examples, "\n")
	return "for example: " + strings.TrimSpace(line)
}
