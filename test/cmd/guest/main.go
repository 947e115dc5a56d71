// Command guest runs a shell command as root in a throw-away QEMU guest, in the
// current folder, and exits with its status.
//
//	go run ./test/cmd/guest [-k 6.1] [-cpus 2] [-t 5m] 'COMMAND'
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"time"

	"github.com/ktrace/ktrace/bpf/cc"
	"github.com/ktrace/ktrace/test/internal/guest"
	"github.com/ktrace/ktrace/test/internal/relay"
)

func main() {
	guest.Play()

	var config guest.Config
	flag.StringVar(&config.Name, "k", guest.Names()[0], "the guest's `name`: "+strings.Join(guest.Names(), ", "))
	flag.IntVar(&config.CPUs, "cpus", 2, "the `number` of CPUs")
	timeout := flag.Duration("t", 5*time.Minute, "how long the command may take")
	flag.Parse()
	if flag.NArg() != 1 {
		fmt.Fprintln(os.Stderr, "usage: guest [flags] 'COMMAND'")
		flag.PrintDefaults()
		os.Exit(2)
	}
	reply, err := run(config, flag.Arg(0), *timeout)
	if errors.Is(err, guest.ErrStaleBreakpoint) {
		fmt.Fprintln(os.Stderr, "guest:", err, "\nguest: running the command again, with the CPUs on one thread")
		config.OneThread = true
		reply, err = run(config, flag.Arg(0), *timeout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "guest:", err)
		os.Exit(125)
	}
	guest.Exit(reply)
}

func run(config guest.Config, command string, timeout time.Duration) (reply relay.Reply, err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if config.Helper, err = os.Executable(); err != nil {
		return reply, err
	}
	if arch := guest.Arch(config.Name); arch != "" && arch != runtime.GOARCH {
		config.Helper += "-" + arch
		defer os.Remove(config.Helper)
		build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", config.Helper, "github.com/ktrace/ktrace/test/cmd/guest")
		build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOARCH="+arch), os.Stderr
		if err := build.Run(); err != nil {
			return reply, err
		}
	}
	config.Clang, _, _ = cc.Clang(ctx) // not every command needs one
	dir, err := os.Getwd()
	if err != nil {
		return reply, err
	}
	machine, err := guest.Boot(ctx, config)
	if err != nil {
		return reply, err
	}
	defer machine.Close()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return machine.Run(ctx, relay.Request{Args: []string{"/bin/bash", "-c", command}, Dir: dir})
}
