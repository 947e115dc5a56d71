package waits

import (
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/internal/words"
	"github.com/ktrace/ktrace/runtime/internal/kernel/tasks"
)

// maxNamed is how many holders a sentence names.
const maxNamed = 3

func (s *survey) childWait(t *thread) wait {
	w := waitingFor("child", "a child")
	wanted, known := s.wantedChild(t)
	var names []string
	for _, child := range s.childrenOf(t) {
		if known && wanted(child) {
			w.holders, names = append(w.holders, holder{pid: child.PID}), append(names, label(child))
		}
	}
	switch len(names) {
	case 0:
	case 1:
		w.object = "its child " + names[0]
	default:
		w.object = "one of its children " + words.Some(names, maxNamed)
	}
	// Another thread may start a further child.
	w.certain = len(t.process.threads) == 1 || t.call.name == "wait4" && int32(t.call.arguments[0]) > 0
	return w
}

func (s *survey) childrenOf(t *thread) (children []*tasks.Task) {
	found := s.everyTask
	if found == nil && s.failure == nil {
		found, s.failure = s.reader.Tasks(tasks.Selection{ChildrenOf: []uint32{t.PID}})
	}
	for _, task := range found {
		if task.Parent == t.PID && task.TID == task.PID {
			children = append(children, task)
		}
	}
	return children
}

// wantedChild reads the arguments of wait4 or waitid.
func (s *survey) wantedChild(t *thread) (wanted func(*tasks.Task) bool, known bool) {
	kind, id := int(int32(t.call.arguments[0])), int32(t.call.arguments[1])
	if t.call.name == "wait4" {
		switch id = int32(t.call.arguments[0]); {
		case id == -1:
			kind = unix.P_ALL
		case id <= 0:
			kind, id = unix.P_PGID, -id
		default:
			kind = unix.P_PID
		}
	}
	isOurs := t.OwnTID == t.TID
	switch {
	case kind == unix.P_ALL:
		return func(*tasks.Task) bool { return true }, true
	case kind == unix.P_PID:
		return func(child *tasks.Task) bool {
			return child.Namespace == t.Namespace && child.OwnTID == uint32(id) || isOurs && child.TID == uint32(id)
		}, true
	case kind == unix.P_PGID && (id == 0 || isOurs):
		group := int(id)
		if id == 0 {
			group, _ = unix.Getpgid(int(t.PID)) // -1 is no child's
		}
		return func(child *tasks.Task) bool {
			its, err := unix.Getpgid(int(child.PID))
			return err == nil && its == group
		}, true
	case kind == unix.P_PIDFD:
		numbers := proc.Descriptor(int(t.PID), int(t.TID), int(id), "NSpid:")
		if len(numbers) == 0 {
			break
		}
		own := numbers[0][len(numbers[0])-1]
		return func(child *tasks.Task) bool { return strconv.Itoa(int(child.OwnTID)) == own }, true
	}
	return nil, false
}

// vforkWait is for a parent whose child has its memory, until that runs another program.
func (s *survey) vforkWait(t *thread) (w wait, is bool) {
	if !words.Has("vfork clone clone3", t.call.name) {
		return w, false
	}
	var sharing []*tasks.Task
	for _, child := range s.childrenOf(t) {
		if child.Memory == t.Memory {
			sharing = append(sharing, child)
		}
	}
	if len(sharing) != 1 {
		return w, false
	}
	w = waitingFor("child", "a child of vfork")
	w.object, w.holders = fmt.Sprintf("its child %s to run a program", label(sharing[0])), []holder{{pid: sharing[0].PID}}
	return w, true
}
