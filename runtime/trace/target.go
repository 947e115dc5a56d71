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
	// pid is 0 unless there is just one of pids.
	pid    int
	pids   []int
	follow bool
	exited <-chan struct{}
	// child and program are set for a command.
	child   *child.Child
	program string
	// several holds the processes of Options.PIDs, and pid is then 0.
	several map[int]*child.Watcher
}

// startTarget forks the command, or starts to watch the process.
func startTarget(command []string, pids []int, follow bool, opened *closers) (*target, error) {
	switch {
	case len(command) > 0:
		started, err := child.Start(command)
		if err != nil {
			return nil, err
		}
		opened.add(started)
		return &target{pid: started.PID, pids: []int{started.PID}, follow: follow, exited: started.Exited(), child: started, program: command[0]}, nil
	case len(pids) == 1:
		watcher, err := child.Watch(pids[0])
		if err != nil {
			return nil, err
		}
		opened.add(watcher)
		return &target{pid: pids[0], pids: pids, follow: follow, exited: watcher.Exited()}, nil
	case len(pids) > 0:
		return watchSeveral(pids, follow, opened)
	}
	return &target{}, nil
}

func watchSeveral(pids []int, follow bool, opened *closers) (*target, error) {
	all := make(chan struct{})
	t := &target{pids: pids, follow: follow, exited: all, several: map[int]*child.Watcher{}}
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

// isFiltered reports whether the probes see only some processes.
func (t *target) isFiltered() bool { return t.follow || t.child == nil && len(t.pids) > 0 }

// markFollowed lets the probes see the target and the descendants that it has
// already. The program that follows forks must be attached first.
func (t *target) markFollowed(followed *ebpf.Map, warn func(*diag.Message)) error {
	if followed == nil || !t.isFiltered() {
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
	for _, pid := range t.pids {
		if mark(pid); !t.follow || t.child != nil {
			continue
		}
		if err := proc.VisitDescendants(pid, mark); err != nil {
			warn(&diag.Message{Text: fmt.Sprintf("only new descendants of process %d are followed: %v", pid, err)})
		}
	}
	if t.follow || t.several == nil {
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
