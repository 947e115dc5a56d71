package main

import (
	"embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/probe"
)

// The scripts ask cobra's __complete command. Cobra's own scripts pass the line through eval,
// so they fail inside the open quote of -e 'kprobe:vfs_, which is where probes are written.
//
//go:embed completions
var completionScripts embed.FS

var shells = []string{"bash", "zsh", "fish"}

func newCompletionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "completion (bash | zsh | fish)",
		Short: "Print a shell's completions, which know probe names too",
		Example: `  source <(ktrace completion bash)
  source <(ktrace completion zsh)
  ktrace completion fish | source`,
		ValidArgs: shells,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 || !slices.Contains(shells, args[0]) {
				return fmt.Errorf("name one shell: %s", strings.Join(shells, ", "))
			}
			script, err := completionScripts.ReadFile("completions/ktrace." + args[0])
			if err == nil {
				_, err = cmd.OutOrStdout().Write(script)
			}
			return err
		},
	}
}

// addCompletions teaches cmd, and the commands below it, the values of their flags.
func addCompletions(cmd *cobra.Command) {
	fixed := func(values ...string) cobra.CompletionFunc {
		return cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)
	}
	for name, complete := range map[string]cobra.CompletionFunc{
		"script": completeScript, "format": fixed(formatNames()...),
		"buffering": fixed("none", "line", "full"), "stacks": fixed("auto", "lbr", "cfi", "fp"),
		"functions": completeList("kprobe:"), "syscall": completeList(syscallPrefix), "calls": completeList(syscallPrefix),
	} {
		_ = cmd.RegisterFlagCompletionFunc(name, complete) // most commands lack most of these flags
	}
	if cmd.Flags().Lookup("list") != nil {
		cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, word string) ([]string, cobra.ShellCompDirective) {
			if !cmd.Flags().Changed("list") {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return completeScript(cmd, args, word)
		}
	}
	for _, sub := range cmd.Commands() {
		addCompletions(sub)
	}
}

const syscallPrefix = "tracepoint:syscalls:sys_enter_"

// completeOperands completes a tool's operands as the flags that they stand for.
func completeOperands(names []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, word string) ([]string, cobra.ShellCompDirective) {
		if len(names) > 0 {
			if complete, ok := cmd.GetFlagCompletionFunc(names[min(len(args), len(names)-1)]); ok {
				return complete(cmd, args, word)
			}
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
}

// completeList completes the last of several names with commas between them, each of which follows prefix in a probe.
func completeList(prefix string) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, text string) (lists []string, _ cobra.ShellCompDirective) {
		start := strings.LastIndex(text, ",") + 1
		for _, name := range completeProbe(find.New(find.Options{}), prefix+text[start:]) {
			lists = append(lists, text[:start]+strings.TrimPrefix(name, prefix))
		}
		return lists, cobra.ShellCompDirectiveNoFileComp
	}
}

// completeScript completes the probe that a script, or a search, ends with.
func completeScript(cmd *cobra.Command, _ []string, text string) (scripts []string, _ cobra.ShellCompDirective) {
	const directive = cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
	if strings.Count(text, "{") > strings.Count(text, "}") {
		return nil, directive
	}
	pid, _ := cmd.Flags().GetInt("pid") // 0 for a command that has no -p
	start := strings.LastIndexAny(text, " \t\n,}>") + 1
	for _, name := range completeProbe(find.New(find.Options{PID: pid}), text[start:]) {
		scripts = append(scripts, text[:start]+name)
	}
	return scripts, directive
}

// completeProbe returns the ways to finish the part of a probe's name that word ends in.
func completeProbe(finder *find.Finder, word string) (names []string) {
	kindName, rest, hasKind := strings.Cut(word, ":")
	if !hasKind {
		for _, name := range probe.KindNames() {
			if name != string(probe.Begin) && name != string(probe.End) {
				name += ":"
			}
			if strings.HasPrefix(name, word) {
				names = append(names, name)
			}
		}
		return names
	}
	kind, known := probe.LookupKind(kindName)
	if !known || probe.IsGlob(rest) {
		return nil
	}
	if kind.Traits().User && !strings.Contains(rest, ":") {
		return completeProgram(kindName+":", rest)
	}
	for _, tail := range siteNames(finder, kind, rest) {
		more, matches := strings.CutPrefix(tail, rest)
		if colon := strings.Index(more, ":"); colon >= 0 {
			more = more[:colon+1]
		}
		// A name from a program's file could hold anything, and the shell will paste it.
		if matches && !strings.ContainsAny(more, " '\"") && harmless(more) == more {
			names = append(names, word+more)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// siteNames lists the probes of a kind that may start with rest, without the kind.
func siteNames(finder *find.Finder, kind probe.Kind, rest string) (tails []string) {
	for _, ending := range []string{"*", "*:*"} {
		pattern, err := probe.Parse(string(kind) + ":" + rest + ending)
		if err != nil {
			continue
		}
		sites, _ := finder.Sites(pattern) // nothing to offer is no error
		for _, site := range sites {
			_, tail, _ := strings.Cut(site.Name, ":")
			if kind.Traits().User { // the site names the program by its full path
				program, _, _ := strings.Cut(rest, ":")
				_, inProgram, _ := strings.Cut(tail, ":")
				tail = program + ":" + inProgram
			} else if noModule := !strings.Contains(rest, ":"); noModule && (kind.Traits().Function || kind == probe.RawTracepoint) {
				tail = site.Symbol
			}
			tails = append(tails, tail)
		}
		if len(tails) > 0 {
			break
		}
	}
	return tails
}

// completeProgram completes the path of a uprobe's program.
func completeProgram(before, path string) (names []string) {
	paths, _ := filepath.Glob(path + "*") // a bad pattern matches nothing
	for _, found := range paths {
		ending := ":"
		if info, err := os.Stat(found); err == nil && info.IsDir() {
			ending = "/"
		}
		if strings.HasPrefix(path, "./") {
			found = "./" + found
		}
		if harmless(found) == found {
			names = append(names, before+found+ending)
		}
	}
	return names
}
