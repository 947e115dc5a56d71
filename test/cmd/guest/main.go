// Command guest runs a shell command as root in a throw-away QEMU guest, in the
// current folder, and exits with its status.
//
//	go run ./test/cmd/guest [-k 6.1] [-cpus 2] [-t 5m] 'COMMAND'
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/ktrace/ktrace/bpf/cc"
	"github.com/ktrace/ktrace/test/internal/guest"
	"github.com/ktrace/ktrace/test/internal/relay"
)

func main() {
	guest.Play()

	var config guest.Config
	flag.StringVar(&config.Kernel, "k", guest.Kernels()[0], "the kernel `series`: "+strings.Join(guest.Kernels(), " or "))
	flag.IntVar(&config.CPUs, "cpus", 2, "the `number` of CPUs")
	timeout := flag.Duration("t", 5*time.Minute, "how long the command may take")
	flag.Parse()
	if flag.NArg() != 1 {
		fmt.Fprintln(os.Stderr, "usage: guest [flags] 'COMMAND'")
		flag.PrintDefaults()
		os.Exit(2)
	}
	reply, err := run(config, flag.Arg(0), *timeout)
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
