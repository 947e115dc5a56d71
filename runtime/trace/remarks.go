package trace

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/internal/words"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/kernel/child"
)

// maxNamed is how many of a list a remark names.
const maxNamed = 3

// allZero holds for an aggregate without keys that nothing has been added to.
func allZero(m *event.Map) bool {
	return m.Schema.Sharded && !slices.ContainsFunc(m.Entries, func(e event.Entry) bool { return len(bytes.Trim(e.Value, "\x00")) > 0 })
}

// whyEmpty returns nil unless the probes have given nothing, and there is a likely cause.
func (d *delivery) whyEmpty() *event.Message {
	if d.hasResults || d.config.Tool != "" || !d.expectsResults {
		return nil
	}
	var silent, printers []string
	var anyFired bool
	for _, site := range d.schemas.sites {
		switch {
		case site.own():
		case slices.ContainsFunc(site.Programs, d.maps.globals.hasFired):
			anyFired = true
		case slices.ContainsFunc(site.Programs, func(p *object.Program) bool { return len(p.Records) > 0 }):
			printers = append(printers, site.Name)
			fallthrough
		default:
			silent = append(silent, site.Name)
		}
	}
	if anyFired { // of the others, some are only there for rare cases
		silent = printers
	}
	note := &event.Message{Level: event.Note, Text: "nothing was traced"}
	if len(silent) > 0 {
		note.Text += ": " + words.Some(silent, maxNamed) + " never fired"
	}
	var family int
	if d.target.pid != 0 && d.target.child == nil && !d.target.follow && proc.VisitDescendants(d.target.pid, func(int) { family++ }) == nil && family > 0 {
		note.Hint = fmt.Sprintf("process %d has children, which may do the work: add --follow", d.target.pid)
	} else if len(silent) == 0 {
		return nil
	}
	return note
}

// stillRunning returns nil unless a command that has ended has left descendants behind, as a daemon does.
func (d *delivery) stillRunning(ended *child.Child) *event.Message {
	followed := d.maps.created[object.MapFollowed]
	var bitmap []byte
	if ended == nil || !d.target.follow || followed == nil || followed.Lookup(uint32(0), &bitmap) != nil {
		return nil
	}
	var left []string
	for _, pid := range proc.All() {
		if pid/8 >= object.FollowedBytes || bitmap[pid/8]>>(pid%8)&1 == 0 {
			continue
		}
		if state := proc.Status(pid, "State:"); len(state) > 0 && state[0] != "Z" && state[0] != "X" {
			left = append(left, fmt.Sprintf("%s/%d", strings.Join(proc.Status(pid, "Name:"), " "), pid))
		}
	}
	if len(left) == 0 {
		return nil
	}
	return &event.Message{
		Level: event.Warning, Text: fmt.Sprintf("the trace has ended with %s, and its descendants are still running: %s", d.target.program, words.Some(left, maxNamed)),
		Hint: "keep the program in the foreground, or trace them with -p",
	}
}
