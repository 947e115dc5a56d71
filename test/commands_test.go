package test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/ktrace/ktrace/test/internal/guest"
)

// commands are the script commands beyond testscript's own. README.md describes them.
func commands() map[string]func(*testscript.TestScript, bool, []string) {
	return map[string]func(*testscript.TestScript, bool, []string){
		"cc": func(ts *testscript.TestScript, negated bool, args []string) {
			onHost(ts, negated, append([]string{"gcc", "-I", ts.Getenv("WORKLOADS")}, args...))
		},
		"onhost":    onHost,
		"exits":     exits,
		"waitfor":   waitFor,
		"jsonlines": jsonLines,
		"sessions":  sessions,
	}
}

func usage(ts *testscript.TestScript, ok bool, form string) {
	if !ok {
		ts.Fatalf("usage: %s", form)
	}
}

func onHost(ts *testscript.TestScript, negated bool, args []string) {
	usage(ts, len(args) > 0, "onhost PROGRAM [ARG...]")
	reply, err := guest.OnHost(context.Background(), ts.MkAbs("."), args)
	ts.Check(err)
	_, _ = ts.Stdout().Write(reply.Stdout)
	_, _ = ts.Stderr().Write(reply.Stderr)
	if negated == (reply.Status == 0) {
		ts.Fatalf("%s exited with status %d", args[0], reply.Status)
	}
}

func exits(ts *testscript.TestScript, negated bool, args []string) {
	usage(ts, !negated && len(args) > 1, "exits STATUS PROGRAM [ARG...]")
	status := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("%s exited with status %d, not %s", args[1], status, args[0])
	}
}

func waitFor(ts *testscript.TestScript, negated bool, args []string) {
	usage(ts, !negated && len(args) == 2, "waitfor REGEXP FILE")
	pattern, err := regexp.Compile("(?m)" + args[0])
	ts.Check(err)
	for start := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		text, err := os.ReadFile(ts.MkAbs(args[1]))
		if err == nil && pattern.Match(text) {
			return
		}
		if time.Since(start) > scriptTimeout/3 {
			ts.Fatalf("%s never matched %#q; it holds:\n%s", args[1], args[0], text)
		}
	}
}

func jsonLines(ts *testscript.TestScript, negated bool, args []string) {
	usage(ts, !negated && len(args) == 1, "jsonlines FILE")
	text := strings.TrimSpace(ts.ReadFile(args[0]))
	for line := range strings.SplitSeq(text, "\n") {
		if !json.Valid([]byte(line)) {
			ts.Fatalf("not JSON: %q", line)
		}
	}
}
