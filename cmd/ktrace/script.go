package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/internal/outfile"
	"github.com/ktrace/ktrace/lang"
)

// scriptFlags say where a script is and how to compile it.
type scriptFlags struct {
	text                  string
	includeDirs, includes []string
	emitC                 bool
}

func (f *scriptFlags) register(flags *pflag.FlagSet) {
	flags.StringVarP(&f.text, "script", "e", "", "run `SCRIPT`, not a file")
	flags.StringArrayVarP(&f.includeDirs, "include-dir", "I", nil, "look for C headers in `DIR`")
	flags.StringArrayVar(&f.includes, "include", nil, "include the C header `FILE` before the script")
	flags.BoolVar(&f.emitC, "emit-c", false, "print the generated C and stop; needs no root")
}

// options returns the compiler's options, as far as these flags set them.
func (f *scriptFlags) options() lang.Options {
	return lang.Options{IncludeDirs: f.includeDirs, Includes: f.includes, Getenv: os.Getenv}
}

// read returns the script of -e or, failing that, takes its file from the front of the parameters.
func (f *scriptFlags) read(cmd *cobra.Command, a *arguments) (lang.Script, error) {
	if cmd.Flags().Changed("script") {
		return lang.Script{Name: "stdin", Text: f.text}, nil
	}
	if len(a.parameters) == 0 {
		return lang.Script{}, &diag.Message{Text: "there is no script to run", Hint: `give one with -e, or name its file; "ktrace --help" has examples`}
	}
	name := a.parameters[0]
	a.parameters = a.parameters[1:]
	source := cmd.InOrStdin()
	if name == "-" {
		name = "stdin"
	} else {
		file, err := os.Open(name)
		if err != nil {
			return lang.Script{}, explainMissingScript(cmd, name, err)
		}
		defer file.Close()
		source = file
	}
	// The compiler has a lower limit, and says so. This one ends a read of /dev/zero.
	const longest = 64 << 20
	text, err := io.ReadAll(io.LimitReader(source, longest))
	if err != nil {
		return lang.Script{}, fmt.Errorf("cannot read the script: %w", err)
	}
	return lang.Script{Name: name, Text: string(text)}, nil
}

func explainMissingScript(cmd *cobra.Command, name string, err error) error {
	if !errors.Is(err, fs.ErrNotExist) && !strings.Contains(name, "{") {
		return fmt.Errorf("cannot read the script: %w", err)
	}
	message := &diag.Message{Text: fmt.Sprintf("there is no script file %q", name)}
	if strings.ContainsAny(name, "{<") {
		return message.WithHint("a script on the command line comes after -e")
	}
	var commands []string
	for _, sub := range cmd.Commands() {
		commands = append(commands, sub.Name())
	}
	return message.WithHint(diag.Suggest(name, slices.Values(commands), 1))
}

// compile reads and compiles the script for this run. With --emit-c it prints the C, and returns no program.
func (f *scriptFlags) compile(cmd *cobra.Command, args []string, run *runFlags) (*program, error) {
	finder, err := run.newFinder()
	if err != nil {
		return nil, err
	}
	p := &program{arguments: splitArguments(cmd, args), finder: finder}
	script, err := f.read(cmd, &p.arguments)
	if err != nil {
		return nil, err
	}
	options := f.options()
	options.Parameters, options.Finder = p.parameters, p.finder
	options.Watchable = run.interval != 0 || run.listen != ""
	options.Unsafe = run.unsafe || p.wantsHelp()

	build := lang.Compile
	if f.emitC || p.wantsHelp() {
		build = lang.Translate
	}
	result, err := build(cmd.Context(), script, options)
	if err != nil {
		return nil, err
	}
	for _, warning := range result.Warnings {
		run.warn(cmd, warning)
	}
	switch {
	case p.wantsHelp():
		return nil, printOptions(cmd.OutOrStdout(), result.Manifest.Options)
	case f.emitC:
		_, err := io.WriteString(cmd.OutOrStdout(), result.C)
		return nil, err
	}
	p.object = result.Object
	return p, nil
}

// format prints the script in the usual layout, into a file if one is named.
func (f *scriptFlags) format(cmd *cobra.Command, args []string, file string) error {
	a := splitArguments(cmd, args)
	script, err := f.read(cmd, &a)
	if err != nil {
		return err
	}
	if len(a.parameters) > 0 {
		return fmt.Errorf("--fmt takes one script, and has no use for %q", a.parameters[0])
	}
	text, err := lang.Format(script)
	if err != nil {
		return err
	}
	if file != "" {
		if err := outfile.Check(file, outfile.Script); err != nil {
			return err
		}
		return os.WriteFile(file, []byte(text), 0o666)
	}
	_, err = io.WriteString(cmd.OutOrStdout(), text)
	return err
}
