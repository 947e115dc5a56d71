package exits

import (
	"encoding/json"
	"syscall"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
)

// An entry is the Data of a finding. A finding has one user stack, so an exit's signals and their senders come before it,
// each as a finding of its own. Recordings keep these names.
type entry struct {
	Kind kind `json:"kind"`
	// Signal is set on kindFatal and kindHandled.
	Signal *account `json:"signal,omitempty"`

	// These are an exit's.
	Status syscall.WaitStatus `json:"status,omitempty"`
	AgeNS  uint64             `json:"age_ns,omitempty"`
	Parent uint32             `json:"ppid,omitempty"`
}

type kind string

const (
	kindFatal   kind = "fatal"
	kindHandled kind = "handled"
	kindSender  kind = "sender" // of the signal before it
	kindExit    kind = "exit"
)

// An account says where a signal came from.
type account struct {
	Number syscall.Signal `json:"number"`
	Cause  cause          `json:"cause"`
	// TID took the signal, unless it killed at once.
	TID uint32 `json:"tid,omitempty"`
	// BeforeNS is how long before the end a handler took it.
	BeforeNS uint64 `json:"before_ns,omitempty"`

	// These are a fault's. Call is the one that seccomp refused.
	Code    int32   `json:"code,omitempty"`
	Address *uint64 `json:"address,omitempty"`
	Call    string  `json:"call,omitempty"`

	// Sender sent it, or made the kernel do so.
	Sender *sender `json:"sender,omitempty"`
	// Cgroup is that of the OOM killer's victim. One of Limits was met.
	Cgroup event.Text `json:"cgroup,omitempty"`
	Limits []limit    `json:"limits,omitempty"`
}

type sender struct {
	PID        uint32     `json:"pid"`
	Comm       event.Text `json:"comm"`
	UID        uint32     `json:"uid"`
	Parent     uint32     `json:"ppid"`
	ParentComm event.Text `json:"parent_comm"`
}

type limit struct {
	Cgroup event.Text `json:"cgroup"`
	Bytes  uint64     `json:"limit_bytes"`
	Used   uint64     `json:"used_bytes"`
}

// An explanation is an account with its stacks' blobs. The first is the receiver's own.
type explanation struct {
	account
	stack, senderStack, kernelStack []byte
}

// An ending is all that is known of one exit.
type ending struct {
	event.Finding
	entry
	fatal, handled *explanation
}

// write gives all the findings the same process and time, so that a filter keeps all of them or none.
func (e *ending) write(run *analysis.Run) (err error) {
	write := func(f event.Finding, data entry) {
		if err != nil {
			return
		}
		if f.Data, err = json.Marshal(data); err == nil {
			f.Tool = toolName
			err = run.Write(&f)
		}
	}
	writeSignal := func(kind kind, x *explanation, sample *event.Sample) {
		f := e.Finding
		f.UserStack, f.KernelStack, f.Sample = x.stack, x.kernelStack, sample
		write(f, entry{Kind: kind, Signal: &x.account})
		if len(x.senderStack) > 0 {
			f.UserStack, f.KernelStack, f.Sample = x.senderStack, nil, nil
			write(f, entry{Kind: kindSender})
		}
	}
	if e.handled != nil {
		writeSignal(kindHandled, e.handled, nil)
	}
	last := e.Finding
	last.Sample = &event.Sample{Labels: []event.Text{e.Comm, event.Text(statusText(e.Status))}, Measure: "exits", Unit: "count", Weight: 1}
	if e.fatal != nil {
		writeSignal(kindFatal, e.fatal, last.Sample)
		last.Sample = nil
	}
	write(last, e.entry)
	return err
}
