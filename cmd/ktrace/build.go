package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/cmd/internal/bundle"
	"github.com/ktrace/ktrace/lang"
)

const buildHelp = `Write one executable that runs the script with no clang, Go or headers, on other
kernels too. It takes ktrace's flags, and the script's parameters and options.
Where a kernel differs from what the script needs, it says so and does not run.

Building needs no root.`

const buildExamples = `  ktrace build opens.kt -o opens
  scp opens server: && ssh -t server sudo ./opens --duration 10s`

// portableFlags say how to compile a script for other kernels too.
type portableFlags struct {
	script scriptFlags
	unsafe bool
	// foreign is set if the script is for another kind of CPU.
	foreign bool
}

func (f *portableFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	f.script.register(flags)
	flags.Lookup("script").Usage = "compile `SCRIPT`, not a file"
	flags.BoolVar(&f.unsafe, "unsafe", false, "allow system, signal, signal_thread, override, write_user and kernel_uretprobe, which a run must allow too")
}

// compile reads and compiles the script. With --emit-c it prints the C, and returns no result.
func (f *portableFlags) compile(cmd *cobra.Command, args []string, finder *find.Finder) (*lang.Result, error) {
	a := arguments{parameters: args}
	script, err := f.script.read(cmd, &a)
	if err != nil {
		return nil, err
	}
	if len(a.parameters) > 0 {
		return nil, &diag.Message{Text: fmt.Sprintf("there is no use for %q here", a.parameters[0]), Hint: "a script's parameters and options are given when it runs"}
	}
	options := f.script.options()
	options.Portable, options.Foreign, options.Unsafe, options.Finder = true, f.foreign, f.unsafe, finder
	build := lang.Compile
	if f.script.emitC {
		build = lang.Translate
	}
	result, err := build(cmd.Context(), script, options)
	if err != nil {
		return nil, err
	}
	for _, warning := range result.Warnings {
		cmd.PrintErrln(warning)
	}
	if f.script.emitC {
		_, err := fmt.Fprint(cmd.OutOrStdout(), result.C)
		return nil, err
	}
	return result, nil
}

type buildFlags struct {
	portableFlags
	file, arch, base string
}

func newBuildCommand() *cobra.Command {
	var f buildFlags
	cmd := &cobra.Command{
		Use:     "build -o EXE [flags] (-e SCRIPT | FILE | -)",
		Short:   "Make a standalone tracer of a script",
		Long:    buildHelp,
		Example: buildExamples,
		RunE:    f.execute,
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVarP(&f.file, "output", "o", "", "write the executable to `EXE`")
	cmd.Flags().StringVar(&f.arch, "arch", runtime.GOARCH, "build for the `CPU` amd64 or arm64")
	cmd.Flags().StringVar(&f.base, "ktrace", "", "take that CPU's ktrace from `FILE`, not from ktrace-CPU on the PATH")
	f.register(cmd)
	return cmd
}

func (f *buildFlags) execute(cmd *cobra.Command, args []string) error {
	if f.file == "" && !f.script.emitC {
		return &diag.Message{Text: "there is no executable to write", Hint: "name one with -o"}
	}
	if len(args) > 0 && sameFile(args[0], f.file) {
		return &diag.Message{Text: f.file + " is the script itself", Hint: "give -o another name"}
	}
	f.arch = cmp.Or(map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[f.arch], f.arch)
	if f.foreign = f.arch != runtime.GOARCH; f.arch != "amd64" && f.arch != "arm64" {
		return fmt.Errorf("--arch is amd64 or arm64, not %q", f.arch)
	}
	result, err := f.compile(cmd, args, find.New(find.Options{}))
	if result == nil {
		return err
	}
	executable, err := f.executable()
	if err != nil {
		return err
	}
	if !bundle.IsStatic(executable) {
		cmd.PrintErrln(&diag.Message{
			Warning: true, Text: "this ktrace is linked to the C library, and so is " + f.file,
			Hint: "for a static executable, build ktrace with make, or with CGO_ENABLED=0",
		})
	}
	if executable, err = bundle.Attach(executable, result.Object.ELF); err != nil {
		return err
	}
	if err := writeExecutable(f.file, executable); err != nil {
		for errors.Unwrap(err) != nil {
			err = errors.Unwrap(err) // the outer ones name the temporary file
		}
		return fmt.Errorf("cannot write %s: %w", f.file, err)
	}
	return nil
}

// executable returns the ktrace that the script is to be attached to.
func (f *buildFlags) executable() ([]byte, error) {
	if !f.foreign && f.base == "" {
		return bundle.Self()
	}
	path := f.base
	if path == "" {
		var err error
		if path, err = exec.LookPath("ktrace-" + f.arch); err != nil {
			return nil, &diag.Message{Text: "building for " + f.arch + " needs that CPU's ktrace", Hint: "name it with --ktrace, or put it on the PATH as ktrace-" + f.arch}
		}
	}
	return bundle.Sibling(path, f.arch)
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// writeExecutable renames a whole file into place, so an earlier one may be running, and survives a failure.
func writeExecutable(path string, content []byte) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return os.WriteFile(path, content, 0) // a rename would replace /dev/null
	}
	dir, err := os.MkdirTemp(filepath.Dir(path), ".ktrace-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	draft := filepath.Join(dir, "new")
	if err := os.WriteFile(draft, content, fs.ModePerm); err != nil {
		return err
	}
	return os.Rename(draft, path)
}

// newStandaloneCommand returns the root command of an executable that "ktrace build" wrote.
func newStandaloneCommand() *cobra.Command {
	root := &cobra.Command{Use: filepath.Base(os.Args[0]) + " [flags] [PARAMETER...] [-- --name=value...]", Version: buildVersion()}
	root.CompletionOptions.DisableDefaultCmd = true
	elf, err := bundle.Own()
	var script *object.Object
	if err == nil {
		script, err = object.Load(elf)
	}
	if err != nil {
		root.DisableFlagParsing, root.RunE = true, func(*cobra.Command, []string) error { return err }
		return root
	}
	root.Long = fmt.Sprintf("A tracer that \"ktrace build\" made of the script %q.", filepath.Base(script.Manifest.Sources[0].Name))
	root.SetVersionTemplate("ktrace {{.Version}}\n")
	(&compiled{object: script}).printOrRecordIn(root)
	root.Flags().BoolP("version", "V", false, "print the version of ktrace that built this")
	root.AddCommand(newReportCommand())
	return root
}
