package waits

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/words"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/stack"
	"github.com/ktrace/ktrace/runtime/internal/stack/goroutine"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
	"github.com/ktrace/ktrace/runtime/internal/stack/unwind"
)

// sendParked sends what waits on no thread: goroutines, and an interpreter's tasks.
func (s *survey) sendParked(p *process) error {
	if p == nil {
		return nil
	}
	i := slices.IndexFunc(p.threads, func(t *thread) bool { return t.HasUserCode() && !t.Is32Bit() })
	if i < 0 || p.open(unwind.Saved(p.threads[i].Registers[:]).PC) == nil {
		return nil
	}
	p.forget()
	for mapped := range p.files {
		file, bias := mapped.Open()
		if file == nil {
			continue
		}
		var runtime *goroutine.Runtime
		var err error
		if file.IsGo() {
			runtime, err = goroutine.Open(file, bias, p.memory())
		}
		if file.Close(); err != nil {
			err = s.sendProblem(p, "its goroutines cannot be listed", err)
		} else if runtime != nil {
			err = s.sendGoroutines(p, runtime)
		}
		if err != nil {
			return err
		}
	}
	return s.sendTasks(p)
}

func (p *process) finding() *event.Finding {
	return &event.Finding{PID: p.pid, Comm: event.Text(p.threads[0].Comm())}
}

func (s *survey) sendProblem(p *process, what string, why error) error {
	return s.send(p.finding(), &entry{Kind: kindProblem, Problem: event.Text(what + ": " + why.Error())})
}

func (s *survey) sendGoroutines(p *process, runtime *goroutine.Runtime) error {
	for g, err := range runtime.All {
		if err != nil {
			return s.sendProblem(p, "some of its goroutines cannot be read", err)
		}
		var walk unwind.Rest
		for look := 0; g.IsParked(); look++ {
			state := unwind.Parked(g.PC, g.SP, g.FP)
			state.Exact, state.AtEntry = !g.HasStarted(), !g.HasStarted()
			walk = p.walker.Walk(state, maxFrames)
			if g.FindObjects(); g.Stands() {
				break
			}
			if walk = (unwind.Rest{}); look == maxLooks {
				g.Status = goroutine.Running
			}
		}
		if g.Status == goroutine.Dead {
			continue
		}
		f := p.finding()
		if len(walk.Frames) > 0 {
			f.UserStack = stack.UserBlob(p.pid, 0, s.started, walk, maxFrames)
		}
		if i := slices.IndexFunc(p.threads, func(t *thread) bool { return uint64(t.OwnTID) == g.Thread }); g.Thread != 0 && i >= 0 {
			f.TID = p.threads[i].TID
		}
		if err := s.send(f, p.goroutineEntry(g)); err != nil {
			return err
		}
	}
	return nil
}

func (p *process) goroutineEntry(g *goroutine.Goroutine) *entry {
	e := &entry{Kind: kindGoroutine, ID: g.ID, State: string(g.Status), Waited: g.Waited, AtLeast: g.Waited > 0}
	start := p.framesAt(g.Start, false)
	name := start[len(start)-1].Symbol
	if e.System = strings.HasPrefix(name, "runtime.") && name != "runtime.main"; name != "runtime.main" && g.CreatedAt != 0 {
		e.CreatedBy = &p.framesAt(g.CreatedAt, true)[0]
	}
	w := wait{reason: g.Reason, verb: "waits in", object: g.Reason, class: g.Reason}
	switch g.Status {
	case goroutine.Running:
		w = wait{reason: "running", verb: "is running"}
	case goroutine.Runnable:
		w = waitingFor("cpu", "a CPU")
	case goroutine.InCall:
		w = wait{reason: "syscall", verb: "waits in", object: "a system call", class: "a system call"}
	}
	var objects []string
	for _, channel := range g.Channels {
		objects = append(objects, fmt.Sprintf("%#x", channel))
	}
	if g.Lock != 0 {
		objects = append(objects, p.variable(g.Lock))
	}
	if len(objects) > 0 {
		w.object += " on " + words.Some(objects, maxNamed)
	}
	e.setWait(w)
	return e
}

func (s *survey) sendTasks(p *process) error {
	build, instance := p.walker.Interpreter()
	scheduler, has := instance.(interp.Scheduler)
	if !has {
		return nil
	}
	var found []interp.Task
	var problem error
	names := map[uint64]string{}
	for task, err := range scheduler.Tasks(p.files, maxFrames) {
		if problem = err; err == nil {
			found, names[task.Address] = append(found, task), task.Name
		}
	}
	for _, task := range found {
		f, e := p.finding(), &entry{Kind: kindTask, ID: task.Address, Name: event.Text(task.Name), State: "waiting"}
		w := waitingFor("future", "a future")
		switch other, isTask := names[task.Awaits]; {
		case task.Running:
			e.State, w = "running", wait{reason: "running", verb: "is running"}
		case task.Awaits == 0:
			e.State, w = "runnable", waitingFor("loop", "its turn in the event loop")
		case isTask:
			w = waitingFor("task", "another task")
			w.object = "task " + other
		default:
			w.object = fmt.Sprintf("future %#x", task.Awaits)
		}
		if e.setWait(w); len(task.Words) > 0 {
			walk := unwind.Rest{End: object.EndOutermost, Interpreted: &unwind.Interpreted{Build: build, Words: task.Words, End: task.End}}
			f.UserStack = stack.UserBlob(p.pid, 0, s.started, walk, maxFrames)
		}
		if err := s.send(f, e); err != nil {
			return err
		}
	}
	if problem != nil {
		return s.sendProblem(p, "some of its tasks cannot be read", problem)
	}
	return nil
}
