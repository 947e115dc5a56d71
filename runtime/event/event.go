// Package event is the model of what a trace produces. The stream of events is
// the only thing that passes from the runtime to an output format, so a live
// run and a recording share every printer.
//
// An event keeps the bytes that the kernel wrote, beside a schema that says how
// to read them. Addresses stay addresses until a printer asks Names about them.
package event

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/btf/wire"
)

// Event is a *Record, *Map, *Finding, *Output, *Clock, *Attached, *Message or *Loss.
type Event interface{ event() }

// Sink takes a stream of events.
type Sink interface {
	// Write takes one event. The event and its bytes may be reused once it
	// returns; schemas stay valid, and their addresses identify them.
	Write(Event) error
	// Flush is called when no more events are ready, and before a command runs.
	Flush() error
	// Close ends the stream. It does not close the file under it.
	Close() error
}

// Record is what one call of out, printf, print, warnf, errorf, time or join sent.
type Record struct {
	Schema *Schema
	CPU    int
	// Data starts with the header, and is as long as the header says.
	Data []byte
	// Maps holds a snapshot for each field of kind decode.Map, in order.
	Maps []*Map
}

// Time returns when the record was made, in nanoseconds since boot.
func (r *Record) Time() uint64 { return binary.LittleEndian.Uint64(r.Data[wire.HeaderTime:]) }

// PID returns the process that was running.
func (r *Record) PID() uint32 { return binary.LittleEndian.Uint32(r.Data[wire.HeaderPID:]) }

// TID returns the thread that was running.
func (r *Record) TID() uint32 { return binary.LittleEndian.Uint32(r.Data[wire.HeaderTID:]) }

// Comm returns the name of the thread, which can hold any byte but NUL.
func (r *Record) Comm() []byte {
	comm := r.Data[wire.HeaderComm:wire.HeaderSize]
	if end := bytes.IndexByte(comm, 0); end >= 0 {
		return comm[:end]
	}
	return comm
}

// Context is what a CPU was doing when a probe fired.
type Context uint8

// The contexts. In all but InTask, a record's PID, TID and Comm are those of whichever task was interrupted.
const (
	InTask Context = iota
	InSoftIRQ
	InHardIRQ
	InNMI
)

func (c Context) String() string { return [...]string{"task", "softirq", "hardirq", "nmi"}[c&3] }

// Context returns whether the record is a task's own work.
func (r *Record) Context() Context {
	return Context(binary.LittleEndian.Uint32(r.Data[wire.HeaderSite:]) >> wire.ContextShift)
}

// Actor returns whose work the record is: the thread's name, or for an interrupt a name such as [softirq/cpu0].
func (r *Record) Actor() []byte {
	if context := r.Context(); context != InTask {
		return fmt.Appendf(nil, "[%v/cpu%d]", context, r.CPU)
	}
	return r.Comm()
}

// Call returns the goroutine of a function's call, or 0, and its position: a number that is the same at the
// entry and the return, and lower for a call further in. It is odd if it comes from a trampoline, and 0 if it is not known.
func (r *Record) Call() (goroutine, position uint64) {
	if !r.Schema.HasCall || len(r.Data) < wire.HeaderSize+16 {
		return 0, 0
	}
	return binary.LittleEndian.Uint64(r.Data[wire.HeaderSize:]), binary.LittleEndian.Uint64(r.Data[wire.HeaderSize+8:])
}

// Fields returns the record's values as a struct, with a member for each.
func (r *Record) Fields() decode.Value { return r.Schema.Plan.Value(r.Data) }

// Output is what cat read or a system command wrote.
type Output struct {
	Action object.Action `json:"action"`
	Text   []byte        `json:"text"`
}

// Clock ties boot time to the calendar. One comes before the first record, and
// another whenever the system's clock has been set. In a stream from several machines, one comes whenever the machine changes.
type Clock struct {
	// Boot is the Unix time in nanoseconds at which boot time was 0.
	Boot int64 `json:"boot"`
	// TAI is TAI less boot time, in nanoseconds.
	TAI int64 `json:"tai"`
	// Node names the machine of the events that follow. It is empty in the stream of a single run.
	Node string `json:"node,omitempty"`
}

// Time returns the moment that lies nsecs after boot.
func (c Clock) Time(nsecs uint64) time.Time { return time.Unix(0, c.Boot+int64(nsecs)) }

// Attached says that every probe is in place.
type Attached struct {
	Probes int `json:"probes"`
}

// Level is how grave a Message is.
type Level string

// The levels.
const (
	Note    Level = "note"
	Warning Level = "warning"
	Error   Level = "error"
	// Relayed is a line of another process's standard error, which has its own level.
	Relayed Level = "relayed"
)

// Message is something that ktrace itself has to say during a run.
type Message struct {
	Level Level `json:"level"`
	// Place is "file:line:column", or empty.
	Place string `json:"place,omitempty"`
	Text  string `json:"text"`
	Hint  string `json:"hint,omitempty"`
}

// Loss is one line of the summary of how the results fall short.
type Loss struct {
	// Kind is an object.CounterKind, or a kind that the runtime counts itself.
	Kind  string `json:"kind"`
	Count uint64 `json:"count"`
	// Place is "file:line:column", or empty.
	Place string `json:"place,omitempty"`
	// Subject is the map, probe or builtin concerned, if any.
	Subject string `json:"subject,omitempty"`
	// Text says what happened, with the count in it, and Remedy what to do.
	Text   string `json:"text"`
	Remedy string `json:"remedy,omitempty"`
}

func (*Record) event()   {}
func (*Map) event()      {}
func (*Output) event()   {}
func (*Clock) event()    {}
func (*Attached) event() {}
func (*Message) event()  {}
func (*Loss) event()     {}
