// Command openstats runs a command, and reports on the files that it opens.
// It shows how a Go program uses a package that "ktrace gen" has written.
//
//	sudo openstats [-missing=false] cat /etc/hostname /no/such/file
package main

// In a module of your own, this is: go run github.com/ktrace/ktrace/cmd/ktrace gen …
//go:generate go run ../../cmd/ktrace gen openstats.kt --package opens -o opens

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/ktrace/ktrace/examples/openstats/opens"
	"github.com/ktrace/ktrace/runtime/trace"
)

func main() {
	missing := flag.Bool("missing", true, "report the files that do not exist")
	flag.Parse()
	if flag.NArg() == 0 {
		fmt.Fprintln(os.Stderr, "usage: openstats [-missing=false] COMMAND [ARG...]")
		os.Exit(2)
	}
	options := opens.Options{Options: trace.Options{Command: flag.Args(), Follow: true}, Missing: missing}
	if err := run(options); err != nil {
		fmt.Fprintln(os.Stderr, "openstats:", err)
		os.Exit(1)
	}
}

func run(options opens.Options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	tracer, err := opens.Start(ctx, options)
	if err != nil {
		return err
	}
	defer tracer.Close()

	for record, err := range tracer.Records(ctx) {
		if err != nil {
			return err
		}
		if failure, ok := record.(*opens.SysExitOpenat); ok {
			fmt.Printf("%q could not open %q: %v\n", failure.Comm, failure.Path, syscall.Errno(failure.Errno))
		}
		for _, gap := range record.Head().Gaps {
			fmt.Printf("  (%s is %s)\n", gap.Field, gap.Reason)
		}
	}
	return summarize(tracer)
}

func summarize(tracer *opens.Tracer) error {
	opened, err := tracer.OpenedMap()
	if err != nil {
		return err
	}
	for _, entry := range opened {
		fmt.Printf("%4d opens of %q by %q\n", entry.Value, entry.Key.Field1, entry.Key.Field0)
	}
	latency, err := tracer.LatencyMap()
	if err != nil {
		return err
	}
	for _, bucket := range latency {
		fmt.Printf("%4d took %d to %d µs\n", bucket.Count, bucket.Low, bucket.High)
	}
	for _, loss := range tracer.Losses() {
		fmt.Fprintln(os.Stderr, "openstats:", loss.Text)
	}
	return nil
}
