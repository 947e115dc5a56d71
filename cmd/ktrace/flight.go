package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/output"
	"github.com/ktrace/ktrace/runtime/recording"
	"github.com/ktrace/ktrace/runtime/trace"
)

type flightFlags struct {
	last    seconds
	maxSize byteSize
}

func (f *flightFlags) register(flags *pflag.FlagSet) {
	flags.Var(&f.last, "last", "keep only the latest `TIME`, and write it at snapshot(), at SIGUSR2, or else at the end")
	flags.Var(&f.maxSize, "max-size", "with --last, keep at most `SIZE`, such as 10M (default 64M)")
}

func (f *recordFlags) recordFlight(cmd *cobra.Command, p *program) error {
	var flight *recording.Flight
	f.run.snapshot = func(at uint64) error { return flight.Snapshot(at) }
	// A tool's profile is cut into windows, so that the latest of them can be kept.
	if slices.ContainsFunc(p.object.Manifest.Maps, func(m object.Map) bool { return m.Windowed }) {
		f.run.interval = cmp.Or(f.run.interval, max(f.flight.last/10, seconds(time.Second/10)))
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGUSR2)
	return f.run.run(cmd, p, func(tracer *trace.Tracer, options output.Options) (_ event.Sink, err error) {
		flight, err = recording.Fly(tracer, describeRun(p), recording.FlightOptions{
			Path: f.file, Last: time.Duration(f.flight.last), MaxSize: int64(f.flight.maxSize),
			Written: func(path string, stats recording.Stats) {
				f.run.status(fmt.Sprintf("Recorded %s into %s (%s)", countEvents(stats.Events), path, formatSize(stats.Bytes)))
			},
			Skipped: func(n int) {
				cmd.PrintErrf("ktrace: warning: %d snapshots were not written: there is at most one a second, and 1,000 in all\n", n)
			},
		})
		if err != nil {
			return nil, err
		}
		go func() {
			for range signals {
				tracer.Snapshot()
			}
		}()
		if f.print.format == "" {
			return output.NewStatus(flight, options), nil
		}
		printer, err := f.print.newSink(options)
		return tee{flight, printer}, err
	})
}

// byteSize is a flag such as 500k, 10M or 1G, in powers of 1,000 as the sizes that ktrace prints are.
type byteSize int64

func (s *byteSize) Set(text string) error {
	const least = 1e6
	scaled := strings.NewReplacer("B", "", "K", "e3", "M", "e6", "G", "e9").Replace(strings.ToUpper(text))
	size, err := strconv.ParseFloat(scaled, 64)
	if err != nil || size < least || size > 1e12 {
		return errors.New("give a size of 1M or more, such as 10M or 1G")
	}
	*s = byteSize(size)
	return nil
}

func (s *byteSize) String() string {
	if *s == 0 {
		return ""
	}
	return formatSize(int64(*s))
}

func (*byteSize) Type() string { return "size" }
