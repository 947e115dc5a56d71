package wakeups

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
	"github.com/ktrace/ktrace/runtime/internal/analysis/frames"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

// textReport prints each unit as a tree, and then a table of the causes.
type textReport struct {
	view analysis.View
	// root has the parts of the unit that is to come.
	root   node
	causes map[tableKey]*tableRow
	// slow and ns are the count and the time of the units so far, and timed the count of all.
	slow, ns, timed uint64
	ended           bool
}

// A node is a hop with what lies beyond it, or the parts of one cause.
type node struct {
	text     string
	ns       uint64
	children []*node
	// These are a cause's. place tells blocks in different code apart.
	comm, place string
	stacks      []weighted
}

// weighted has a stack's frames as text, innermost first.
type weighted struct {
	frames []string
	ns     uint64
}

func (n *node) child(text, place string) *node {
	i := slices.IndexFunc(n.children, func(c *node) bool { return c.text == text && c.place == place })
	if i < 0 {
		i, n.children = len(n.children), append(n.children, &node{text: text, place: place})
	}
	return n.children[i]
}

func (r *textReport) Add(dst []byte, f *event.Finding) ([]byte, error) {
	var e entry
	if err := json.Unmarshal(f.Data, &e); err != nil {
		return dst, err
	}
	switch e.Kind {
	case kindPart:
		r.addPart(f, &e)
	case kindUnit:
		r.slow, r.ns = r.slow+1, r.ns+e.NS
		if r.tally(&r.root); !e.IsMinor {
			dst = r.appendUnit(dst, f.Time, &e)
		}
		r.root = node{}
	case kindEnd:
		r.timed, r.ended = e.Units, true
	}
	return dst, nil
}

func (r *textReport) addPart(f *event.Finding, e *entry) {
	at := &r.root
	for _, s := range e.Path {
		at = at.child(render.Printable(s.sentence()), "")
		at.ns += e.NS
	}
	_, user := f.Stacks(r.view.Names)
	texts, place := frames.Texts(telling(user.Frames)), ""
	if e.Cause != onCPU && e.Cause != runQueue && e.Cause != goScheduler {
		place = strings.Join(texts, "\n")
	}
	at = at.child(render.Printable(e.sentence()), place)
	at.ns, at.comm, at.stacks = at.ns+e.NS, render.Printable(string(e.On.Comm)), append(at.stacks, weighted{texts, e.NS})
}

// telling keeps the interpreted frames if there are any, and otherwise the program's own.
func telling(all []event.Frame) []event.Frame {
	if interpreted := slices.DeleteFunc(slices.Clone(all), func(f event.Frame) bool { return f.Language == "" }); len(interpreted) > 0 {
		return interpreted
	}
	return frames.Own(all)
}

// where returns the innermost frames under which most of a cause's time was spent.
func (n *node) where(most int) string {
	function := func(frame string) string {
		name, _, _ := strings.Cut(frame, "@")
		return name
	}
	var path []string
	for stacks := n.stacks; ; {
		byFunction, byLine := map[string]uint64{}, map[string]uint64{}
		for _, s := range stacks {
			if i := len(s.frames) - 1 - len(path); i >= 0 {
				byFunction[function(s.frames[i])] += s.ns
				byLine[s.frames[i]] += s.ns
			}
		}
		var best string
		for _, frame := range slices.Sorted(maps.Keys(byLine)) {
			if byFunction[function(frame)] > n.ns/2 && byLine[frame] > byLine[best] {
				best = frame
			}
		}
		if best == "" {
			slices.Reverse(path)
			return strings.Join(path[:min(len(path), most)], " ← ")
		}
		path = append(path, best)
		stacks = slices.DeleteFunc(slices.Clone(stacks), func(s weighted) bool {
			return len(s.frames) < len(path) || function(s.frames[len(s.frames)-len(path)]) != function(best)
		})
	}
}

// rounded keeps three digits.
func rounded(ns uint64) string {
	unit := time.Duration(1)
	for rest := ns; rest >= 1000; rest /= 10 {
		unit *= 10
	}
	return strings.Replace(time.Duration(ns).Round(unit).String(), "µ", "u", 1)
}

func (r *textReport) framesShown() int {
	if r.view.Brief {
		return 2
	}
	return 6
}

func (r *textReport) appendUnit(dst []byte, end uint64, e *entry) []byte {
	label := render.Printable(string(e.Label))
	if e.IsPipelined {
		label += " (the first of several)"
	}
	start := r.view.Clock.Time(end - e.NS).In(cmp.Or(r.view.Zone, time.UTC)).Format("15:04:05.000")
	dst = fmt.Appendf(dst, "%s %s  %s  %s\n", start, label, rounded(e.NS), render.Printable(nameOf(e.On)))
	return append(r.appendChildren(dst, &r.root, e.NS/100, 1), '\n')
}

// appendChildren gathers those that took less than some time.
func (r *textReport) appendChildren(dst []byte, n *node, least uint64, depth int) []byte {
	const column = 56
	indent := strings.Repeat("  ", depth)
	slices.SortStableFunc(n.children, func(a, b *node) int { return cmp.Compare(b.ns, a.ns) })
	var rest uint64
	for _, child := range n.children {
		if child.ns < least {
			rest += child.ns
			continue
		}
		line := fmt.Sprintf("%s%6s %s", indent, rounded(child.ns), child.text)
		dst = append(append(dst, strings.TrimRight(fmt.Sprintf("%-*s  %s", column, line, child.where(r.framesShown())), " ")...), '\n')
		dst = r.appendChildren(dst, child, least, depth+1)
	}
	if rest > 0 && rest >= least {
		dst = fmt.Appendf(dst, "%s%6s in smaller parts\n", indent, rounded(rest))
	}
	return dst
}

type tableKey struct{ comm, text, where string }

type tableRow struct {
	tableKey
	// units counts those that have it, of which the last was number seen.
	ns, units, seen uint64
}

func (r *textReport) tally(n *node) {
	for _, child := range n.children {
		r.tally(child)
	}
	if len(n.stacks) == 0 {
		return
	}
	const maxRows = 1 << 14
	key := tableKey{n.comm, n.text, n.where(r.framesShown())}
	if r.causes[key] == nil && len(r.causes) >= maxRows {
		return // it counts among the others
	} else if r.causes[key] == nil {
		r.causes[key] = &tableRow{tableKey: key}
	}
	row := r.causes[key]
	if row.ns += n.ns; row.seen != r.slow {
		row.units, row.seen = row.units+1, r.slow
	}
}

func (r *textReport) End(dst []byte) []byte {
	switch {
	case r.slow == 0 && r.timed == 0:
		return append(dst, "No call or request ended while it was traced.\n"...)
	case r.slow == 0:
		return fmt.Appendf(dst, "None of the %d was slow.\n", r.timed)
	case r.ended:
		dst = fmt.Appendf(dst, "Causes in the %d slow of %d:\n", r.slow, r.timed)
	default:
		dst = fmt.Appendf(dst, "Causes in the %d slow:\n", r.slow)
	}
	rows := slices.SortedFunc(maps.Values(r.causes), func(a, b *tableRow) int {
		return cmp.Or(cmp.Compare(b.ns, a.ns), cmp.Compare(a.text+a.where+a.comm, b.text+b.where+b.comm))
	})
	dst = fmt.Appendf(dst, "%6s %8s %6s  %s\n", "share", "time", "units", "cause")
	const most = 15
	rest := r.ns
	share := func(ns uint64) float64 { return 100 * float64(ns) / float64(max(r.ns, 1)) }
	for _, row := range rows[:min(len(rows), most)] {
		if share(row.ns) < 0.5 {
			break
		}
		line := fmt.Sprintf("%5.1f%% %8s %6d  %s %s  %s", share(row.ns), rounded(row.ns), row.units, row.comm, row.text, row.where)
		dst, rest = append(append(dst, strings.TrimRight(line, " ")...), '\n'), rest-min(row.ns, rest)
	}
	if rest > 0 {
		dst = fmt.Appendf(dst, "%5.1f%% %8s %6s  all others\n", share(rest), rounded(rest), "")
	}
	return dst
}
