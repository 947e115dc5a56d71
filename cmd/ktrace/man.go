package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ktrace/ktrace/examples"
)

const manEnding = `.SH ENVIRONMENT
.TP
.B KTRACE_CLANG
The compiler. Without it, the newest clang on PATH is used, which must be 14 or later.
.TP
.B XDG_CACHE_HOME
Compiled scripts and unwind tables are kept in the folder ktrace below it, or below \(ti/.cache.
.TP
.BR KTRACE_ \fINAME\fR ", " BPFTRACE_ \fINAME\fR
Sets the config variable of that name.
.TP
.B DEBUGINFOD_URLS
Servers to ask for the debug files of programs in stacks.
.TP
.B NO_COLOR
Turns colour off.
.SH FILES
.TP
.I /usr/share/doc/ktrace/docs/
The manual: a tutorial, the language, probes, output, stacks and recordings.
.TP
.I /usr/share/doc/ktrace/examples/
The scripts of the built\-in tools.
.SH SEE ALSO
.BR bpftrace (8),
.BR perf (1),
.BR strace (1)
`

func newManCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "man",
		Short:   "Print the manual page, as roff",
		Example: "  ktrace man | man -l -",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var page manPage
			page.describe(cmd.Root())
			_, err := io.WriteString(cmd.OutOrStdout(), page.String())
			return err
		},
	}
}

// manPage words the commands' own help as roff, so the two cannot disagree.
type manPage struct{ strings.Builder }

func (m *manPage) describe(root *cobra.Command) {
	fmt.Fprintf(m, ".TH KTRACE 1 \"\" \"ktrace %s\"\n.nh\n.ad l\n.SH NAME\nktrace \\- %s\n.SH SYNOPSIS\n.nf\n", buildVersion(), roff(root.Short))
	var commands []*cobra.Command
	m.line(root.Use)
	for _, cmd := range root.Commands() {
		if cmd.IsAvailableCommand() {
			commands = append(commands, cmd)
			m.line("ktrace " + cmd.Use)
		}
	}
	m.WriteString(".fi\n.SH DESCRIPTION\n")
	m.line(root.Long)
	m.WriteString(".SH OPTIONS\n")
	m.flags(root, nil)
	m.WriteString(".SH EXAMPLES\n.EX\n")
	m.line(root.Example)
	m.WriteString(".EE\n")

	m.WriteString(".SH COMMANDS\n")
	for _, cmd := range commands {
		fmt.Fprintf(m, ".SS ktrace %s\n", cmd.Name())
		m.line(cmp.Or(cmd.Long, cmd.Short+"."))
		m.flags(cmd, root.Flags())
		m.example(cmd.Example)
	}
	m.WriteString(".SH TOOLS\n")
	for _, tool := range examples.Tools() {
		cmd := &cobra.Command{}
		setUpTool(cmd, tool, (*compiled).printIn)
		fmt.Fprintf(m, ".SS %s\n", tool.Name)
		m.line(strings.TrimSpace("Shows " + tool.Summary + ".\n\n" + tool.Notes))
		_ = cmd.Flags().MarkHidden("source") // the tool command tells of it
		m.flags(cmd, root.Flags())
		m.example(cmd.Example)
	}
	m.WriteString(manEnding)
}

// flags describes a command's flags, but for those that told has in the same words.
func (m *manPage) flags(cmd *cobra.Command, told *pflag.FlagSet) {
	var same []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden || flag.Name == "help" {
			return
		}
		if told != nil && told.Lookup(flag.Name) != nil && told.Lookup(flag.Name).Usage == flag.Usage {
			same = append(same, "--"+flag.Name)
			return
		}
		m.WriteString(".TP\n")
		if flag.Shorthand != "" {
			fmt.Fprintf(m, `\fB\-%s\fR, `, flag.Shorthand)
		}
		fmt.Fprintf(m, `\fB%s\fR`, roff("--"+flag.Name))
		value, usage := pflag.UnquoteUsage(flag)
		if value != "" {
			fmt.Fprintf(m, ` \fI%s\fR`, roff(strings.ToUpper(value)))
		}
		if !slices.Contains([]string{"", "0", "false", "[]"}, flag.DefValue) {
			usage += " (default " + flag.DefValue + ")"
		}
		m.WriteString("\n")
		m.line(usage)
	})
	if len(same) > 0 && cmd.HasParent() {
		m.WriteString(".PP\n")
		m.line("As under OPTIONS: " + strings.Join(same, ", ") + ".")
	}
}

func (m *manPage) example(text string) {
	if text != "" {
		m.WriteString(".PP\n.EX\n")
		m.line(text)
		m.WriteString(".EE\n")
	}
}

// line writes text that roff takes no part of for a request.
func (m *manPage) line(text string) {
	for line := range strings.SplitSeq(roff(text), "\n") {
		if strings.HasPrefix(line, ".") {
			line = `\&` + line
		}
		m.WriteString(cmp.Or(line, ".sp") + "\n")
	}
}

// roff escapes text so that it shows, and can be copied, as it is.
func roff(text string) string {
	var escaped strings.Builder
	for _, r := range strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`).Replace(text) {
		if r < utf8.RuneSelf {
			escaped.WriteRune(r)
		} else {
			fmt.Fprintf(&escaped, `\[u%04X]`, r)
		}
	}
	return escaped.String()
}
