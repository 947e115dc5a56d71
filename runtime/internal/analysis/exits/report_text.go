package exits

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis/frames"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

// appendText prints a line, and under it the sender's stack and the signal that was last handled.
func (r *report) appendText(dst []byte, e *exit) []byte {
	how, remarks := statusText(e.Status), "age "+rounded(e.AgeNS)
	if e.fatal != nil {
		how = r.sentence(e.fatal)
	}
	if e.Status.CoreDump() {
		remarks += ", core dumped"
	}
	dst = r.view.Clock.Time(e.time).In(cmp.Or(r.view.Zone, time.UTC)).AppendFormat(dst, "15:04:05.000 ")
	dst = fmt.Appendf(dst, "%s/%d %s (%s)\n", printable(e.comm), e.pid, how, remarks)
	dst = r.appendOrigin(dst, e.fatal, "    ")
	if e.handled != nil {
		dst = fmt.Appendf(dst, "    %s earlier it handled %s\n", rounded(e.handled.BeforeNS), r.sentence(e.handled))
		dst = r.appendOrigin(dst, e.handled, "        ")
	}
	return dst
}

func printable(text event.Text) string { return render.Printable(string(text)) }

// appendOrigin prints what does not fit on a signal's line.
func (r *report) appendOrigin(dst []byte, s *shownSignal, indent string) []byte {
	if s == nil {
		return dst
	}
	for i := 0; len(s.Limits) > 1 && i < len(s.Limits); i++ {
		l := s.Limits[i]
		dst = fmt.Appendf(dst, "%s%s used %s of %s\n", indent, printable(l.Cgroup), size(l.Used), size(l.Bytes))
	}
	if s.senderStack != nil && s.Sender != nil && len(s.senderStack.Frames) > 0 {
		dst = fmt.Appendf(dst, "%s%s was at %s\n", indent, s.Sender.name(), r.chain(frames.Own(s.senderStack.Frames)))
	}
	if s.Cause == byKernel && s.kernelStack != nil {
		dst = fmt.Appendf(dst, "%sthe kernel was at %s\n", indent, r.chain(beforeSending(s.kernelStack.Frames)))
	}
	return dst
}

// beforeSending leaves out the kernel's frames that every signal has.
func beforeSending(stack []event.Frame) []event.Frame {
	for i := len(stack) - 2; i >= 0; i-- {
		if frames.Has(stack[i:i+1], "send_sig") {
			return stack[i+1:]
		}
	}
	return stack
}

var phrases = map[cause]string{
	byItself: "from itself", byBrokenPipe: "for writing to a closed pipe or socket", byFileLimit: "for passing its limit on file size",
	byCPULimit: "for passing its limit on CPU time", byTimer: "from a timer", byTerminal: "from a key at its terminal",
	byHangup: "as its terminal hung up", byKernel: "from the kernel", bySeccomp: "from seccomp",
	byNoMemory: "out of memory: the system had none left", byOOMKiller: "from the OOM killer",
	unseen: "from a sender that was not seen", inDoubt: "from one of several senders",
}

// sentence is safe to print.
func (r *report) sentence(s *shownSignal) string {
	text, who := signalName(s.Number), cmp.Or(s.Sender, &sender{})
	switch s.Cause {
	case byFault:
		if s.Address != nil {
			text += fmt.Sprintf(" addr=%#x", *s.Address)
		}
	case byProcess:
		text += " from " + who.withParent()
	case byCgroupKill:
		text += " to its whole cgroup from " + who.withParent()
	case byParentsEnd:
		text += " as a thread of its parent " + who.name() + " ended"
	case byInitsEnd:
		text += " as its pid namespace ended with " + who.name()
	case byCgroupLimit:
		text += " out of memory: " + limitText(s.Limits)
	default:
		text += " " + cmp.Or(phrases[s.Cause], phrases[unseen])
	}
	if s.Call != "" {
		text += " for " + render.Printable(s.Call)
	}
	if s.Cgroup != "" && s.Cgroup != "/" && (len(s.Limits) != 1 || s.Limits[0].Cgroup != s.Cgroup) {
		text += "; it was in " + printable(s.Cgroup)
	}
	if s.Sender != nil && (s.Cause == byCgroupLimit || s.Cause == byNoMemory || s.Cause == byOOMKiller) {
		text += "; set off by " + who.name()
	}
	if s.stack != nil && len(s.stack.Frames) > 0 {
		if s.Cause != byFault && s.Cause != byItself {
			text += ","
		}
		text += " at " + r.chain(s.telling())
	}
	return text
}

// telling leaves out how the thread was started, and the C library's part in anything but a fault.
func (s *shownSignal) telling() []event.Frame {
	all := s.stack.Frames
	own := frames.Own(all)
	if s.Cause != byFault && s.Number != syscall.SIGABRT {
		return own
	}
	first := slices.Index(all, own[0])
	if s.Cause != byFault { // of an abort, the function that the program called
		return all[max(first-1, 0) : first+len(own)]
	}
	return all[:first+len(own)]
}

func limitText(limits []limit) string {
	switch len(limits) {
	case 0:
		return "a cgroup met its limit"
	case 1:
		return fmt.Sprintf("cgroup %s met its limit of %s", printable(limits[0].Cgroup), size(limits[0].Bytes))
	}
	return fmt.Sprintf("one of %d cgroups met its limit", len(limits))
}

func (s *sender) name() string { return fmt.Sprintf("%s/%d", printable(s.Comm), s.PID) }

func (s *sender) withParent() string {
	if s.PID == 0 {
		return printable(s.Comm) + ", outside this pid namespace"
	}
	return fmt.Sprintf("%s, child of %s/%d", s.name(), printable(s.ParentComm), s.Parent)
}

// chain is the innermost frames. If none of those is interpreted, it adds the first that is.
func (r *report) chain(stack []event.Frame) string {
	most := 24
	if r.view.Brief {
		most = 4
	}
	stack = slices.DeleteFunc(slices.Clone(stack), func(f event.Frame) bool { return f.Glue })
	texts := frames.Texts(stack[:min(len(stack), most)])
	if len(stack) > most {
		texts = append(texts, "…")
	}
	if i := slices.IndexFunc(stack, func(f event.Frame) bool { return f.Language != "" }); i >= most {
		texts = append(texts, frames.Texts(stack[i:i+1])...)
	}
	return strings.Join(texts, " ← ")
}

// rounded keeps three digits.
func rounded(ns uint64) string {
	unit := time.Duration(1)
	for rest := ns; rest >= 1000 && unit < time.Second; rest /= 10 {
		unit *= 10
	}
	return strings.Replace(time.Duration(ns).Round(unit).String(), "µ", "u", 1)
}

// size is in the units in which limits are set.
func size(bytes uint64) string {
	value, units := float64(bytes)/1024, []string{"KiB", "MiB", "GiB", "TiB"}
	for ; value >= 1024 && len(units) > 1; units = units[1:] {
		value /= 1024
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + " " + units[0]
}
