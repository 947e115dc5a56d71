package main

import (
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ktrace/ktrace/bpf/object"
)

// A compiled is a script that was compiled ahead of time: a built-in tool, or
// what "ktrace build" put in this executable. Its options are ordinary flags.
type compiled struct {
	object *object.Object
	// prepare, unless it is nil, adjusts the arguments and flags before a run.
	prepare func(*arguments, *runFlags) error

	showSource bool
}

// printIn makes cmd run the script and print its events.
func (c *compiled) printIn(cmd *cobra.Command) {
	var run runFlags
	var print printFlags
	usual := newFlagSet()
	run.register(usual)
	print.registerLive(usual)
	c.serve(cmd, usual, &run, func(p *program) error {
		if err := print.checkLive(&run); err != nil {
			return err
		}
		return print.run(cmd, &run, p)
	})
}

// recordIn makes cmd run the script into a recording.
func (c *compiled) recordIn(cmd *cobra.Command) {
	var f recordFlags
	usual := newFlagSet()
	f.register(usual)
	c.serve(cmd, usual, &f.run, func(p *program) error {
		if err := f.check(); err != nil {
			return err
		}
		return f.record(cmd, p)
	})
}

// printOrRecordIn is printIn, with a record command below cmd.
func (c *compiled) printOrRecordIn(cmd *cobra.Command) {
	c.printIn(cmd)
	_, operands, _ := strings.Cut(cmd.Use, " ")
	record := &cobra.Command{Use: "record -o FILE.ktr " + operands, Short: "Trace into a file, which report reads anywhere"}
	c.recordIn(record)
	cmd.AddCommand(record)
}

func newFlagSet() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SortFlags = false
	return flags
}

// ownPrefix goes before a flag of ktrace's whose name a script has given to an option. So a new flag breaks no script.
const ownPrefix = "ktrace-"

// isGiven reports whether the command line has one of ktrace's own flags.
func isGiven(cmd *cobra.Command, name string) bool {
	if cmd.Flags().Lookup(ownPrefix+name) != nil {
		name = ownPrefix + name
	}
	return cmd.Flags().Changed(name)
}

// serve gives cmd the script's options as flags, ahead of the usual ones, and has it call start.
func (c *compiled) serve(cmd *cobra.Command, usual *pflag.FlagSet, run *runFlags, start func(*program) error) {
	usual.BoolVar(&c.showSource, "source", false, "print the script and stop")
	named := map[string]string{}
	flags := cmd.Flags()
	flags.SortFlags = false
	for _, option := range c.object.Manifest.Options {
		if option.Name == "help" || option.Name == "version" { // these can still come after "--"
			continue
		}
		flag := flags.VarPF(&optionFlag{option, named}, option.Name, "", strings.ReplaceAll(option.Help, "`", "'"))
		if option.Type == object.Bool {
			flag.NoOptDefVal = "true"
		}
	}
	usual.VisitAll(func(flag *pflag.Flag) {
		if flags.Lookup(flag.Name) != nil {
			flag.Name = ownPrefix + flag.Name
		}
		flags.AddFlag(flag)
	})

	cmd.Args = cobra.ArbitraryArgs
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if c.showSource {
			_, err := io.WriteString(cmd.OutOrStdout(), c.object.Manifest.Sources[0].Text)
			return err
		}
		p := &program{object: c.object, arguments: splitArguments(cmd, args)}
		for name, value := range named {
			if _, later := p.named[name]; !later {
				p.named[name] = value
			}
		}
		if c.prepare != nil && !p.wantsHelp() {
			if err := c.prepare(&p.arguments, run); err != nil {
				return err
			}
		}
		return start(p)
	}
}

// optionFlag keeps an option's value as text, which the runtime checks against its type.
type optionFlag struct {
	option object.Option
	named  map[string]string
}

func (f *optionFlag) Set(text string) error {
	f.named[f.option.Name] = text
	return nil
}

func (f *optionFlag) String() string   { return f.option.Default }
func (f *optionFlag) Type() string     { return string(f.option.Type) }
func (f *optionFlag) IsBoolFlag() bool { return f.option.Type == object.Bool }
