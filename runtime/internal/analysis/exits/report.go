package exits

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
)

// An exit is put together again from its findings.
type exit struct {
	time uint64
	pid  uint32
	comm event.Text
	entry
	fatal, handled *shownSignal
}

// A shownSignal is an account with its stacks, of which any may be nil.
type shownSignal struct {
	account
	stack, senderStack, kernelStack *event.Stack
}

type report struct {
	view analysis.View
	next exit
	// latest is the signal that a sender's stack would belong to.
	latest *shownSignal
}

func newReport(view analysis.View) analysis.Report { return &report{view: view} }

// Add implements analysis.Report.
func (r *report) Add(dst []byte, f *event.Finding) ([]byte, error) {
	var e entry
	if err := json.Unmarshal(f.Data, &e); err != nil {
		return dst, err
	}
	if f.Time != r.next.time || f.PID != r.next.pid {
		r.next, r.latest = exit{time: f.Time, pid: f.PID, comm: f.Comm}, nil
	}
	kernel, user := f.Stacks(r.view.Names)
	switch e.Kind {
	case kindFatal, kindHandled:
		if e.Signal == nil {
			return dst, errors.New("it lacks its signal")
		}
		r.latest = &shownSignal{account: *e.Signal, stack: kept(user, f.UserStack), kernelStack: kept(kernel, f.KernelStack)}
		if e.Kind == kindFatal {
			r.next.fatal = r.latest
		} else {
			r.next.handled = r.latest
		}
	case kindSender:
		if r.latest != nil {
			r.latest.senderStack = kept(user, f.UserStack)
		}
	case kindExit:
		whole := r.next
		whole.entry, r.next, r.latest = e, exit{}, nil
		if whole.fatal == nil && e.Status.Signaled() { // a flight recorder has dropped its finding
			whole.fatal = &shownSignal{account: account{Number: e.Status.Signal(), Cause: unseen}}
		}
		if r.view.JSON {
			return r.appendJSON(dst, &whole), nil
		}
		return r.appendText(dst, &whole), nil
	}
	return dst, nil
}

// kept copies a stack for use after its finding, or returns nil if there was none.
func kept(stack *event.Stack, blob []byte) *event.Stack {
	if len(blob) == 0 {
		return nil
	}
	return &event.Stack{Source: stack.Source, Truncated: stack.Truncated, Frames: slices.Clone(stack.Frames)}
}

// End implements analysis.Report.
func (*report) End(dst []byte) []byte { return dst }

func signalName(number syscall.Signal) string {
	if name := unix.SignalName(number); name != "" {
		return name
	}
	return fmt.Sprintf("SIG%d", number)
}

func statusText(status syscall.WaitStatus) string {
	if status.Signaled() {
		return signalName(status.Signal())
	}
	return fmt.Sprintf("exit %d", status.ExitStatus())
}
