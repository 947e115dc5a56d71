package trace

import (
	"fmt"
	"sync/atomic"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/internal/proc"
	"github.com/ktrace/ktrace/runtime/internal/child"
	"github.com/ktrace/ktrace/runtime/internal/maps"
)

// target is the command or the process that a run is about. The zero value is the whole system.
type target struct {
	pid    int
	exited <-chan struct{}
	// child is set for a command.
	child *child.Child
}

// startTarget forks the command, or starts to watch the process.
func startTarget(options *Options, opened *closers) (*target, error) {
	switch {
	case len(options.Command) > 0:
		command, err := child.Start(options.Command)
		if err != nil {
			return nil, err
		}
		opened.add(command)
		return &target{command.PID, command.Exited(), command}, nil
	case options.PID != 0:
		watcher, err := child.Watch(options.PID)
		if err != nil {
			return nil, err
		}
		opened.add(watcher)
		return &target{pid: options.PID, exited: watcher.Exited()}, nil
	}
	return &target{}, nil
}

// childPID returns 0 if there is no command.
func (t *target) childPID() int {
	if t.child == nil {
		return 0
	}
	return t.pid
}

// markFollowed lets the probes see the target and the descendants that it has
// already. The program that follows forks must be attached first.
func (t *target) markFollowed(options *Options, followed *ebpf.Map) error {
	if followed == nil || !options.Follow && options.PID == 0 {
		return nil
	}
	memory, err := maps.Mmap(followed)
	if err != nil {
		return err
	}
	bitmap := view[atomic.Uint64](memory, len(memory)/8)
	mark := func(pid int) {
		if pid/64 < len(bitmap) {
			bitmap[pid/64].Or(1 << (pid % 64))
		}
	}
	mark(t.pid)
	if options.Follow && t.child == nil {
		if err := proc.VisitDescendants(t.pid, mark); err != nil {
			options.warn(&diag.Message{Text: fmt.Sprintf("only new descendants of process %d are followed: %v", t.pid, err)})
		}
	}
	return unix.Munmap(memory)
}
