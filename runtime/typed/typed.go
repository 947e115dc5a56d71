// Package typed fills Go structs from a script's records and maps. It is the
// run-time half of the packages that "ktrace gen" writes.
//
// A struct's fields are matched to a value's members by name, never by offset,
// so a package that was generated on one kernel reads the records of another.
// What cannot be filled is an error or a [Gap], and never a silent zero.
package typed

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"time"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/trace"
)

// Record is a pointer to a struct that embeds a Header.
type Record interface{ Head() *Header }

// Header says when and where a record was made.
type Header struct {
	Time     time.Time
	CPU      int
	PID, TID uint32
	Comm     string
	Probe    string
	// Gaps lists the fields that do not hold their whole value. It is usually empty.
	Gaps []Gap
}

// Head implements Record.
func (h *Header) Head() *Header { return h }

// Gap is a field that is zero, or holds only the start of its value.
type Gap struct {
	// Field is the path of the script's and C's names, such as "args.filename".
	Field  string
	Reason Reason
	// Address is where the value is, for Unreadable and ErrorPointer.
	Address uint64
}

// Reason is why there is a Gap.
type Reason string

// The reasons.
const (
	Cut          Reason = "cut"           // it was too long for a string or a record
	Unreadable   Reason = "unreadable"    // its memory was not resident
	ErrorPointer Reason = "error pointer" // its pointer is one of the kernel's error codes
	Absent       Reason = "absent"        // this kernel's struct has no such member, or gives it another type
)

// Tracer is a loaded script. Its Losses tell what the records and maps leave out.
type Tracer struct {
	*trace.Tracer
	warn func(*diag.Message)
}

// Load loads an object from the bytes of its ELF file, as trace.Load does.
func Load(ctx context.Context, elf []byte, options trace.Options) (*Tracer, error) {
	compiled, err := object.Load(elf)
	if err != nil {
		return nil, err
	}
	tracer, err := trace.Load(ctx, compiled, options)
	if err != nil {
		return nil, err
	}
	return &Tracer{Tracer: tracer, warn: options.Warn}, nil
}

// SetOption gives a value to one of the script's options, unless value is nil.
func SetOption[T bool | int64 | uint64 | string](options *trace.Options, name string, value *T) {
	if value == nil {
		return
	}
	named := map[string]string{} // the caller's map stays as it is
	maps.Copy(named, options.Named)
	named[name] = fmt.Sprint(*value)
	options.Named = named
}

// Records runs the script and yields a filled struct for each record. newRecord
// makes the struct for a record of the manifest, or returns nil to leave it out.
// The run's own messages go to the Warn of the options.
func (t *Tracer) Records(ctx context.Context, newRecord func(index int) Record) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		var clock event.Clock
		f := newFiller()
		for e, err := range t.Events(ctx) {
			var record Record
			switch e := e.(type) {
			case *event.Clock:
				clock = *e
			case *event.Message:
				if t.warn != nil {
					t.warn(&diag.Message{Warning: e.Level != event.Error, Text: e.Text, Hint: e.Hint})
				}
			case *event.Record:
				if record = newRecord(e.Schema.Record); record != nil {
					err = f.record(record, e, e.Scope(t.Names()), clock)
				}
			}
			if err != nil {
				yield(nil, err)
				return
			}
			if record != nil && !yield(record, nil) {
				return
			}
		}
	}
}

func (f *filler) record(dst Record, r *event.Record, scope event.Scope, clock event.Clock) error {
	f.scope, f.maps, f.gaps = scope, r.Maps, nil
	if err := f.fill(reflect.ValueOf(dst).Elem(), r.Fields()); err != nil {
		return fmt.Errorf("%s: %w", r.Schema.Probe, err)
	}
	*dst.Head() = Header{
		Time: clock.Time(r.Time()), CPU: r.CPU, PID: r.PID(), TID: r.TID(), Comm: string(r.Comm()), Probe: r.Schema.Probe, Gaps: f.gaps,
	}
	return nil
}
