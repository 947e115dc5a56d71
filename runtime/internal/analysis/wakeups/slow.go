// Package wakeups explains slow calls and requests by their critical paths.
//
// The probes of slow.kt send each time that a thread or a goroutine was away, with whoever woke it. Those are kept in a
// history of bounded size. They also pair the units, and send only the slow ones, for which alone the history is walked.
package wakeups

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
)

const toolName = "slow"

// Slow is the tool of that name.
var Slow = analysis.Tool{Name: toolName, Prepare: prepare, Analyse: newAnalyser, Report: newReport}

// A unit is one call or request.
type unit struct {
	interval
	label       string
	isPipelined bool
	// thread ended it. A request was read by reader, at the time taken.
	thread, reader *actor
	taken          uint64
}

type analyser struct {
	run     *analysis.Run
	history *history
	judge   judge
	readers map[*event.Schema]reader
	// pending waits for the stacks that are sent once a system call ends.
	pending []unit
	// lost is the run's count of lost records, as of the time checked.
	lost, checked uint64
	nextCheck     uint64

	// slowest is used if no threshold is given.
	slowest    *slowest
	speaksHTTP map[uint32]bool
	whole      bool
	exchanges  struct{ seen, pipelined, multiplexed int }
}

func newAnalyser(run *analysis.Run) analysis.Analyser {
	now := proc.Now()
	a := &analyser{
		run: run, history: newHistory(now), judge: newJudge(run.Names), readers: map[*event.Schema]reader{},
		checked: now, speaksHTTP: map[uint32]bool{}, whole: isSet(run.Named, "arguments"),
	}
	if !isSet(run.Named, "slower") {
		a.slowest = new(slowest)
	}
	return a
}

// isSet reports whether an option has been given a value other than false or zero.
func isSet(options map[string]string, name string) bool {
	value, has := options[name]
	return has && value != "false" && (value == "" || strings.Trim(value, "0.nusmhd") != "")
}

// Take implements analysis.Analyser.
func (a *analyser) Take(r *event.Record) (err error) {
	read, known := a.readers[r.Schema]
	if !known {
		if read, err = readerOf(r.Schema); err != nil {
			return err
		}
		a.readers[r.Schema] = read
	}
	read.take(a, r, r.Fields())
	const every, settled = 10_000_000, 20_000_000
	if now := r.Time(); now > a.nextCheck {
		a.nextCheck = now + every
		err = a.explainUntil(now - settled)
		a.history.trim(now)
	}
	return err
}

func (a *analyser) takeCall(r *event.Record, fields decode.Value) {
	_, call, _ := strings.Cut(r.Schema.Probe, ":sys_exit_")
	u := unit{interval: ending(r, fields.Member(1).Uint()), label: cmp.Or(call, r.Schema.Func), thread: a.current(r, fields)}
	u.taken = u.from
	a.pending = append(a.pending, u)
}

func ending(r *event.Record, took uint64) interval {
	return interval{r.Time() - min(took, r.Time()), r.Time()}
}

func (a *analyser) takeRequest(r *event.Record, fields decode.Value) {
	first, more, thread := fields.Member(3), fields.Member(4), a.current(r, fields)
	m := message{start: first.Member(5).Bytes().Data, size: int(first.Member(4).Uint()), server: string(thread.Comm), speaksHTTP: a.speaksHTTP[r.PID()], whole: a.whole}
	if more.Member(0).Uint() == first.Member(0).Uint() {
		if m.second = more.Member(2).Bytes().Data; len(m.start) == m.size {
			m.start = slices.Concat(m.start, m.second)
		}
		m.size += int(more.Member(1).Uint())
	}
	request := m.request()
	const maxServers = 1 << 16
	if request.isHTTP && len(a.speaksHTTP) < maxServers {
		a.speaksHTTP[r.PID()] = true
	}
	if a.exchanges.seen++; request.isMultiplexed {
		a.exchanges.multiplexed++
		return
	} else if request.isPipelined {
		a.exchanges.pipelined++
	}
	if fields.Member(2).Uint() != 0 {
		u := unit{interval: ending(r, fields.Member(1).Uint()), label: request.label, isPipelined: request.isPipelined, thread: thread}
		u.reader, u.taken = a.history.thread(uint32(first.Member(2).Uint()), r.Time()), min(u.from+first.Member(1).Uint(), u.to)
		a.pending = append(a.pending, u)
	}
}

// explainUntil explains the units that ended before a time.
func (a *analyser) explainUntil(time uint64) error {
	lost, now := a.run.Lost(), proc.Now()
	if lost != a.lost {
		a.history.addGap(interval{a.checked, now})
	}
	a.lost, a.checked = lost, now
	for ; len(a.pending) > 0 && a.pending[0].to <= time; a.pending = a.pending[1:] {
		switch u := &a.pending[0]; {
		case a.slowest == nil && a.run.Count():
			if err := a.send(a.explain(u), false); err != nil {
				return err
			}
		case a.slowest != nil && a.slowest.wants(u):
			a.slowest.keep(a.explain(u))
		}
	}
	return nil
}

func (a *analyser) explain(u *unit) *explanation {
	w := newWalk(a.history, a.judge)
	if u.reader != nil {
		reader := actorOn(u.reader, u.taken)
		w.explain(reader, u.reader, interval{u.from, u.taken}, w.extend(nil, byQueue, reader))
	}
	w.explain(actorOn(u.thread, u.to), u.thread, interval{u.taken, u.to}, nil)
	return summarise(u, w)
}

// Stacks implements analysis.Analyser.
func (a *analyser) Stacks(visit func(blob []byte)) {
	each := func(blob string) {
		if blob != "" {
			visit([]byte(blob))
		}
	}
	if a.history.visitStacks(each); a.slowest != nil {
		for _, e := range a.slowest.kept {
			for i := range e.parts {
				each(e.parts[i].user)
			}
		}
	}
}

// End implements analysis.Analyser.
func (a *analyser) End() error {
	if err := a.explainUntil(^uint64(0)); err != nil {
		return err
	}
	latencies, err := a.run.Map("@latency_ns")
	if err != nil {
		return err
	}
	var units uint64
	for _, entry := range latencies.Entries {
		count, _ := latencies.Schema.Number(entry)
		units += count
	}
	var remarks []*event.Message
	remark := func(level event.Level, applies bool, hint, format string, count, of int) {
		if applies {
			remarks = append(remarks, &event.Message{Level: level, Text: fmt.Sprintf(format, count, of), Hint: hint})
		}
	}
	if a.slowest != nil {
		wanted, sent := int((units+99)/100), 0
		const printed = 10
		for _, e := range a.slowest.first(wanted) {
			if !a.run.Count() {
				wanted = sent
				break
			}
			if err := a.send(e, sent >= printed); err != nil {
				return err
			}
			sent++
		}
		remark(event.Note, sent < wanted, "give --slower to have each one over a threshold", "%d of the slowest 1%%, which are %d, were kept and explained", sent, wanted)
	}
	seen := a.exchanges
	remark(event.Warning, seen.pipelined > 0, "each such batch is timed and explained as its first request",
		"%d of the %d exchanges that were looked at had several requests at once", seen.pipelined, seen.seen)
	remark(event.Warning, seen.multiplexed > 0, "they are in the latencies as the time from a read to the next write; name the handler's function to time each",
		"%d of the %d exchanges that were looked at were HTTP/2, whose requests cannot be paired, and are not explained", seen.multiplexed, seen.seen)
	if err := a.write(&event.Finding{Time: proc.Now()}, &entry{Kind: kindEnd, Units: units}); err != nil {
		return err
	}
	for _, message := range remarks {
		if err := a.run.Write(message); err != nil {
			return err
		}
	}
	return nil
}

// slowest keeps the explanations of the slowest units, within a bound on its memory.
type slowest struct {
	kept  []*explanation
	bytes int
	// least is the time of the slowest that there was no room for.
	least uint64
}

func (s *slowest) wants(u *unit) bool { return u.to-u.from > s.least }

func (s *slowest) keep(e *explanation) {
	s.kept, s.bytes = append(s.kept, e), s.bytes+e.bytes()
	if s.bytes > historyBytes/2 {
		for s.kept = s.first(len(s.kept)); s.bytes > historyBytes/2*3/4 && len(s.kept) > 1; {
			last := len(s.kept) - 1
			s.bytes, s.least = s.bytes-s.kept[last].bytes(), s.kept[last].NS
			s.kept = slices.Delete(s.kept, last, last+1)
		}
	}
}

// first returns so many of the slowest, in order.
func (s *slowest) first(count int) []*explanation {
	slices.SortFunc(s.kept, func(a, b *explanation) int { return cmp.Compare(b.NS, a.NS) })
	return s.kept[:min(count, len(s.kept))]
}
