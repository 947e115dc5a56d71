package exits

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/event"
)

// A reader takes one kind of the records of exits.kt. Its first value is the identity of a process.
type reader struct {
	// shape has each value's name, and after a slash the number of a tuple's members.
	shape string
	take  func(a *analyser, id identity, r *event.Record, f fields) error
}

var readers = []reader{
	{"inside/2 level name is_root limit used has_run_out", (*analyser).takeInside},
	{"sent/2 sig thread label/2 is_fatal code has_info by/2 in_process is_exiting sender/4 user kernel", (*analyser).takeSent},
	{"delivered/2 sig thread label/2 is_fatal is_grave is_fault address call user", (*analyser).takeDelivered},
	{"ended/2 status name parent by_seccomp is_wanted", (*analyser).takeEnded},
}

// readerOf checks the record's shape, since a script may be a changed copy.
func readerOf(schema *event.Schema) (reader, error) {
	var names []string
	for _, member := range schema.Plan.Root.Members {
		name := member.Name
		if n := len(member.Type.Members); n > 0 {
			name = fmt.Sprintf("%s/%d", name, n)
		}
		names = append(names, name)
	}
	shape := strings.Join(names, " ")
	i := slices.IndexFunc(readers, func(r reader) bool { return r.shape == shape })
	if i < 0 {
		return reader{}, fmt.Errorf("%s:%d: the tool %s has no use for such a record: in its script, print with printf",
			schema.Place.File, schema.Place.Line, toolName)
	}
	return readers[i], nil
}

// fields are those of a record whose shape has been checked.
type fields struct{ decode.Value }

func (f fields) get(name string) decode.Value {
	v, _ := f.Lookup(name)
	return v
}

func (f fields) number(name string) uint64 { return f.get(name).Uint() }
func (f fields) flag(name string) bool     { return f.number(name) != 0 }
func (f fields) blob(name string) []byte   { return bytes.Clone(f.get(name).Bytes().Data) }

func textOf(v decode.Value) event.Text { return event.Text(v.Bytes().Data) }

func (f fields) queue() queue {
	return queue{syscall.Signal(f.number("sig")), uint32(f.number("thread"))}
}

func (f fields) label() label {
	v := f.get("label")
	return label{int32(v.Member(0).Int()), int32(v.Member(1).Int())}
}

// takeInside takes one of the memory cgroups above a process that the kernel is killing. They come innermost first.
func (a *analyser) takeInside(id identity, _ *event.Record, f fields) error {
	p := a.process(id)
	if f.number("level") == 0 {
		p.cgroups = nil
	}
	p.cgroups = append(p.cgroups, cgroup{
		level: int(f.number("level")), name: textOf(f.get("name")), isRoot: f.flag("is_root"),
		limit: f.number("limit"), used: f.number("used"), hasRunOut: f.flag("has_run_out"),
	})
	return nil
}

func (a *analyser) takeSent(id identity, r *event.Record, f fields) error {
	who := f.get("sender")
	s := &sending{
		label: f.label(), code: int32(f.get("code").Int()), hasInfo: f.flag("has_info"),
		by: identityOf(f.get("by")), inProcess: f.flag("in_process"), isExiting: f.flag("is_exiting"),
		sender: sender{
			PID: r.PID(), Comm: textOf(who.Member(0)), UID: uint32(who.Member(1).Uint()),
			Parent: uint32(who.Member(2).Uint()), ParentComm: textOf(who.Member(3)),
		},
		user: f.blob("user"), kernel: f.blob("kernel"),
	}
	a.process(id).send(f.queue(), s, f.flag("is_fatal"))
	return nil
}

func (a *analyser) takeDelivered(id identity, r *event.Record, f fields) error {
	d := &delivery{
		time: r.Time(), tid: r.TID(), label: f.label(), isFault: f.flag("is_fault"),
		address: f.number("address"), call: string(textOf(f.get("call"))), user: f.blob("user"),
	}
	p := a.process(id)
	s := p.deliver(f.queue(), d)
	switch {
	case f.flag("is_fatal"):
		p.addFatal(s)
	case f.flag("is_grave"):
		p.addHandled(id, s)
	}
	return nil
}
