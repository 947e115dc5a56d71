package main

import (
	"cmp"
	"fmt"
	"go/token"
	"os"

	"github.com/spf13/cobra"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/cmd/internal/gogen"
)

const genHelp = `Write a Go package that holds the compiled script, by way of bpf2go. It has a
struct for each call of out(), and a typed API to start the tracer, range over
its records and read its maps. A program that uses it needs no clang.

Generating needs no root.`

const genExamples = `  ktrace gen opens.kt --package opens -o opens

  # In a Go file, to generate into that file's own package
  //go:generate ktrace gen opens.kt`

type genFlags struct {
	portableFlags
	name, dir string
	depth     int
}

func newGenCommand() *cobra.Command {
	var f genFlags
	cmd := &cobra.Command{
		Use:     "gen --package NAME -o DIR [flags] (-e SCRIPT | FILE | -)",
		Short:   "Make a Go package of a script",
		Long:    genHelp,
		Example: genExamples,
		RunE:    f.execute,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.name, "package", "", "call the package `NAME`; under go generate, the default is the current one")
	flags.StringVarP(&f.dir, "output", "o", ".", "write the files into `DIR`")
	flags.IntVar(&f.depth, "depth", 1, "let out() follow `N` levels of pointers")
	f.register(cmd)
	return cmd
}

func (f *genFlags) execute(cmd *cobra.Command, args []string) error {
	name := cmp.Or(f.name, os.Getenv("GOPACKAGE"))
	switch {
	case f.script.emitC:
	case name == "":
		return &diag.Message{Text: "the package has no name", Hint: "give one with --package"}
	case !token.IsIdentifier(name) || name == "_":
		return fmt.Errorf("%q cannot be the name of a Go package", name)
	case f.depth < 0 || f.depth > decode.MaxDepth:
		return fmt.Errorf("--depth must be from 0 to %d", decode.MaxDepth)
	}
	finder := find.New(find.Options{})
	result, err := f.compile(cmd, args, finder)
	if result == nil {
		return err
	}
	files, err := gogen.Package(name, result, finder, f.depth)
	if err != nil {
		return err
	}
	if err := files.Write(f.dir); err != nil {
		return fmt.Errorf("cannot write the package: %w", err)
	}
	return nil
}
