package ktypes

import (
	_ "embed" // the table of system calls
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/probe"
)

// This file stands in for tracefs, which only root can read, so that anyone can compile a script.

// syscallTable has a line for each system call: its name, a colon, and its arguments with commas between them.
//
//go:embed syscalls.txt
var syscallTable string

func (k *Kernel) likelyEvents() []Event {
	var events []Event
	for line := range strings.Lines(syscallTable) {
		name, _, _ := strings.Cut(line, ":")
		events = append(events, Event{probe.SyscallCategory, "sys_enter_" + name}, Event{probe.SyscallCategory, "sys_exit_" + name})
	}
	for _, name := range k.RawTracepoints {
		events = append(events, Event{Name: name})
	}
	return events
}

func (k *Kernel) likelySignature(event Event) *probe.Signature {
	if event.Category == probe.SyscallCategory {
		return k.syscallSignature(event)
	}
	t, err := k.Type("struct", "trace_event_raw_"+k.eventClass(event.Name))
	record, ok := t.(*btf.Struct)
	if err != nil || !ok {
		return nil
	}
	args := &btf.Struct{Size: record.Size}
	for _, member := range record.Members {
		for _, wrapper := range []string{probe.DataLocTypedef, probe.RelLocTypedef} {
			if name, dynamic := strings.CutPrefix(member.Name, wrapper+"_"); dynamic {
				member.Name, member.Type = name, &btf.Typedef{Name: wrapper, Type: arrayOf(k.parseType("char"), 0)}
			}
		}
		if member.Offset.Bytes() >= commonSize && member.Name != "__data" {
			args.Members = append(args.Members, member)
		}
	}
	return &probe.Signature{Args: args}
}

func (k *Kernel) syscallSignature(event Event) *probe.Signature {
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
	return k.recordOf(event, fields)
}

// eventClass finds the class whose record an event shares. BTF does not say, so
// it takes the class with the event's prototype whose name is most like the event's.
func (k *Kernel) eventClass(event string) string {
	const prefix = "trace_event_raw_event_"
	if _, own := k.FuncModule("", prefix+event); own {
		return event
	}
	wanted, err := k.Prototype("", "__traceiter_"+event)
	if err != nil {
		return event
	}
	best, bestScore := event, -1
	for module, name := range k.Funcs {
		class, isClass := strings.CutPrefix(name, prefix)
		if !isClass || commonPrefix(class, event) <= bestScore {
			continue
		}
		proto, err := k.Prototype(module, name)
		if err == nil && slices.EqualFunc(proto.Params, wanted.Params, func(a, b btf.FuncParam) bool { return CName(a.Type) == CName(b.Type) }) {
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
