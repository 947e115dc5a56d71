package exits

import (
	"fmt"
	"strconv"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

// members appends those of one JSON object.
type members []byte

func (m members) key(name string) members {
	if m[len(m)-1] != '{' {
		m = append(m, ',')
	}
	return append(render.AppendJSONString(m, name), ':')
}

func (m members) text(name, value string) members { return render.AppendJSONString(m.key(name), value) }

func (m members) number(name string, value uint64) members {
	return strconv.AppendUint(m.key(name), value, 10)
}

func (m members) stack(name string, stack *event.Stack) members {
	if stack == nil {
		return m
	}
	return render.AppendStackJSON(m.key(name), stack)
}

// appendJSON prints one object.
func (r *report) appendJSON(dst []byte, e *exit) []byte {
	m := members(append(dst, '{')).text("type", "exit")
	if r.view.Clock.Node != "" {
		m = m.text("node", r.view.Clock.Node)
	}
	m = m.text("time", r.view.Clock.Time(e.time).UTC().Format("2006-01-02T15:04:05.000000000Z"))
	m = m.number("pid", uint64(e.pid)).text("comm", string(e.comm)).number("ppid", uint64(e.Parent)).number("age_ns", e.AgeNS)
	if e.Status.Signaled() {
		m = strconv.AppendBool(m.key("core_dumped"), e.Status.CoreDump())
	} else {
		m = m.number("status", uint64(e.Status.ExitStatus()))
	}
	return append(m.signal("signal", e.fatal).signal("handled", e.handled), "}\n"...)
}

func (m members) signal(name string, s *shownSignal) members {
	if s == nil {
		return m
	}
	m = append(m.key(name), '{')
	m = m.text("name", signalName(s.Number)).number("number", uint64(s.Number)).text("cause", string(s.Cause))
	if s.TID != 0 {
		m = m.number("tid", uint64(s.TID))
	}
	if s.BeforeNS != 0 {
		m = m.number("before_ns", s.BeforeNS)
	}
	if s.Cause == byFault {
		m = m.number("code", uint64(s.Code))
	}
	if s.Address != nil {
		m = m.text("address", fmt.Sprintf("%#x", *s.Address))
	}
	if s.Call != "" {
		m = m.text("call", s.Call)
	}
	if s.Cgroup != "" {
		m = m.text("cgroup", string(s.Cgroup))
	}
	if len(s.Limits) > 0 {
		m = append(m.key("limits"), '[')
		for _, l := range s.Limits {
			m = append(append(m, '{').text("cgroup", string(l.Cgroup)).number("limit_bytes", l.Bytes).number("used_bytes", l.Used), "},"...)
		}
		m[len(m)-1] = ']'
	}
	if who := s.Sender; who != nil {
		m = append(m.key("sender"), '{').number("pid", uint64(who.PID)).text("comm", string(who.Comm)).number("uid", uint64(who.UID))
		m = append(m.number("ppid", uint64(who.Parent)).text("parent_comm", string(who.ParentComm)).stack("stack", s.senderStack), '}')
	}
	return append(m.stack("stack", s.stack).stack("kstack", s.kernelStack), '}')
}
