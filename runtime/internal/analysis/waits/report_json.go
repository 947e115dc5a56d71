package waits

import (
	"encoding/json"
	"strconv"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

func newReport(view analysis.View) analysis.Report {
	if view.JSON {
		return &jsonReport{view: view}
	}
	return &textReport{view: view, stacks: map[string]*stackText{}, groups: map[groupKey]*group{}, threads: map[uint32]*group{}}
}

// jsonReport prints an object for each finding.
type jsonReport struct {
	view analysis.View
	// Goroutines that are alike come together, and have one blob.
	lastBlob  string
	lastStack []byte
}

func (r *jsonReport) Add(dst []byte, f *event.Finding) ([]byte, error) {
	var e entry
	if err := json.Unmarshal(f.Data, &e); err != nil || e.Kind == kindEnd {
		return dst, err
	}
	key := func(name string) []byte { return append(append(append(dst, `,"`...), name...), `":`...) }
	text := func(name, value string) { dst = render.AppendJSONString(key(name), value) }
	number := func(name string, value uint64) { dst = strconv.AppendUint(key(name), value, 10) }

	dst = render.AppendJSONString(append(dst, `{"type":`...), string(e.Kind))
	if r.view.Clock.Node != "" {
		text("node", r.view.Clock.Node)
	}
	number("pid", uint64(f.PID))
	text("comm", string(f.Comm))
	if e.Problem != "" {
		text("problem", string(e.Problem))
	}
	if e.Kind == kindProblem {
		return append(dst, "}\n"...), nil
	}
	number("tid", uint64(f.TID))
	switch e.Kind {
	case kindThread:
		if e.Name != "" {
			text("name", string(e.Name))
		}
	case kindGoroutine:
		number("goroutine", e.ID)
		dst = strconv.AppendBool(key("system"), e.System)
	case kindTask:
		text("task", string(e.Name))
	}
	text("state", e.State)
	if e.Waited > 0 {
		number(map[bool]string{false: "waited_ns", true: "waited_at_least_ns"}[e.AtLeast], uint64(e.Waited))
	}
	if e.Call != "" {
		text("call", string(e.Call))
	}
	text("reason", e.Reason)
	text("waits_on", string(e.Object))
	text("summary", sentence(e.Verb, string(e.Object), string(e.Detail)))
	ids, _ := json.Marshal(append([]uint32{}, e.WaitsFor...)) // numbers always can be
	dst = append(key("waits_for"), ids...)
	dst = strconv.AppendBool(key("deadlocked"), e.Deadlocked)
	if e.CreatedBy != nil {
		dst = render.AppendFrameJSON(key("created_by"), e.CreatedBy)
	}
	if e.Kind == kindThread || string(f.UserStack) != r.lastBlob || r.lastStack == nil {
		kernel, user := f.Stacks(r.view.Names)
		if user.Truncated = user.Truncated || len(user.Frames) == 0 && e.lacksStack(); e.Kind == kindThread {
			dst = render.AppendStackJSON(key("kstack"), kernel)
		}
		r.lastBlob, r.lastStack = string(f.UserStack), render.AppendStackJSON(r.lastStack[:0], user)
	}
	dst = append(key("stack"), r.lastStack...)
	if len(f.UserStack) == 0 {
		r.lastStack = nil
	}
	return append(dst, "}\n"...), nil
}

// lacksStack tells a stack that could not be read from that of a kernel thread, which has none.
func (e *entry) lacksStack() bool { return e.State == "running" || e.Problem != "" }

func (*jsonReport) End(dst []byte) []byte { return dst }
