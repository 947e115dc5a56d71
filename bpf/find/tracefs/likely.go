package tracefs

import (
	_ "embed" // the table of system calls
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	_ "embed"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/btf/typetag"
)

// This file stands in for tracefs, which only root can read, so that anyone can compile a script.

// syscallTable has a line for each system call: its name, a colon, and its arguments with commas between them.
//
//go:embed syscalls.txt
var syscallTable string

func (tf *FS) likelyEvents() []Event {
	var events []Event
	for line := range strings.Lines(syscallTable) {
		name, _, _ := strings.Cut(line, ":")
		events = append(events, Event{probe.SyscallCategory, "sys_enter_" + name}, Event{probe.SyscallCategory, "sys_exit_" + name})
	}
	for _, name := range tf.kernel.RawTracepoints {
		events = append(events, Event{Name: name})
	}
	return events
}

func (tf *FS) likelySignature(event Event) *probe.Signature {
	if event.Category == probe.SyscallCategory {
		return tf.syscallSignature(event)
	}
	t, err := tf.kernel.Type("struct", "trace_event_raw_"+tf.eventClass(event.Name))
	record, ok := t.(*btf.Struct)
	if err != nil || !ok {
		return nil
	}
	args := &btf.Struct{Size: record.Size}
	for _, member := range record.Members {
		for _, wrapper := range []string{typetag.DataLocTypedef, typetag.RelLocTypedef} {
			if name, dynamic := strings.CutPrefix(member.Name, wrapper+"_"); dynamic {
				member.Name, member.Type = name, &btf.Typedef{Name: wrapper, Type: arrayOf(tf.parseType("char"), 0)}
			}
		}
		if member.Offset.Bytes() >= commonSize && member.Name != "__data" {
			args.Members = append(args.Members, member)
		}
	}
	return &probe.Signature{Args: args}
}

func (tf *FS) syscallSignature(event Event) *probe.Signature {
	arguments := "long ret"
	if name, entering := strings.CutPrefix(event.Name, "sys_enter_"); entering {
		_, rest, found := strings.Cut("\n"+syscallTable, "\n"+name+":")
		if !found {
			return nil
		}
		arguments, _, _ = strings.Cut(rest, "\n")
	}
	fields := []field{{name: probe.SyscallNumberField, typeName: "int", offset: commonSize, size: 4}}
	for declaration := range strings.FieldsFuncSeq(arguments, func(r rune) bool { return r == ',' }) {
		f := parseDeclaration(declaration)
		f.offset, f.size = uint32(commonSize+8*len(fields)), 8
		fields = append(fields, f)
	}
	return tf.recordOf(event, fields)
}

// eventClass finds the class whose record an event shares. BTF does not say, so
// it takes the class with the event's prototype whose name is most like the event's.
func (tf *FS) eventClass(event string) string {
	const prefix = "trace_event_raw_event_"
	if _, own := tf.kernel.FuncModule("", prefix+event); own {
		return event
	}
	wanted, err := tf.kernel.Prototype("", "__traceiter_"+event)
	if err != nil {
		return event
	}
	best, bestScore := event, -1
	for module, name := range tf.kernel.Funcs {
		class, isClass := strings.CutPrefix(name, prefix)
		if !isClass || commonPrefix(class, event) <= bestScore {
			continue
		}
		proto, err := tf.kernel.Prototype(module, name)
		if err == nil && slices.EqualFunc(proto.Params, wanted.Params, func(a, b btf.FuncParam) bool { return ktypes.CName(a.Type) == ktypes.CName(b.Type) }) {
			best, bestScore = class, commonPrefix(class, event)
		}
	}
	return best
}

func commonPrefix(a, b string) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
