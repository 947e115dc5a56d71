package main

import (
	"bufio"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/lang"
)

// listProbes serves -l.
func (f *rootFlags) listProbes(cmd *cobra.Command, args []string) error {
	search, err := f.searchOf(cmd, args)
	if err != nil {
		return err
	}
	finder, err := f.run.newFinder()
	if err != nil {
		return err
	}
	entries, err := finder.List(search)
	if err != nil {
		return &diag.Message{Text: err.Error(), Hint: find.HintOf(err)}
	}
	return printEntries(cmd.OutOrStdout(), entries, f.run.verbose)
}

// searchOf returns the patterns on the command line, or those of the script that it gives.
func (f *rootFlags) searchOf(cmd *cobra.Command, args []string) (string, error) {
	if !cmd.Flags().Changed("script") {
		if len(args) == 0 {
			return "*", nil
		}
		if !namesScript(args[0]) {
			return strings.Join(args, ","), nil
		}
	}
	a := splitArguments(cmd, args)
	script, err := f.script.read(cmd, &a)
	if err != nil {
		return "", err
	}
	written, err := lang.Probes(script)
	var patterns []string
	for _, pattern := range written {
		patterns = append(patterns, probe.Expand(pattern, a.parameters, a.named)...)
	}
	return strings.Join(patterns, ","), err
}

func namesScript(arg string) bool {
	if arg == "-" || strings.HasSuffix(arg, ".kt") || strings.HasSuffix(arg, ".bt") {
		return true
	}
	info, err := os.Stat(arg)
	return err == nil && !info.IsDir() && !strings.Contains(arg, ":")
}

func printEntries(w io.Writer, entries []find.Entry, verbose bool) error {
	out := bufio.NewWriter(w)
	line := func(indent, text string) {
		_, _ = out.WriteString(indent + harmless(text) + "\n") // Flush reports the error
	}
	for _, entry := range entries {
		indent := ""
		if entry.Source != "" {
			entry.Name += "\t// " + entry.Source
		}
		if !verbose || !entry.IsType {
			line("", entry.Name)
			indent = "    "
		}
		if verbose {
			for _, detail := range entry.Details() {
				line(indent, detail)
			}
		}
	}
	return out.Flush()
}

// harmless escapes a name from a program's file if it could drive a terminal.
func harmless(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return r != '\t' && !unicode.IsPrint(r) }) {
		return text
	}
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}
