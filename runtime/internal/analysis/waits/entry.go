package waits

import (
	"encoding/json"
	"time"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/kernel/tasks"
	"github.com/ktrace/ktrace/runtime/internal/stack"
)

// An entry is the Data of a finding. Recordings keep its names.
type entry struct {
	Kind kind `json:"kind"`
	// ID is a goroutine's, or a task's address, and Name a task's, or the one that a thread's runtime has for it.
	ID    uint64     `json:"id,omitempty"`
	Name  event.Text `json:"name,omitempty"`
	State string     `json:"state,omitempty"`
	// Waited is 0 if it is not known. With AtLeast it may have been longer.
	Waited  time.Duration `json:"waited,omitempty"`
	AtLeast bool          `json:"at_least,omitempty"`
	Call    event.Text    `json:"call,omitempty"`

	// These are a wait's.
	Reason string     `json:"reason,omitempty"`
	Verb   string     `json:"verb,omitempty"`
	Object event.Text `json:"object,omitempty"`
	Class  string     `json:"class,omitempty"`
	Detail event.Text `json:"detail,omitempty"`

	WaitsFor   []uint32 `json:"waits_for,omitempty"`
	Cycle      int      `json:"cycle,omitempty"`
	Deadlocked bool     `json:"deadlocked,omitempty"`

	// CreatedBy is a goroutine's go statement, and System is set on the runtime's own.
	CreatedBy *event.Frame `json:"created_by,omitempty"`
	System    bool         `json:"system,omitempty"`
	// Problem says what could not be read.
	Problem event.Text `json:"problem,omitempty"`
}

type kind string

const (
	kindThread    kind = "thread"
	kindGoroutine kind = "goroutine"
	kindTask      kind = "task"
	// kindProblem has only a Problem, which is its process's.
	kindProblem kind = "problem"
	// kindEnd is the last. Its Detail is what to say if there was no other.
	kindEnd kind = "end"
)

const toolName = "stuck"

func (e *entry) setWait(w wait) {
	e.Reason, e.Verb, e.Object, e.Class, e.Detail = w.reason, w.verb, event.Text(w.object), w.class, event.Text(w.detail)
}

// send gives a finding its entry.
func (s *survey) send(f *event.Finding, e *entry) (err error) {
	f.Tool, f.Time = toolName, s.started
	if e.Verb != "" {
		doing := sentence(e.Verb, e.Class, "")
		f.Sample = &event.Sample{Labels: []event.Text{f.Comm, event.Text(doing)}, Measure: "waiting", Unit: "events", Weight: 1}
	}
	if f.Data, err = json.Marshal(e); err != nil {
		return err
	}
	return s.run.Write(f)
}

// stacksOf returns a finding that has a thread's stacks.
func (s *survey) stacksOf(t *thread) *event.Finding {
	f := &event.Finding{PID: t.PID, TID: t.TID, Comm: event.Text(t.Comm())}
	if t.OnCPU || t.wait.reason == string(tasks.Exited) {
		return f
	}
	f.KernelStack = stack.KernelBlob(s.started, t.KernelStack(), tasks.MaxKernelFrames)
	if len(t.stack.Frames) > 0 {
		f.UserStack = stack.UserBlob(t.PID, t.TID, s.started, t.stack, maxFrames)
	}
	return f
}

func (s *survey) sendThread(t *thread) error {
	e := &entry{Kind: kindThread, State: string(t.State()), Waited: t.Waited(), Call: event.Text(t.call.text), Cycle: t.cycle, Deadlocked: t.deadlocked}
	if e.setWait(t.wait); t.wait.reason == string(tasks.Exited) {
		e.State, e.Waited = e.Reason, 0
	}
	e.Name = event.Text(t.inRuntime().Name)
	for _, other := range t.waitsFor {
		e.WaitsFor = append(e.WaitsFor, other.TID)
	}
	if t.call.name != "" && len(t.stack.Frames) == 0 && t.process.memory().Err() != nil {
		e.Problem = event.Text("its memory cannot be read: " + t.process.memory().Err().Error())
	}
	return s.send(s.stacksOf(t), e)
}

func sentence(verb, object, detail string) string {
	if object == "" {
		return verb + detail
	}
	return verb + " " + object + detail
}
