package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/internal/outfile"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/output"
	"github.com/ktrace/ktrace/runtime/recording"
	"github.com/ktrace/ktrace/runtime/trace"
)

const recordExamples = `  # Every open on the system, with its stacks, until Ctrl-C
  ktrace record -o opens.ktr -e 'kprobe:vfs_open < out(args, kstack, ustack) >'

  # A CPU profile of one command
  ktrace record -o cpu.ktr -e 'profile:hz:999 { @[kstack, ustack] = count() }' --follow -c ./server`

type recordFlags struct {
	script scriptFlags
	run    runFlags
	print  printFlags // its format is "" unless the events are printed too
	file   string
	flight flightFlags
	// isRelayed is set where whoever reads the recording shows its messages, as they come.
	isRelayed bool
}

func newRecordCommand() *cobra.Command {
	var f recordFlags
	cmd := &cobra.Command{
		Use:   "record -o FILE.ktr [flags] (-e SCRIPT | FILE | -) [PARAMETER...] [-- --name=value...]",
		Short: "Trace into a file, which report reads anywhere",
		Long: `Trace as usual, into a file that holds all that is needed to read it: the
events, their types and the names of their addresses. "ktrace report" prints it.`,
		Example: recordExamples,
		RunE:    f.execute,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	f.script.register(flags)
	f.register(flags)
	return cmd
}

// register adds the flags that do not depend on where the program comes from.
func (f *recordFlags) register(flags *pflag.FlagSet) {
	flags.StringVarP(&f.file, "output", "o", "", "write the recording to `FILE`")
	f.flight.register(flags)
	f.run.register(flags)
	flags.StringVarP(&f.print.format, "format", "f", "", "also print the events, as `FORMAT`")
	flags.StringVarP(&f.print.buffering, "buffering", "B", "line", "buffer what -f prints by `MODE`: none, line or full")
}

func (f *recordFlags) check() error {
	switch {
	case f.file == "" && !f.script.emitC && !f.run.dryRun:
		return &diag.Message{Text: "there is no file to record into", Hint: "name one with -o, such as -o trace.ktr"}
	case f.file == "-" && (f.run.command != "" || f.print.format != "" || term.IsTerminal(unix.Stdout)):
		return &diag.Message{Text: "a recording cannot share standard output with a terminal, -c or -f", Hint: "name a file with -o"}
	case f.flight.last == 0 && f.flight.maxSize != 0:
		return &diag.Message{Text: "--max-size is for the flight recorder", Hint: "add --last, as in --last 10s"}
	case f.flight.last != 0 && f.file == "-":
		return &diag.Message{Text: "the flight recorder writes files of its own", Hint: "name the first with -o"}
	case f.print.format != "":
		return f.print.check()
	}
	return nil
}

func (f *recordFlags) execute(cmd *cobra.Command, args []string) error {
	if err := f.check(); err != nil {
		return err
	}
	p, err := f.script.compile(cmd, args, &f.run)
	if p == nil {
		return err
	}
	return f.record(cmd, p)
}

// recordOutput is where a run is being recorded to.
type recordOutput struct {
	file     *recording.File
	recorder *recording.Recorder
	status   *statusLine
}

func (f *recordFlags) record(cmd *cobra.Command, p *program) error {
	if err := outfile.Check(f.file, outfile.Recording, p.sources()...); err != nil {
		return err
	}
	if f.flight.last != 0 {
		return f.recordFlight(cmd, p)
	}
	var out *recordOutput
	err := f.run.run(cmd, p, func(tracer *trace.Tracer, options output.Options) (sink event.Sink, err error) {
		out, sink, err = f.open(tracer, options, describeRun(p))
		return sink, err
	})
	if out == nil {
		return err
	}
	return out.finish(f.file, err)
}

func describeRun(p *program) recording.Header {
	header := recording.NewHeader()
	header.Tracer, header.Command = "ktrace "+buildVersion(), os.Args
	for _, source := range p.object.Manifest.Sources {
		header.Sources = append(header.Sources, recording.Source{Name: source.Name, Text: source.Text})
	}
	return header
}

// runOf is what a profile says of a run.
func runOf(header recording.Header) output.Run {
	words := slices.Clone(header.Command)
	for i, word := range words {
		if i == 0 {
			words[i] = filepath.Base(word)
		} else if strings.ContainsAny(word, " \t\n") {
			words[i] = "'" + strings.Join(strings.Fields(word), " ") + "'"
		}
	}
	run := output.Run{Command: strings.Join(words, " "), Host: header.Host.Name, Started: header.Started}
	if header.Host.Kernel != "" {
		run.Host += fmt.Sprintf(" (Linux %s, %s)", header.Host.Kernel, header.Host.Arch)
	}
	return run
}

func (f *recordFlags) open(tracer *trace.Tracer, options output.Options, header recording.Header) (_ *recordOutput, _ event.Sink, err error) {
	printsToo := f.print.format != ""
	out := &recordOutput{status: &statusLine{out: options.Stderr, quiet: options.Quiet, live: !printsToo && term.IsTerminal(unix.Stderr), since: time.Now()}}
	if f.file == "-" {
		out.file = recording.Stream(os.Stdout)
	} else if out.file, err = recording.Create(f.file); err != nil {
		return nil, nil, err
	}
	if options.Stderr = out.status; f.isRelayed {
		options.Stderr = nil
	}
	var printer event.Sink
	if printsToo {
		printer, err = f.print.newSink(options)
	}
	if err == nil {
		out.recorder, err = recording.Record(tracer, out.file, header, out.status.update)
	}
	switch {
	case err != nil:
		return nil, nil, errors.Join(err, out.file.Close())
	case printsToo:
		return out, tee{out.recorder, printer}, nil
	}
	return out, output.NewStatus(out.recorder, options), nil
}

// finish settles the file, given how the run ended.
func (r *recordOutput) finish(path string, runErr error) error {
	r.status.erase()
	stats := r.recorder.Stats()
	if _, exited := errors.AsType[exitStatus](runErr); runErr != nil && !exited {
		if stats.Events > 0 {
			runErr = errors.Join(runErr, r.file.Keep())
		}
		return errors.Join(runErr, r.file.Close())
	}
	if err := cmp.Or(r.file.Keep(), r.file.Close()); err != nil {
		return err
	}
	if !r.status.quiet {
		fmt.Fprintf(r.status, "Recorded %s into %s (%s)\n", countEvents(stats.Events), path, formatSize(stats.Bytes))
	}
	return runErr
}

// tee gives each event to two sinks.
type tee [2]event.Sink

func (t tee) Write(e event.Event) error { return cmp.Or(t[0].Write(e), t[1].Write(e)) }

func (t tee) Flush() error { return cmp.Or(t[0].Flush(), t[1].Flush()) }

func (t tee) Close() error { return cmp.Or(t[0].Close(), t[1].Close()) }
