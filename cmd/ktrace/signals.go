package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// interruptible returns a context that ends at SIGINT, SIGTERM or SIGHUP. A later one
// kills the process, for when the output is blocked. That leaves nothing attached either.
func interruptible() context.Context {
	// sudo and timeout deliver one signal twice.
	const echo = time.Second

	// With a handler, a closed pipe is an error of the write. Ignoring the signal would pass on to commands.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)

	endings := []os.Signal{unix.SIGINT, unix.SIGTERM}
	if !signal.Ignored(unix.SIGHUP) { // as under nohup
		endings = append(endings, unix.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), endings...)
	context.AfterFunc(ctx, func() {
		time.Sleep(echo)
		stop()
		if time.Sleep(echo); term.IsTerminal(unix.Stderr) {
			fmt.Fprintln(os.Stderr, "The output is still being written. Ctrl-C again quits without it.")
		}
	})
	return ctx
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
