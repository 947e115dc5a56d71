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
	"github.com/ktrace/ktrace/runtime/trace"
)

// printFlags say how and where events are printed.
type printFlags struct {
	format, file, buffering, view string
	top                           bool
}

var bufferings = map[string]output.Buffering{"line": output.BufferBatch, "none": output.BufferNone, "full": output.BufferFull}

func formatNames() (names []string) {
	for _, format := range output.Formats() {
		names = append(names, format.Name)
	}
	return names
}

func (f *printFlags) register(flags *pflag.FlagSet) {
	flags.StringVarP(&f.format, "format", "f", "text", "print as `FORMAT`: "+strings.Join(formatNames(), ", "))
	flags.StringVarP(&f.file, "output", "o", "", "write the data to `FILE`, not to standard output")
	flags.StringVar(&f.view, "view", "", "show structs in the `VIEW` brief or full; the default is brief on a terminal")
	flags.StringVarP(&f.buffering, "buffering", "B", "line", "buffer the output by `MODE`: none, line or full")
}

// registerLive adds the flags that only a run of this machine has.
func (f *printFlags) registerLive(flags *pflag.FlagSet) {
	f.register(flags)
	flags.BoolVar(&f.top, "top", false, "redraw the terminal with the largest keys of each --interval, which is 1s unless given")
}

// checkLive is check, and gives --top its interval.
func (f *printFlags) checkLive(run *runFlags) error {
	if f.top && (f.format != "text" || f.file != "" || !term.IsTerminal(unix.Stdout)) {
		return &diag.Message{Text: "--top draws text on a terminal", Hint: "elsewhere use --interval"}
	} else if f.top {
		run.interval = cmp.Or(run.interval, seconds(time.Second))
	}
	return f.check()
}

// check finds the mistakes in these flags before any work is done.
func (f *printFlags) check() error {
	index := slices.Index(formatNames(), f.format)
	if index < 0 {
		return fmt.Errorf("there is no output format %q: use one of %s", f.format, strings.Join(formatNames(), ", "))
	}
	if _, known := bufferings[f.buffering]; !known {
		return fmt.Errorf("-B is none, line or full, not %q", f.buffering)
	}
	if f.view != "" && f.view != "brief" && f.view != "full" {
		return fmt.Errorf("--view is brief or full, not %q", f.view)
	}
	if output.Formats()[index].Binary && f.file == "" && term.IsTerminal(unix.Stdout) {
		return fmt.Errorf("the %s format is not for a terminal: name a file with -o", f.format)
	}
	return nil
}

// isBrief reports whether the text has the brief view. A script's own choice holds unless the flag is given.
func (f *printFlags) isBrief(scripts string) bool {
	if f.format == "calls" {
		return true
	}
	if view := cmp.Or(f.view, scripts); view != "" {
		return view == "brief" && f.format == "text"
	}
	return f.format == "text" && f.file == "" && term.IsTerminal(unix.Stdout)
}

// formatsByExtension holds the formats that a file's name suggests.
var formatsByExtension = map[string]string{".html": "flame", ".json": "json", ".folded": "folded", ".pprof": "pprof", ".gz": "pprof"}

// run runs a program that prints.
func (f *printFlags) run(cmd *cobra.Command, run *runFlags, p *program) error {
	config := p.object.Manifest.Config
	if !isGiven(cmd, "format") && f.view != "full" && !f.top {
		if f.file == "" && term.IsTerminal(unix.Stdout) {
			f.format = cmp.Or(config["terminal_format"], f.format)
		}
		f.format = cmp.Or(config["format"], f.format)
	}
	if err := outfile.Check(f.file, outfile.Other, p.sources()...); err != nil {
		return err
	}
	run.brief = f.isBrief(config["view"])
	f.warnOfName(cmd, run.noWarnings)
	return run.run(cmd, p, f.open)
}

func (f *printFlags) warnOfName(cmd *cobra.Command, noWarnings bool) {
	if format := formatsByExtension[filepath.Ext(f.file)]; format != "" && !isGiven(cmd, "format") && !noWarnings {
		cmd.PrintErrln(&diag.Message{Text: fmt.Sprintf("%s will hold text: its name does not choose the format", f.file), Hint: "add -f " + format, Warning: true})
	}
}

// open is the sinkOpener of a run that prints.
func (f *printFlags) open(tracer *trace.Tracer, options output.Options) (event.Sink, error) {
	if f.file == "" {
		whenUnread(unix.Stdout, tracer.Stop)
	}
	return f.newSink(options)
}

// newSink returns a sink that prints as the flags say. Closing it closes the file of -o.
func (f *printFlags) newSink(options output.Options) (event.Sink, error) {
	options.Buffering, options.Top = bufferings[f.buffering], f.top
	if f.file == "" {
		options.FitTerminal(os.Stdout, os.Getenv)
		return output.New(f.format, os.Stdout, options)
	}
	file, err := outfile.Create(f.file, outfile.Other)
	if err != nil {
		return nil, err
	}
	options.FitTerminal(file.OS(), os.Getenv)
	sink, err := output.New(f.format, file, options)
	// People watch such a file grow. Any other takes its name once it is whole.
	if err == nil && !options.Stored && slices.Contains([]string{"text", "json", "calls"}, f.format) {
		err = file.Keep()
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &fileSink{Sink: sink, file: file}, nil
}

type fileSink struct {
	event.Sink
	file *outfile.File
	// failed is set if the events have broken off.
	failed bool
}

func (s *fileSink) Close() error {
	err := s.Sink.Close()
	if err == nil && !s.failed {
		err = s.file.Keep()
	}
	return errors.Join(err, s.file.Close())
}

// closeAfter closes a sink whose events have ended, perhaps with an error. An earlier file then stays.
func closeAfter(sink event.Sink, err error) error {
	if s, isFile := sink.(*fileSink); isFile {
		s.failed = err != nil
	}
	return cmp.Or(err, sink.Close()) // after a failed write the second only repeats the cause
}
