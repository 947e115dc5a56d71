package trace

import (
	"fmt"
	"sync/atomic"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/internal/child"
)

// startTarget forks the command, or starts to watch the process.
func (t *Tracer) startTarget() (err error) {
	switch {
	case len(t.options.Command) > 0:
		if t.child, err = child.Start(t.options.Command); err != nil {
			return err
		}
		t.onClose(t.child)
		t.target, t.targetExited = t.child.PID, t.child.Exited()
	case t.options.PID != 0:
		watcher, err := child.Watch(t.options.PID)
		if err != nil {
			return err
		}
		t.onClose(watcher)
		t.target, t.targetExited = t.options.PID, watcher.Exited()
	}
	return nil
}

// markFollowed lets the probes see the target and the descendants that it has
// already. The program that follows forks must be attached first.
func (t *Tracer) markFollowed(maps map[string]*ebpf.Map) error {
	followed := maps[object.MapFollowed]
	if followed == nil || !t.options.Follow && t.options.PID == 0 {
		return nil
	}
	memory, err := mapArray(followed)
	if err != nil {
		return err
	}
	bitmap := view[atomic.Uint64](memory, len(memory)/8)
	mark := func(pid int) {
		if pid/64 < len(bitmap) {
			bitmap[pid/64].Or(1 << (pid % 64))
		}
	}
	mark(t.target)
	if t.options.Follow && t.child == nil {
		if err := child.VisitDescendants(t.target, mark); err != nil {
			t.options.warn(&diag.Message{Text: fmt.Sprintf("only new descendants of process %d are followed: %v", t.target, err)})
		}
	}
	return unix.Munmap(memory)
}
