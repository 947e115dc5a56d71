package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/ktrace/ktrace/runtime/trace"
)

// echo is how long after a signal another may be the same, since sudo and timeout deliver one twice.
const echo = time.Second

// interruptible returns a context that ends at SIGINT, SIGTERM or SIGHUP. A later one
// kills the process, for when the output is blocked. That leaves nothing attached either.
func interruptible() context.Context {
	// With a handler, a closed pipe is an error of the write. Ignoring the signal would pass on to commands.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)

	endings := []os.Signal{unix.SIGINT, unix.SIGTERM}
	if !signal.Ignored(unix.SIGHUP) { // as under nohup
		endings = append(endings, unix.SIGHUP)
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	received := make(chan os.Signal, 1)
	signal.Notify(received, endings...)
	go func() {
		cancel(signalled{<-received})
		time.Sleep(echo)
		signal.Stop(received)
		if time.Sleep(echo); term.IsTerminal(unix.Stderr) && !outputDone.Load() {
			fmt.Fprintln(os.Stderr, "The output is still being written. Ctrl-C again quits without it.")
		}
	}()
	return ctx
}

// signalled is why the context has ended.
type signalled struct{ os.Signal }

func (s signalled) Error() string { return s.String() + " signal received" }
func (signalled) Unwrap() error   { return context.Canceled }

// outputDone is set once only the command and the kernel are left to wait for.
var outputDone atomic.Bool

// awaitCommand gives the -c command the time to clean up: any after Ctrl-C, and a limited one where nobody may be watching.
func awaitCommand(cmd *cobra.Command, tracer *trace.Tracer, name string) {
	ctx, kill := context.WithCancel(context.Background())
	defer kill()
	limit := ""
	if cause, _ := errors.AsType[signalled](context.Cause(cmd.Context())); cause.Signal != unix.SIGINT {
		limit = fmt.Sprint(" for up to ", trace.CommandPatience)
		defer time.AfterFunc(trace.CommandPatience, kill).Stop()
	}
	again := make(chan os.Signal, 1)
	defer signal.Stop(again)
	signal.Notify(again, unix.SIGINT, unix.SIGTERM)
	go func() {
		select {
		case <-ctx.Done():
			return
		case <-time.After(echo):
		}
		if len(again) > 0 {
			<-again
		}
		cmd.PrintErrf("Waiting%s for %s to exit. Ctrl-C kills it.\n", limit, name)
		select {
		case <-ctx.Done():
		case <-again:
			kill()
		}
	}()
	if tracer.EndCommand(ctx) {
		cmd.PrintErrf("warning: %s had not exited, and was killed\n", name)
	}
}

// whenUnread calls act once nobody reads the pipe, so that "ktrace … | head"
// ends without waiting for another event. It does nothing for another kind of file.
func whenUnread(fd int, act func()) {
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFIFO {
		return
	}
	go func() {
		pipe := []unix.PollFd{{Fd: int32(fd)}}
		for {
			if _, err := unix.Poll(pipe, -1); !errors.Is(err, unix.EINTR) {
				break
			}
		}
		if pipe[0].Revents&unix.POLLERR != 0 {
			act()
		}
	}()
}
