package trace

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/kernel/child"
	"github.com/ktrace/ktrace/runtime/internal/kernel/maps"
)

// target is the command or the process that a run is about. The zero value is the whole system.
type target struct {
	pid    int
	exited <-chan struct{}
	// child is set for a command.
	child *child.Child
	// several holds the processes of Options.PIDs, and pid is then 0.
	several map[int]*child.Watcher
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
		return &target{pid: command.PID, exited: command.Exited(), child: command}, nil
	case options.solePID() != 0:
		watcher, err := child.Watch(options.solePID())
		if err != nil {
			return nil, err
		}
		opened.add(watcher)
		return &target{pid: options.solePID(), exited: watcher.Exited()}, nil
	case len(options.PIDs) > 0:
		return watchSeveral(options.PIDs, opened)
	}
	return &target{}, nil
}

func watchSeveral(pids []int, opened *closers) (*target, error) {
	all := make(chan struct{})
	t := &target{exited: all, several: map[int]*child.Watcher{}}
	for _, pid := range pids {
		watcher, err := child.Watch(pid)
		if err != nil {
			return nil, err
		}
		opened.add(watcher)
		t.several[pid] = watcher
	}
	go func() {
		for _, watcher := range t.several {
			<-watcher.Exited()
		}
		close(all)
	}()
	return t, nil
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
	if followed == nil || !options.Follow && !options.hasProcesses() {
		return nil
	}
	memory, err := maps.Mmap(followed)
	if err != nil {
		return err
	}
	bitmap := view[atomic.Uint64](memory, object.FollowedBytes/8)
	mark := func(pid int) {
		if pid/64 < len(bitmap) {
			bitmap[pid/64].Or(1 << (pid % 64))
		}
	}
	pids := options.PIDs
	if t.pid != 0 {
		pids = []int{t.pid}
	}
	for _, pid := range pids {
		if mark(pid); !options.Follow || t.child != nil {
			continue
		}
		if err := proc.VisitDescendants(pid, mark); err != nil {
			options.warn(&diag.Message{Text: fmt.Sprintf("only new descendants of process %d are followed: %v", pid, err)})
		}
	}
	if options.Follow || t.several == nil {
		return unix.Munmap(memory)
	}
	// No program follows forks then, and a pid may be used again while the others run on.
	var watching sync.WaitGroup
	for pid, watcher := range t.several {
		watching.Go(func() {
			<-watcher.Exited()
			bitmap[pid/64].And(^(1 << (pid % 64)))
		})
	}
	go func() {
		watching.Wait()
		_ = unix.Munmap(memory) // it was mapped above
	}()
	return nil
}
