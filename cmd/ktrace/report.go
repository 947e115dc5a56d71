package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/internal/outfile"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/output"
	"github.com/ktrace/ktrace/runtime/recording"
)

const reportExamples = `  # What the live run would have printed
  ktrace report opens.ktr

  # One program's records, in two seconds of the run
  ktrace report opens.ktr --comm nginx --since 10s --until 12s

  # A flame graph, and a timeline for Perfetto
  ktrace report cpu.ktr -f flame -o cpu.html
  ktrace report calls.ktr -f perfetto -o calls.json

  # The functions that have changed most since an earlier profile
  ktrace report after.ktr --base before.ktr -f top`

type reportFlags struct {
	print                printFlags
	header               bool
	probes, comms, nodes []string
	merge                bool
	processes            []string
	since, until, base   string
	quiet, noWarnings    bool

	// piped is set if the recording may still be under way.
	piped bool
}

func newReportCommand() *cobra.Command {
	var f reportFlags
	cmd := &cobra.Command{
		Use:   "report [flags] (FILE.ktr... | -)",
		Short: "Print a recording, or make a flame graph, profile or timeline of it",
		Long: `Print what "ktrace record" recorded. This needs no root, no clang, and neither
the kernel nor the programs that were traced. Several recordings are printed as
one, in order of time, each line with its machine.

A TIME is a span since the start (1.5s), a time of day as the report shows it
(10:42:07.3), or a date and time (2026-01-05T10:42:07Z).`,
		Example: reportExamples,
		RunE:    f.execute,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	f.print.register(flags)
	flags.BoolVar(&f.header, "header", false, "describe the file: its host, script, contents and BPF programs")
	flags.StringArrayVar(&f.probes, "probe", nil, "keep the records of probes that match `PATTERN`; may be repeated")
	flags.StringSliceVarP(&f.processes, "pid", "p", nil, "keep the records of the processes `PID|NAME[,…]`")
	flags.StringArrayVar(&f.comms, "comm", nil, "keep the records of threads whose name matches `PATTERN`; may be repeated")
	flags.StringArrayVar(&f.nodes, "node", nil, "keep the events of machines that match `PATTERN`; may be repeated")
	flags.BoolVar(&f.merge, "merge", false, "add up the machines' maps and stacks")
	flags.StringVar(&f.since, "since", "", "keep the events from `TIME` on")
	flags.StringVar(&f.until, "until", "", "keep the events before `TIME`")
	flags.StringVar(&f.base, "base", "", "with -f flame or top, show how the stacks differ from those in `FILE.ktr`")
	flags.BoolVarP(&f.quiet, "quiet", "q", false, "leave out status lines")
	flags.BoolVar(&f.noWarnings, "no-warnings", false, "leave out warnings; losses are still told")
	return cmd
}

func (f *reportFlags) execute(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return &diag.Message{Text: "report takes a recording", Hint: `make one with "ktrace record -o trace.ktr …"`}
	}
	if err := f.print.check(); err != nil {
		return err
	}
	if len(args) > 1 {
		return f.replayFleet(cmd, args)
	}
	file, err := f.open(args[0])
	if err != nil {
		return err
	}
	defer file.Close()
	// Closing the file also ends a read that waits for a pipe.
	defer context.AfterFunc(cmd.Context(), func() { file.Close() })()
	info, err := file.Stat()
	f.piped = err != nil || !info.Mode().IsRegular()

	reader, err := recording.NewReader(file)
	switch {
	case err != nil:
		err = fmt.Errorf("%s: %w", args[0], err)
	case f.header:
		err = f.describe(cmd, reader, args[0])
	default:
		err = f.replay(cmd, reader.Header(), reader.Names(), func(sink event.Sink, filter recording.Filter) error {
			err := reader.Replay(sink, filter)
			if errors.Is(err, recording.ErrDamaged) {
				return fmt.Errorf("%s: %w; the output ends there", args[0], err)
			}
			return err
		})
	}
	return cmp.Or(cmd.Context().Err(), err)
}

func (f *reportFlags) open(path string) (*os.File, error) {
	if path == "-" {
		return os.Stdin, nil
	}
	in, inErr := os.Stat(path)
	if out, outErr := os.Stat(f.print.file); inErr == nil && outErr == nil && os.SameFile(in, out) {
		return nil, fmt.Errorf("-o names the recording itself, %s: choose another file", path)
	}
	return os.Open(path)
}

func (f *reportFlags) describe(cmd *cobra.Command, reader *recording.Reader, path string) error {
	if f.print.format != "text" && f.print.format != "json" {
		return fmt.Errorf("--header prints as text or json, not as %s", f.print.format)
	}
	summary, err := reader.Summarize()
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	var text bytes.Buffer
	if f.print.format == "json" {
		err = summary.WriteJSON(&text)
	} else {
		err = summary.WriteText(&text)
	}
	switch {
	case err != nil:
	case f.print.file != "":
		err = outfile.WriteAll(f.print.file, text.Bytes())
	default:
		_, err = text.WriteTo(cmd.OutOrStdout())
	}
	return err
}

func (f *reportFlags) filter(header recording.Header) (filter recording.Filter, err error) {
	filter = recording.Filter{Probes: f.probes, Comms: f.comms, Nodes: f.nodes}
	for _, word := range f.processes {
		switch pid, err := strconv.ParseUint(word, 10, 32); {
		case err == nil:
			filter.PIDs = append(filter.PIDs, uint32(pid))
		case strings.Trim(word, "-0123456789") == "":
			return filter, fmt.Errorf("there is no process %s", word)
		default:
			filter.Names = append(filter.Names, word)
		}
	}
	parse := func(flag, text string) (at time.Time) {
		if text != "" && err == nil {
			if at, err = header.ParseTime(text); err != nil {
				err = fmt.Errorf("%s: %w", flag, err)
			}
		}
		return at
	}
	filter.Since, filter.Until = parse("--since", f.since), parse("--until", f.until)
	if err == nil && f.until != "" && !filter.Since.Before(filter.Until) {
		err = errors.New("--since must be earlier than --until")
	}
	return filter, err
}

func (f *reportFlags) options(cmd *cobra.Command, header recording.Header, names event.Names) output.Options {
	return output.Options{
		Names: names, Zone: header.Zone.Location(), Run: runOf(header), Merge: f.merge, Stored: !f.piped,
		Stderr: cmd.ErrOrStderr(), Quiet: f.quiet, NoWarnings: f.noWarnings, Brief: f.print.isBrief(""),
	}
}

// readBase applies the filters that mean the same in any run.
func (f *reportFlags) readBase(cmd *cobra.Command) (*output.Base, error) {
	if !slices.ContainsFunc(output.Formats(), func(format output.Format) bool { return format.Name == f.print.format && format.Compares }) {
		return nil, &diag.Message{Text: "the " + f.print.format + " format cannot compare with --base", Hint: "use -f flame or -f top"}
	}
	file, err := f.open(f.base)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	reader, err := recording.NewReader(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.base, err)
	}
	options := f.options(cmd, reader.Header(), reader.Names())
	options.Quiet = true
	base := output.NewBase(options)
	if err := cmp.Or(reader.Replay(base, recording.Filter{Probes: f.probes, Comms: f.comms}), base.Close()); err != nil {
		return nil, fmt.Errorf("%s: %w", f.base, err)
	}
	return base, nil
}

// replay gives events a sink that prints as the flags say, or that makes one recording of them.
func (f *reportFlags) replay(cmd *cobra.Command, header recording.Header, names event.Names, events func(event.Sink, recording.Filter) error) error {
	filter, err := f.filter(header)
	if err != nil {
		return err
	}
	f.print.warnOfName(cmd, f.noWarnings)
	options := f.options(cmd, header, names)
	if f.base != "" {
		if options.Base, err = f.readBase(cmd); err != nil {
			return err
		}
	}
	var sink event.Sink
	if cmd.Flags().NArg() > 1 && filepath.Ext(f.print.file) == recordingExtension && !cmd.Flags().Changed("format") {
		sink, err = newRecordingSink(f.print.file, header, options)
	} else {
		sink, err = f.print.newSink(options)
	}
	if err != nil {
		return err
	}
	return closeAfter(sink, events(sink, filter))
}
