// Ktrace traces the Linux kernel and the programs that it runs, from scripts in bpftrace's language.
//
// This package is flags and wiring only. A script becomes a program (script.go),
// and run.go runs any program into any sink; the subcommands differ only in
// where those two come from.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/ktrace/ktrace/bpf/diag"
)

func main() {
	os.Exit(report(execute(interruptible(), os.Args[1:])))
}

func execute(ctx context.Context, args []string) error {
	root := newRootCommand(args)
	root.SetArgs(args)
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(explainFlagError)
	return root.ExecuteContext(ctx)
}

// exitStatus is an error that has been told already, or needs no telling.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// report prints an error, and returns the process's exit status.
func report(err error) int {
	const interrupted = 130
	var status exitStatus
	var list diag.List
	var message *diag.Message
	switch {
	case err == nil, errors.Is(err, syscall.EPIPE):
		return 0
	case errors.As(err, &status):
		return int(status)
	case errors.Is(err, context.Canceled):
		return interrupted
	case errors.As(err, &list), errors.As(err, &message):
		fmt.Fprintln(os.Stderr, err)
	default:
		fmt.Fprintln(os.Stderr, "error:", err)
	}
	// The kernel's error can be lost in another, such as that there is no clang.
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil && (files.Cur < 16 || strings.Contains(err.Error(), syscall.EMFILE.Error())) {
		fmt.Fprintf(os.Stderr, "ktrace may have only %d files open: raise that with ulimit -n\n", files.Cur)
	}
	return 1
}
