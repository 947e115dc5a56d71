package trace

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/bpf/find/tracefs"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
	"github.com/ktrace/ktrace/runtime/internal/stack/unwind"
)

// showBlocked tells of the threads that are in a system call already, which no probe will see until it returns.
func (d *delivery) showBlocked() error {
	sleepers := unwind.NewSleepers(d.solePID())
	defer sleepers.Close()
	for _, thread := range proc.Threads(d.solePID()) {
		read := func(name string) string {
			text, _ := os.ReadFile(proc.Path(d.solePID(), fmt.Sprintf("task/%d/%s", thread, name))) // the thread may have ended
			return string(text)
		}
		// The call's number, six arguments, and two registers.
		state := read("syscall")
		words := strings.Fields(state)
		if len(words) != 9 {
			continue
		}
		sp, _ := strconv.ParseUint(words[7], 0, 64)
		pc, _ := strconv.ParseUint(words[8], 0, 64)
		var frames []string
		for line := range strings.Lines(read("stack")) {
			_, frame, _ := strings.Cut(line, "] ")
			frame, _, _ = strings.Cut(frame, "/")
			frames = append(frames, strings.TrimSpace(frame))
		}
		if frames = append(frames, sleepers.Stack(sp, pc)...); read("syscall") != state {
			continue // it has moved on, so the probes see it
		}
		for i := range frames {
			frames[i] = render.Printable(frames[i])
		}
		text := fmt.Sprintf("%s/%d is blocked in %s", render.Printable(strings.TrimSuffix(read("comm"), "\n")), thread, d.describeCall(words[0], words[1:7]))
		if err := d.sink.Write(&event.Message{Level: event.Note, Text: text, Hint: strings.Join(frames, "\n    ")}); err != nil {
			return err
		}
	}
	return nil
}

// describeCall names a call and its arguments.
func (d *delivery) describeCall(digits string, values []string) string {
	number, _ := strconv.Atoi(digits)
	names := probe.SyscallNames()
	if file, err := elffile.OpenPath(proc.Path(d.solePID(), "exe")); err == nil {
		defer file.Close()
		if file.WordSize() == 4 {
			names = probe.SyscallNames32()
		}
	}
	if number < 0 || number >= len(names) || names[number] == "" {
		return "system call " + digits
	}
	_, own, _ := strings.Cut(probe.SyscallHandler(names[number]), "sys_")
	if signature, err := d.Finder.Tracefs().EventSignature(tracefs.Event{Category: probe.SyscallCategory, Name: "sys_enter_" + own}); err == nil {
		arguments := signature.Args.Members[1:]
		values = values[:min(len(values), len(arguments))]
		for i, value := range values {
			if n, _ := strconv.ParseUint(value, 0, 64); n < 1<<20 {
				value = strconv.FormatUint(n, 10)
			}
			values[i] = arguments[i].Name + "=" + value
		}
	}
	return names[number] + "(" + strings.Join(values, ", ") + ")"
}
