package waits

import (
	"cmp"
	"maps"
	"path"
	"slices"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
	"github.com/ktrace/ktrace/runtime/internal/analysis/frames"
	"github.com/ktrace/ktrace/runtime/internal/kernel/tasks"
	"github.com/ktrace/ktrace/runtime/internal/stack/unwind"
)

// Limits on a survey. docs/reference/limits.md states them.
const (
	maxFrames = 1024
	// maxLooks is how often a thread may turn out to have run, before it is taken for one that runs.
	maxLooks = 8
)

// A survey is the threads of some processes, each as it was at some moment.
type survey struct {
	run    *analysis.Run
	reader *tasks.Reader
	// started is the boot time of the first look.
	started uint64
	// stacksOnly leaves out the waits. hasty leaves out the stacks, and takes every lock for what it may be: that only finds suspects.
	stacksOnly, hasty bool

	threads   map[uint32]*thread
	processes map[uint32]*process
	calls     callNames
	// These are read when a wait first needs them.
	files     *fileTable
	everyTask []*tasks.Task
	// failure is the first error in that.
	failure error
}

type thread struct {
	*tasks.Task
	process *process
	call    call
	stack   unwind.Rest
	wait    wait
	// referenced lists the open files that its call holds on to.
	referenced []uint64
	// waitsFor has the threads among wait.holders.
	waitsFor []*thread
	// cycle numbers those that wait for each other, from 1 on.
	cycle      int
	deadlocked bool
}

func newSurvey(run *analysis.Run, reader *tasks.Reader) *survey {
	return &survey{
		run: run, reader: reader, started: proc.Now(), calls: newCallNames(run.Finder.Tracefs()),
		threads: map[uint32]*thread{}, processes: map[uint32]*process{},
	}
}

// chosen lists the run's processes.
func (s *survey) chosen() (pids []uint32, err error) {
	for _, pid := range s.run.Processes() {
		pids = append(pids, uint32(pid))
	}
	for parents := pids; s.run.Follow && len(parents) > 0; {
		children, err := s.reader.Tasks(tasks.Selection{ChildrenOf: parents})
		if err != nil {
			return nil, err
		}
		parents = nil
		for _, child := range children {
			if child.TID == child.PID && !slices.Contains(pids, child.PID) {
				pids, parents = append(pids, child.PID), append(parents, child.PID)
			}
		}
	}
	return pids, nil
}

// examine adds the threads of some processes.
func (s *survey) examine(pids []uint32) error {
	pending, err := s.reader.Tasks(tasks.Selection{PIDs: pids})
	for look := 1; err == nil && len(pending) > 0; look++ {
		s.admit(pending)
		for _, task := range pending {
			s.read(s.threads[task.TID])
		}
		if s.hasty {
			break
		}
		pending, err = s.moved(pending, look == maxLooks)
	}
	return cmp.Or(err, s.failure)
}

// admit takes a look at some threads, in place of any earlier one.
func (s *survey) admit(found []*tasks.Task) {
	for _, task := range found {
		p := s.processes[task.PID]
		if p == nil {
			p = &process{pid: task.PID, names: s.run.Names, started: s.started}
			s.processes[task.PID] = p
		}
		if s.threads[task.TID] == nil {
			s.threads[task.TID] = &thread{process: p}
			p.threads = append(p.threads, s.threads[task.TID])
		}
		*s.threads[task.TID] = thread{Task: task, process: p}
		p.forget()
	}
}

// read does all that touches a thread's process.
func (s *survey) read(t *thread) {
	if t.HasUserCode() && !t.OnCPU {
		t.call = s.calls.of(t)
		if !s.hasty {
			t.stack = t.process.walk(t)
			t.call.text = s.calls.describe(t)
		}
	}
	if !s.stacksOnly {
		t.wait = s.waitOf(t)
	}
}

// moved returns a new look at those of some threads that have run since. After the last try there is none.
func (s *survey) moved(earlier []*tasks.Task, isLast bool) (again []*tasks.Task, err error) {
	now, err := s.lookAgain(earlier)
	for _, task := range earlier {
		t := s.threads[task.TID]
		switch later := now[task.TID]; {
		case task.OnCPU:
		case later == nil:
			*t = thread{Task: task, process: t.process, wait: being(tasks.Exited, "has exited")}
		case later.StillAt(task):
		case isLast:
			later.OnCPU = true
			*t = thread{Task: later, process: t.process, wait: being(tasks.Running, "is running")}
			t.wait.detail = " on and off"
		default:
			again = append(again, later)
		}
	}
	return again, err
}

func (s *survey) lookAgain(earlier []*tasks.Task) (map[uint32]*tasks.Task, error) {
	pids := map[uint32]bool{}
	for _, task := range earlier {
		pids[task.PID] = true
	}
	found, err := s.reader.Tasks(tasks.Selection{PIDs: slices.Collect(maps.Keys(pids))})
	now := map[uint32]*tasks.Task{}
	for _, task := range found {
		now[task.TID] = task
	}
	return now, err
}

// follow examines the processes that the threads wait for, and those that they wait for, and then links the threads.
func (s *survey) follow() error {
	for tried := map[uint32]bool{}; ; {
		var pids []uint32
		for _, t := range s.threads {
			for _, h := range t.wait.holders {
				if s.processes[h.pid] == nil && !tried[h.pid] {
					pids, tried[h.pid] = append(pids, h.pid), true
				}
			}
		}
		if len(pids) == 0 {
			break
		}
		if err := s.examine(pids); err != nil {
			return err
		}
	}
	for _, t := range s.threads {
		s.link(t)
	}
	return nil
}

// link sets waitsFor. A thread waits for itself only if nobody else can help it.
func (s *survey) link(t *thread) {
	t.waitsFor = nil
	for _, h := range t.wait.holders {
		var candidates []*thread
		if other := s.threads[h.tid]; other != nil {
			candidates = []*thread{other}
		} else if p := s.processes[h.pid]; p != nil && h.tid == 0 {
			candidates = p.threads
		}
		before := len(t.waitsFor)
		for _, other := range candidates {
			if other.wait.reason != string(tasks.Exited) && (h.files == 0 || h.files == other.Files) {
				t.waitsFor = append(t.waitsFor, other)
			}
		}
		t.wait.certain = t.wait.certain && len(t.waitsFor) > before
	}
	slices.SortFunc(t.waitsFor, byID)
	t.waitsFor = slices.Compact(t.waitsFor)
	// Any further reference is that of a process which cannot be seen, or is on its way to one.
	for file, references := range t.wait.references {
		for _, other := range t.waitsFor {
			if slices.Contains(other.referenced, file) {
				references--
			}
		}
		t.wait.certain = t.wait.certain && references <= 0
	}
	if len(t.waitsFor) > 1 {
		t.waitsFor = slices.DeleteFunc(t.waitsFor, func(other *thread) bool { return other == t })
	}
}

func byID(a, b *thread) int { return cmp.Or(cmp.Compare(a.PID, b.PID), cmp.Compare(a.TID, b.TID)) }

func (s *survey) sorted() []*thread { return slices.SortedFunc(maps.Values(s.threads), byID) }

// machine returns every task that ktrace can see, for a wait whose holder may be anywhere.
func (s *survey) machine() []*tasks.Task {
	if s.everyTask == nil && s.failure == nil {
		s.everyTask, s.failure = s.reader.Tasks(tasks.Selection{All: true})
	}
	return s.everyTask
}

// anyTask returns nil for a thread that is not there.
func (s *survey) anyTask(tid uint32) *tasks.Task {
	if t := s.threads[tid]; t != nil {
		return t.Task
	}
	all := s.machine()
	if i, found := slices.BinarySearchFunc(all, tid, func(t *tasks.Task, tid uint32) int { return cmp.Compare(t.TID, tid) }); found {
		return all[i]
	}
	return nil
}

// libraryFrames returns a thread's innermost frames, as far as they are in one file.
func libraryFrames(t *thread) (frames []event.Frame) {
	const deepest = 8
	for i, address := range t.stack.Frames[:min(len(t.stack.Frames), deepest)] {
		if address&(object.StackExact|object.StackGuessed|object.StackJIT) != 0 { // a signal's handler has made the call, or a JIT's code
			break
		}
		for _, frame := range t.process.framesAt(address, i > 0) {
			if len(frames) > 0 && frame.Object != frames[0].Object {
				return frames
			}
			frames = append(frames, frame)
		}
	}
	return frames
}

// isInUnnamed reports whether a thread is in glibc, in no function that has a name. Without
// its debug package that is so wherever the function that was called ends in a tail call.
func (s *survey) isInUnnamed(t *thread) bool {
	frames := libraryFrames(t)
	return len(frames) > 0 && path.Base(frames[0].Object) == "libc.so.6" && !slices.ContainsFunc(frames, func(frame event.Frame) bool { return frame.Symbol != "" })
}

// isIn reports whether a thread is in a function of its C library with one of some words in its name.
func (s *survey) isIn(t *thread, names ...string) bool {
	return s.hasty || frames.Has(libraryFrames(t), names...)
}
