package wakeups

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
	return &textReport{view: view, causes: map[tableKey]*tableRow{}}
}

// jsonReport prints an object for each unit.
type jsonReport struct {
	view  analysis.View
	parts []byte
}

// members appends those of one JSON object.
type members []byte

func (m members) key(name string) members {
	if m[len(m)-1] != '{' {
		m = append(m, ',')
	}
	return append(append(append(m, '"'), name...), `":`...)
}

func (m members) text(name, value string) members { return render.AppendJSONString(m.key(name), value) }

func (m members) number(name string, value uint64) members {
	return strconv.AppendUint(m.key(name), value, 10)
}

func (m members) thread(t event.Thread) members {
	return m.number("pid", uint64(t.PID)).number("tid", uint64(t.TID)).text("comm", string(t.Comm))
}

func (m members) step(s step) members {
	m = append(m, '{').text("by", string(s.Link)).thread(s.Thread)
	return append(strconv.AppendBool(m.key("goroutine"), s.IsGoroutine), '}')
}

func (r *jsonReport) Add(dst []byte, f *event.Finding) ([]byte, error) {
	var e entry
	if err := json.Unmarshal(f.Data, &e); err != nil {
		return dst, err
	}
	switch e.Kind {
	case kindPart:
		r.addPart(f, &e)
	case kindUnit:
		m := members(append(dst, '{')).text("type", "slow")
		if r.view.Clock.Node != "" {
			m = m.text("node", r.view.Clock.Node)
		}
		m = m.text("label", string(e.Label)).number("ns", e.NS).number("end_ns", f.Time).thread(e.On)
		m = strconv.AppendBool(m.key("pipelined"), e.IsPipelined)
		dst, r.parts = append(append(append(m.key("parts"), '['), r.parts...), "]}\n"...), r.parts[:0]
	}
	return dst, nil
}

func (r *jsonReport) addPart(f *event.Finding, e *entry) {
	if len(r.parts) > 0 {
		r.parts = append(r.parts, ',')
	}
	m := members(append(r.parts, '{')).number("ns", e.NS).text("cause", string(e.Cause)).thread(e.On)
	if e.Call != "" {
		m = m.text("call", e.Call)
	}
	if e.Waker != nil {
		m = m.key("waker").step(*e.Waker)
	}
	m = append(m.key("path"), '[')
	for i, s := range e.Path {
		if i > 0 {
			m = append(m, ',')
		}
		m = m.step(s)
	}
	m = append(m, ']')
	kernel, user := f.Stacks(r.view.Names)
	if len(f.KernelStack) > 0 {
		m = render.AppendStackJSON(m.key("kstack"), kernel)
	}
	if len(f.UserStack) == 0 {
		user.Truncated = true
	}
	r.parts = append(render.AppendStackJSON(m.key("stack"), user), '}')
}

func (*jsonReport) End(dst []byte) []byte { return dst }
