package heap

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis/frames"
	"github.com/ktrace/ktrace/runtime/internal/format/metrics"
)

// An entry is the Data of a finding. A process's total comes before its stacks. Recordings keep these names.
type entry struct {
	Kind  kind   `json:"kind"`
	Bytes uint64 `json:"bytes"`
	Count uint64 `json:"count"`
	// Rate is in bytes a second or, for descriptors and threads, in those.
	Rate float64 `json:"rate"`
	// NS is the time in which it was gained.
	NS         uint64 `json:"ns"`
	IsEstimate bool   `json:"estimate"`
	// Samples is the number of blocks that an estimate is made from.
	Samples uint64 `json:"samples,omitempty"`
	// Example is what one of the descriptors refers to.
	Example event.Text `json:"example,omitempty"`

	// These are a total's. Stacks counts the entries that follow.
	Resident *growth `json:"resident,omitempty"`
	Stacks   int     `json:"stacks,omitempty"`
}

type growth struct {
	Bytes int64   `json:"bytes"`
	Rate  float64 `json:"rate"`
}

type kind string

const (
	kindTotal       kind = "total"
	kindBlocks      kind = "blocks"
	kindMappings    kind = "mappings"
	kindPages       kind = "pages"
	kindDescriptors kind = "descriptors"
	kindThreads     kind = "threads"
)

func (k kind) isMemory() bool { return k == kindBlocks || k == kindMappings || k == kindPages }

const touchedBy = "first touched by"

// group orders the kinds. Blocks and mappings are one, and come before pages, which are only a lead.
func (k kind) group() int { return slices.Index([]kind{kindPages, kindDescriptors, kindThreads}, k) }

func (e *entry) compare(other *entry) int {
	return cmp.Or(e.Kind.group()-other.Kind.group(), cmp.Compare(other.Bytes, e.Bytes), cmp.Compare(other.Count, e.Count), cmp.Compare(e.Kind, other.Kind))
}

// A row is all of one kind from one stack.
type row struct {
	entry
	stack *stack
	text  string
	// bytes and count are not rounded.
	bytes, count float64
}

// A tally is what a process holds now.
type tally struct {
	total entry
	rows  []*row
	extrapolation
	// until is when the youngest block that counts may have been made.
	until uint64
}

type rowKey struct {
	kind  kind
	stack *stack
}

type rows map[rowKey]*row

func (all rows) add(k kind, s *stack, size uint64, weight float64, ns uint64) *row {
	r := all[rowKey{k, s}]
	if r == nil {
		r = &row{entry: entry{Kind: k, NS: ns}, stack: s}
		all[rowKey{k, s}] = r
	}
	r.bytes, r.count = r.bytes+float64(size)*weight, r.count+weight
	return r
}

func (a *analyser) tally(p *process) *tally {
	until := a.now - min(a.older, a.now-p.start)
	t, all := &tally{until: until}, rows{}
	ns := until - p.start
	if p.isSampled {
		t.until = min(until, p.checked-settling(p.checked-p.start))
	}
	if p.poolBits != 0 {
		t.until = min(t.until, p.checkedRecords)
	}
	if p.collector.proven > p.start {
		t.until = min(t.until, p.collector.proven)
	}
	t.extrapolation = extrapolation{end: t.until}
	if p.isSampled {
		t.extrapolation = p.extrapolate(t.until)
	}
	arenas := t.addBlocks(p, all)
	known := map[*stack][]event.Frame{}
	for i := range p.mappings {
		m := &p.mappings[i]
		if known[m.stack] == nil {
			known[m.stack] = m.stack.frames(a.run.Names)
		}
		if m.born <= until && (m.isChunk || !arenas[m] && !a.isAllocators(known[m.stack], m.end-m.start)) {
			all.add(kindMappings, m.stack, m.end-m.start, 1, ns)
		}
	}
	for _, fd := range slices.Sorted(maps.Keys(p.descriptors)) {
		if d := p.descriptors[fd]; d.born <= until {
			all.add(kindDescriptors, d.stack, 0, 1, ns).Example = event.Text(d.target)
		}
	}
	for _, thread := range p.threads {
		if thread.born <= until {
			all.add(kindThreads, thread.stack, 0, 1, ns)
		}
	}
	t.merge(all, a.run.Names)
	t.total.NS, t.total.IsEstimate = max(t.end, p.start)-p.start, p.isSampled
	if first, last := p.firstResident, p.lastResident; last.time > first.time {
		grown := int64(last.bytes - first.bytes)
		t.total.Resident = &growth{grown, perSecond(float64(grown), last.time-first.time)}
	}
	t.merge(t.touchRows(p, until, a.missesPools(p)), a.run.Names)
	return t
}

// addBlocks returns the mappings that have any.
func (t *tally) addBlocks(p *process, all rows) map[*mapping]bool {
	arenas, ns, scale := map[*mapping]bool{}, max(t.end, p.start)-p.start, max(t.scale, 1)
	replacing := p.replacingClasses()
	weight := func(b block) float64 {
		if b.isSample {
			return scale
		}
		return 1
	}
	for address, b := range p.blocks {
		m := p.mappings.at(address)
		if arenas[m] = true; b.born > t.until || m != nil && m.isChunk || b.isSample && replacing[b.class()] {
			continue
		}
		r := all.add(kindBlocks, b.stack, b.size, weight(b), ns)
		if r.IsEstimate = p.isSampled; r.IsEstimate {
			r.Samples++
		}
	}
	// A free is seen as seldom as an allocation is. So for each ghost, so many samples that seem held are not.
	// That count is rough, and a stack that keeps nothing must not be named: so it is taken three deviations high.
	ghosts := map[*stack]float64{}
	for _, g := range p.ghosts {
		ghosts[g.stack]++
	}
	for _, g := range p.ghosts {
		if g.born <= t.until {
			all.add(kindBlocks, g.stack, g.size, -weight(g.block)*scale*(1+3/math.Sqrt(ghosts[g.stack])), ns)
		}
	}
	return arenas
}

func perSecond(amount float64, ns uint64) float64 {
	if ns == 0 {
		return 0
	}
	return math.Round(amount/time.Duration(ns).Seconds()*100) / 100
}

// merge joins the rows whose frames are the same, and puts the largest first.
func (t *tally) merge(all rows, names event.Names) {
	alike := map[string]*row{}
	for _, r := range all {
		var text strings.Builder
		text.WriteString(string(r.Kind))
		for _, f := range r.stack.frames(names) {
			fmt.Fprintf(&text, " %x %q %d", f.Address, f.Symbol, f.Line)
		}
		r.text = text.String()
		if first := alike[r.text]; first != nil {
			first.bytes, first.count, first.Samples = first.bytes+r.bytes, first.count+r.count, first.Samples+r.Samples
			first.IsEstimate = first.IsEstimate || r.IsEstimate
		} else {
			alike[r.text] = r
		}
	}
	t.total.Kind = kindTotal
	for _, r := range alike {
		if r.count < 1 || r.bytes < 0 {
			continue
		}
		r.Bytes, r.Count, r.Rate = uint64(math.Round(r.bytes)), uint64(math.Round(r.count)), perSecond(r.count, r.NS)
		if r.Kind.isMemory() {
			r.Rate = perSecond(r.bytes, r.NS)
		}
		if r.Kind.isMemory() && r.Kind != kindPages {
			t.total.Bytes, t.total.Count, t.total.Rate = t.total.Bytes+r.Bytes, t.total.Count+r.Count, t.total.Rate+r.Rate
			t.total.Samples += r.Samples
		}
		t.rows = append(t.rows, r)
	}
	slices.SortFunc(t.rows, func(a, b *row) int { return cmp.Or(a.compare(&b.entry), strings.Compare(a.text, b.text)) })
	t.total.Rate = math.Round(t.total.Rate)
	t.total.Stacks = len(t.rows)
}

// send puts a process's report into the stream.
func (a *analyser) send(p *process) error {
	t := a.tally(p)
	write := func(e *entry, blob string) (err error) {
		f := &event.Finding{Tool: toolName, Time: a.now, PID: p.pid, Comm: p.comm, UserStack: []byte(blob)}
		if e.Kind.isMemory() {
			f.Sample = &event.Sample{Labels: []event.Text{p.comm}, Measure: "held", Unit: "bytes", Weight: int64(e.Bytes)}
		}
		if e.Kind == kindPages {
			f.Sample.Labels = append(f.Sample.Labels, "["+touchedBy+"]")
		}
		if f.Data, err = json.Marshal(e); err != nil {
			return err
		}
		return a.run.Write(f)
	}
	if err := write(&t.total, ""); err != nil {
		return err
	}
	for _, r := range t.rows {
		if err := write(&r.entry, r.stack.blob); err != nil {
			return err
		}
	}
	for _, message := range a.caveats(p, t) {
		if err := a.run.Write(message); err != nil {
			return err
		}
	}
	return nil
}

// caveats says how a tally falls short.
func (a *analyser) caveats(p *process, t *tally) (messages []*event.Message) {
	warn := func(applies bool, hint, format string, args ...any) {
		if applies {
			messages = append(messages, &event.Message{Level: event.Warning, Text: p.String() + " " + fmt.Sprintf(format, args...), Hint: hint})
		}
	}
	const exactly = "--exact follows every block, and slows the process more"
	warn(p.isSampled && t.scale > 0, "it ran slower in the short windows of the samples, and a block that has changed since is taken as freed; "+exactly,
		"allocates too often to follow, so its figures are estimates, from 1 in %.0f of its blocks as measured by %s", t.scale, t.basis)
	warn(p.isSampled && t.scale == 0, "trace it for longer; "+exactly, "allocated too often to follow for some of the time, and what it gained then is missing")
	warn(p.unread > 0, "give ktrace more CPU time", "has %s that ktrace was too far behind to use", counted(uint64(p.unread), "windows"))
	warn(t.basis == byTime, "trace it for longer", "made too few page faults and system calls to measure its work by, so if it was busy the estimates are too low")
	const slack = 1 << 20
	grown := cmp.Or(t.total.Resident, &growth{})
	warn(p.isSampled && float64(t.total.Bytes) > 2*float64(max(grown.Bytes, 0))+slack, "it may not have touched that memory, or have freed blocks in whose place are others with the same content",
		"seems to hold far more than it has grown by")
	warn(p.hidden != "", "ask the runtime for a dump of it; its native memory is counted",
		"has a heap that ktrace cannot see into, which is %s", p.hidden)
	const ownAllocator = "if it is stripped or has its own, name the functions with --malloc and --free"
	warn(len(a.allocators) == 0, ownAllocator, "has no allocator that ktrace can find")
	warn(len(a.allocators) > 0 && !p.hasAllocated && p.lastResident.bytes > p.firstResident.bytes+slack, ownAllocator,
		"has grown without a call of any allocator that ktrace has found")
	warn(a.missesPools(p), "unless it is free-threaded, run it with PYTHONMALLOC=malloc",
		"is a Python whose pools ktrace cannot follow, so objects that it has made or freed by inlined code are miscounted")
	warn(p.dropped > 0, "trace it for a shorter time", "made %d blocks that are not counted, since %d were held already", p.dropped, maxBlocks)
	warn(p.failure != nil, "", "could not be read, so blocks that it has freed may be counted: %v", p.failure)
	c := &p.collector
	warn(c.failure != nil, "", "is a Go program whose collector cannot be read, so its garbage is counted too: %v", c.failure)
	warn(c.isOpen && c.failure == nil && c.proven <= p.start, "trace it for longer; Go collects at least every two minutes",
		"has not collected its garbage twice, so some of that is counted too")
	warn(a.run.Lost() > 0, "", "may have records among those that were lost, so its figures may be too high or too low")
	return messages
}

// publish gives the largest stacks a series each, and the rest one together.
func (a *analyser) publish() {
	const maxStacks = 20
	var gauges []metrics.Gauge
	for _, p := range a.sortedProcesses() {
		t := a.tally(p)
		add := func(name, help string, value float64, labels map[string]string) {
			labels["pid"], labels["comm"] = fmt.Sprint(p.pid), string(p.comm)
			gauges = append(gauges, metrics.Gauge{Name: "leaks_" + name, Help: help, Labels: labels, Value: value})
		}
		held := map[string]map[string]uint64{"bytes": {}, string(kindDescriptors): {}, string(kindThreads): {}}
		for _, r := range t.rows {
			unit, value, text := string(r.Kind), r.Count, "[other]"
			if r.Kind.isMemory() {
				unit, value = "bytes", r.Bytes
			}
			if len(held[unit]) < maxStacks {
				text = strings.Join(frames.Texts(briefly(r.stack.frames(a.run.Names))), " ← ")
			}
			if r.Kind == kindPages && text != "[other]" {
				text = touchedBy + " " + text
			}
			held[unit][text] += value
		}
		for _, unit := range slices.Sorted(maps.Keys(held)) {
			for _, text := range slices.Sorted(maps.Keys(held[unit])) {
				add("held_"+unit, "What a stack has gained since the trace began, and still holds.", float64(held[unit][text]), map[string]string{"stack": text})
			}
		}
		if t.total.Resident != nil {
			add("resident_growth_bytes", "How much the process's anonymous memory has grown.", float64(t.total.Resident.Bytes), map[string]string{})
		}
		add("sampling_scale", "How many blocks each sample stands for, or 1 if all are followed.", max(t.scale, 1), map[string]string{})
	}
	a.run.Publish(gauges)
}
