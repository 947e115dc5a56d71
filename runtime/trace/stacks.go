package trace

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/names"
	"github.com/ktrace/ktrace/runtime/internal/stack"
)

// The kinds of loss for user stacks that did not reach their thread's start.
const (
	stackNoFramePointer object.CounterKind = "stack_no_frame_pointer"
	stackNoRule         object.CounterKind = "stack_no_rule"
	stackTooDeep        object.CounterKind = "stack_too_deep"
	stackNotCode        object.CounterKind = "stack_not_code"
	stackUnreadable     object.CounterKind = "stack_unreadable"
	stackNoTable        object.CounterKind = "stack_no_table"
	stackBusy           object.CounterKind = "stack_busy"
	stackMoved          object.CounterKind = "stack_moved"
	stackInCopy         object.CounterKind = "stack_in_copy"
	stackNoInterpreter  object.CounterKind = "stack_no_interpreter"
)

var stackLosses = map[object.StackEnd]object.CounterKind{
	object.EndUntold: stackNoFramePointer, object.EndNoRule: stackNoRule, object.EndLimit: stackTooDeep, object.EndNotCode: stackNotCode,
	object.EndUnreadable: stackUnreadable, object.EndNoTable: stackNoTable, object.EndBusy: stackBusy,
	object.EndMoved: stackMoved, object.EndInCopy: stackInCopy, object.EndNoInterpreter: stackNoInterpreter,
}

const (
	incompleteIn  = "{n} user stack{s} {were} incomplete, and stopped in {subject}"
	loadedAtStart = "the tables of the -c command, and of the processes of -p and --dwarf-pid, are loaded before the trace starts"
)

var stackWordings = map[object.CounterKind]wording{
	stackNoFramePointer: {
		incompleteIn + ", where the frame pointers end",
		"build it with -fno-omit-frame-pointer or, for a 64-bit program on Linux 6.1 or later, use --stacks cfi",
	},
	stackNoRule: {
		incompleteIn + ", at code that has neither an unwind table nor a frame pointer",
		"build it with -fasynchronous-unwind-tables, or have it keep frame pointers",
	},
	stackTooDeep:    {"{n} user stack{s} {were} incomplete, at the limit on frames", "a script can ask for more, as in ustack(1024); \"ktrace tool NAME --source\" prints a tool's script"},
	stackNotCode:    {incompleteIn + ", at a return address that is no code", "the stack is overwritten there, or the file's unwind table is wrong"},
	stackUnreadable: {incompleteIn + ", at memory that could not be read", "the stack was swapped out, or the file's unwind table is wrong"},
	stackNoTable: {
		incompleteIn + ", because an unwind table was not loaded yet, and there was no room to copy the stack",
		loadedAtStart,
	},
	stackInCopy: {incompleteIn + ", because a file's unwind table could not be read, or the copy of the stack that waited for it ended", loadedAtStart},
	stackBusy:   {incompleteIn + ", while another thread was changing the process's mappings", "nothing is wrong in the frames that are shown"},
	stackMoved:  {"{n} user stack{s} {were} incomplete, because the thread ran on before its stack was read", "only a thread that stays blocked has a whole stack in an iterator"},
	stackNoInterpreter: {
		"{n} user stack{s} lacked some of a runtime's frames, or their names",
		"this happens for a moment when a runtime starts or loads a library, and in a virtual thread of Java that has been parked",
	},
}

// addIncompleteStacks adds one loss for each kind, which names the files at which most stacks have stopped.
func addIncompleteStacks(list *lossList, names *names.Live) {
	const maxFiles = 3
	stops := map[object.CounterKind][]stack.Stop{}
	for stop, count := range names.Stops {
		kind := stackLosses[stop.End]
		list.add(kind, count, "", "")
		stops[kind] = append(stops[kind], stop)
	}
	for _, loss := range *list {
		kind := object.CounterKind(loss.Kind)
		if stops[kind] == nil || kind == stackTooDeep || kind == stackMoved || kind == stackNoInterpreter {
			continue
		}
		var files []string
		for _, stop := range stops[kind] {
			if file := cmp.Or(stop.Object, "code that has no file"); !slices.Contains(files, file) {
				files = append(files, file)
			}
		}
		if loss.Subject = strings.Join(files[:min(len(files), maxFiles)], ", "); len(files) > maxFiles {
			loss.Subject += " and other files"
		}
		switch {
		case stops[kind][0].InRuntime && (kind == stackNoRule || kind == stackNotCode):
			loss.Remedy = "a runtime's fiber or compiled code can hide the native frames outside it; the frames that are shown are right"
		case kind == stackNoRule || kind == stackNoFramePointer:
			loss.Remedy = adviceBeyondC(stops[kind][0])
		}
	}
}

// adviceBeyondC returns "" if a C compiler's flags would help.
func adviceBeyondC(stop stack.Stop) string {
	switch {
	case stop.InGo:
		return "Go has frame pointers, but for some of its assembly and its switches between stacks; the frames that are shown are right"
	case stop.Object == "", path.Base(stop.Object) == "libjvm.so":
		return "ustack(mixed) crosses the code of Java, Node and Ruby; any other JIT must keep frame pointers"
	}
	return ""
}

// writeMap gives a map to the sink. An incomplete stack in a key of counts stands for that many.
func (d *delivery) writeMap(m *event.Map) error {
	d.hasResults = d.hasResults || len(m.Entries) > 0 && !allZero(m)
	if err := d.sink.Write(m); err != nil || m.Schema.Aggregate != object.Count || !d.names.HasStops() {
		return err
	}
	for _, entry := range m.Entries {
		m.Schema.Key.Value(entry.Key).Walk(func(v decode.Value) {
			if v.Type.Tag == typetag.Ustack {
				d.names.Weigh(v.Bytes().Data, entry.Word(0))
			}
		})
	}
	return nil
}

// unnamedNote returns nil unless one file has many of the frames, and no names for them.
func unnamedNote(names *names.Live) *event.Message {
	const many = 25
	file, percent := names.Unnamed()
	if percent < many {
		return nil
	}
	text := fmt.Sprintf("%d%% of the user frames are in %q and have no names: install its debug package, set DEBUGINFOD_URLS, or give --debuginfo", percent, file)
	if file == "" {
		text = fmt.Sprintf("%d%% of the user frames are in code that has no file: have the JIT write /tmp/perf-PID.map to name them", percent)
	}
	return &event.Message{Level: event.Note, Text: text}
}

// expectedCode lists the files, and the processes, whose unwind tables are worth having before the first event.
func expectedCode(s *settings, sites []*runSite) (files []string, pids []int) {
	programs := []string{"libc"}
	if len(s.Command) > 0 {
		programs = append(programs, s.Command[0])
	}
	for _, site := range sites {
		if site.Kind.Traits().User && !slices.Contains(programs, site.Target) {
			programs = append(programs, site.Target)
		}
	}
	return s.Finder.Programs().WithLibraries(programs), slices.Concat(s.UnwindPIDs, s.PIDs)
}
