package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/outfile"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/output"
	"github.com/ktrace/ktrace/runtime/trace"
)

// testResults is the sink of --test and --bench. It holds what a probe prints until its result is known.
type testResults struct {
	kind   probe.Kind
	asJSON bool
	w      io.Writer

	mu          sync.Mutex
	text        event.Sink
	printed     bytes.Buffer
	ran, failed int
	err         error
}

func runTrials(cmd *cobra.Command, kind probe.Kind, run *runFlags, print *printFlags, p *program) (err error) {
	if print.format != "text" && print.format != "json" {
		return fmt.Errorf("--%s prints text or json", kind)
	}
	t := &testResults{kind: kind, asJSON: print.format == "json", w: cmd.OutOrStdout()}
	var file *outfile.File
	if print.file != "" {
		if err = outfile.Check(print.file, outfile.Other, p.sources()...); err == nil {
			file, err = outfile.Create(print.file, outfile.Other)
		}
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		t.w = file
	}
	run.testResults = t
	return run.run(cmd, p, func(_ *trace.Tracer, options output.Options) (_ event.Sink, err error) {
		options.Stderr, options.Quiet = &t.printed, true
		t.text, err = output.New("text", &t.printed, options)
		if err == nil && file != nil {
			err = file.Keep()
		}
		return t, err
	})
}

func (t *testResults) Write(e event.Event) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return errors.Join(t.text.Write(e), t.text.Flush())
}

func (t *testResults) Flush() error { return nil }

func (t *testResults) printf(format string, args ...any) {
	if t.err == nil {
		_, t.err = fmt.Fprintf(t.w, format, args...)
	}
}

func (t *testResults) report(trial trace.Trial) {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.printed.Reset()
	if t.ran++; trial.Failed {
		t.failed++
	}
	name, _ := json.Marshal(trial.Name) // a string always can be
	printed, _ := json.Marshal(t.printed.String())
	average := trial.Took.Nanoseconds() / int64(trial.Rounds)
	if !t.asJSON {
		t.printf("%s", &t.printed)
	} else if t.kind == probe.Bench && !trial.Failed {
		_, _ = t.printed.WriteTo(os.Stderr) // there is nowhere to tell of a failure
	}
	switch {
	case t.asJSON && (t.kind == probe.Test || trial.Failed):
		t.printf(`{"type": "test_result", "data": {%s: {"duration": %d, "passed": %t, "output": %s}}}`+"\n", name, trial.Took, !trial.Failed, printed)
	case t.asJSON:
		t.printf(`{"type": "benchmark_result", "data": {%s: {"average": %d, "iters": %d}}}`+"\n", name, average, trial.Rounds)
	case trial.Failed:
		t.printf("[  FAILED  ] %s (%v)\n", trial.Name, trial.Took.Round(time.Microsecond))
	case t.kind == probe.Test:
		t.printf("[       OK ] %s (%v)\n", trial.Name, trial.Took.Round(time.Microsecond))
	default:
		if t.ran == t.failed+1 {
			heading := fmt.Sprintf("%-40s %-14s %s", "Benchmark", "Time(ns)", "Iterations")
			t.printf("%s\n%s\n", heading, strings.Repeat("-", len(heading)))
		}
		t.printf("%-40s %-14d %d\n", trial.Name, average, trial.Rounds)
	}
}

// Close sums up, after what the end blocks printed and the losses.
func (t *testResults) Close() error {
	err := t.text.Close()
	if t.asJSON {
		_, failed := t.printed.WriteTo(os.Stderr)
		return errors.Join(err, t.err, failed)
	}
	if t.printf("%s", &t.printed); t.kind == probe.Test {
		t.printf("%d passed, %d failed\n", t.ran-t.failed, t.failed)
	}
	return errors.Join(err, t.err)
}
