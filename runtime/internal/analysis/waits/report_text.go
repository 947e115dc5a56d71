package waits

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ktrace/ktrace/internal/words"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
	"github.com/ktrace/ktrace/runtime/internal/analysis/frames"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
	"github.com/ktrace/ktrace/runtime/internal/kernel/tasks"
)

// textReport gathers the findings, and prints them with the causes first.
type textReport struct {
	view analysis.View
	// stacks spares the naming of the goroutines that are alike.
	stacks map[string]*stackText
	// A thread starts as a group of its own, since only the end shows whether others wait for it.
	threads  map[uint32]*group
	groups   map[groupKey]*group
	order    []*group
	problems []string
}

type stackText struct {
	user, kernel string
	// runtime names the runtime if all its frames are that one's own.
	runtime string
}

// A group is the threads, goroutines or tasks that one entry of the report stands for.
type group struct {
	entry // the first one's
	stackText
	pid, tid uint32
	// process and names are safe to print. names has only the first few.
	process           string
	names             []string
	count             int
	shortest, longest time.Duration
	// isMixed is set if they wait for different things of one class.
	isMixed bool
}

type groupKey struct {
	kind                        kind
	pid                         uint32
	state, verb, class, problem string
	stackText
	created event.Frame
	// waitsFor keeps apart the threads of a chain that have different holders.
	waitsFor string
}

func (g *group) key() groupKey {
	key := groupKey{kind: g.Kind, state: g.State, verb: g.Verb, class: g.Class, problem: string(g.Problem), stackText: g.stackText, waitsFor: fmt.Sprint(g.WaitsFor)}
	if g.Kind != kindThread {
		key.pid = g.pid
	}
	if g.CreatedBy != nil {
		key.created = *g.CreatedBy
	}
	return key
}

const maxListed = 6

func (g *group) absorb(other *group) {
	g.isMixed = g.isMixed || other.Object != g.Object || other.Detail != g.Detail
	g.count, g.shortest, g.longest = g.count+other.count, min(g.shortest, other.shortest), max(g.longest, other.longest)
	if other.Call != g.Call {
		name, _, _ := strings.Cut(string(g.Call), "(")
		g.Call = event.Text(name)
	}
	if len(g.names) < maxListed {
		g.names = append(g.names, other.names...)
	}
}

func (r *textReport) Add(dst []byte, f *event.Finding) ([]byte, error) {
	g := &group{pid: f.PID, tid: f.TID, count: 1, process: render.Printable(fmt.Sprintf("%s/%d", f.Comm, f.PID))}
	if err := json.Unmarshal(f.Data, &g.entry); err != nil {
		return dst, err
	}
	g.shortest, g.longest = g.Waited, g.Waited
	switch g.Kind {
	case kindEnd:
		if len(r.order)+len(r.problems) == 0 {
			return append(render.AppendEscaped(dst, string(g.Detail)), '\n'), nil
		}
		return r.End(dst), nil
	case kindProblem:
		r.problems = append(r.problems, g.process+": "+render.Printable(string(g.Problem)))
	case kindThread:
		g.names, g.stackText = []string{render.Printable(fmt.Sprintf("%s/%d", cmp.Or(g.Name, f.Comm), f.TID))}, r.textOf(f)
		r.threads[f.TID], r.order = g, append(r.order, g)
	default:
		g.names = []string{render.Printable(cmp.Or(string(g.Name), fmt.Sprint(g.ID)))}
		if r.stacks[string(f.UserStack)] == nil {
			r.stacks[string(f.UserStack)] = new(r.textOf(f))
		}
		g.stackText = *r.stacks[string(f.UserStack)]
		if alike := r.groups[g.key()]; alike != nil {
			alike.absorb(g)
		} else {
			r.groups[g.key()], r.order = g, append(r.order, g)
		}
	}
	return dst, nil
}

func (r *textReport) textOf(f *event.Finding) stackText {
	kernel, user := f.Stacks(r.view.Names)
	text := stackText{kernel: strings.Join(frames.Texts(kernel.Frames), " ← "), runtime: frames.RuntimeOf(user.Frames)}
	if r.view.Brief {
		text.user = strings.Join(frames.Brief(user.Frames), "\n")
	} else {
		text.user = strings.Join(frames.Texts(user.Frames), "\n")
	}
	return text
}

// End prints the deadlocks, the chains, and then the rest.
func (r *textReport) End(dst []byte) []byte {
	left := r.order
	take := func(wanted func(*group) bool) (taken []*group) {
		var kept []*group
		for _, g := range left {
			if wanted(g) {
				taken = append(taken, g)
			} else {
				kept = append(kept, g)
			}
		}
		left = kept
		return taken
	}
	chains := r.chains()
	for _, deadlocked := range []bool{true, false} {
		for _, first := range r.order {
			if first.Cycle == 0 || first.Deadlocked != deadlocked {
				continue
			}
			if cycle := take(func(g *group) bool { return g.Cycle == first.Cycle }); len(cycle) > 0 {
				dst = r.appendCycle(dst, cycle)
			}
		}
	}
	for _, chain := range chains {
		for depth, layer := range chain.layers {
			const deepest = 8
			for _, g := range merged(slices.DeleteFunc(layer, func(g *group) bool { return g.Cycle != 0 })) {
				dst = r.appendGroup(dst, g, strings.Repeat("  ", min(depth, deepest)))
			}
		}
		take(func(g *group) bool { return chain.members[g] })
	}
	idle := map[string]int{}
	for _, g := range take(func(g *group) bool { return r.view.Brief && g.isIdleRuntime() }) {
		idle[cmp.Or(g.runtime, frames.GoRuntime)] += g.count
	}
	left = merged(left)
	slices.SortStableFunc(left, func(a, b *group) int { return cmp.Or(a.rank()-b.rank(), b.count-a.count) })
	for _, g := range left {
		dst = r.appendGroup(dst, g, "")
	}
	if count := idle[frames.GoRuntime]; count > 0 {
		dst = fmt.Appendf(dst, "%s has %d more idle threads and goroutines, which --view full shows\n", frames.GoRuntime, count)
	}
	if count := idle[frames.JVM]; count > 0 {
		dst = fmt.Appendf(dst, "%s has %d more idle threads, which --view full shows\n", frames.JVM, count)
	}
	for _, problem := range r.problems {
		dst = append(append(dst, problem...), '\n')
	}
	r.order, r.problems = nil, nil
	return dst
}

func (g *group) isIdleRuntime() bool {
	return g.System && g.State == "waiting" || g.Kind == kindThread && g.runtime != "" && g.State == string(tasks.Sleeping)
}

// rank is lower for what is more likely to be the cause.
func (g *group) rank() int {
	switch {
	case g.Kind == kindThread && slices.Contains([]tasks.State{tasks.Uninterruptible, tasks.Stopped, tasks.Traced, tasks.Frozen}, tasks.State(g.State)):
		return 0
	case g.Kind == kindThread && (g.Reason == "mutex" || g.Reason == "rwlock" || g.Reason == "file lock"):
		return 1
	case g.Kind == kindThread && (g.Reason == "running" || g.Reason == "cpu"):
		return 2
	case g.Kind != kindThread && !g.System:
		return 3
	case g.Kind == kindThread:
		return 4
	}
	return 5
}

// merged makes one entry of those that are alike.
func merged(groups []*group) (distinct []*group) {
	byKey := map[groupKey]*group{}
	for _, g := range groups {
		if alike := byKey[g.key()]; alike != nil {
			alike.absorb(g)
		} else {
			byKey[g.key()], distinct = g, append(distinct, g)
		}
	}
	return distinct
}

func (r *textReport) appendCycle(dst []byte, cycle []*group) []byte {
	threads := fmt.Sprint(len(cycle), " threads")
	if len(cycle) == 1 {
		threads = "1 thread"
	}
	if cycle[0].Deadlocked {
		dst = fmt.Appendf(dst, "deadlock of %s\n", threads)
	} else {
		dst = fmt.Appendf(dst, "cycle of %s, which a timeout or another thread may yet break\n", threads)
	}
	for _, g := range merged(cycle) {
		dst = r.appendGroup(dst, g, "  ")
	}
	return dst
}

// plurals has the verbs that do not just drop an s.
var plurals = map[string]string{"is": "are", "has": "have"}

func (g *group) headline() string {
	object, detail, verb, subject := string(g.Object), string(g.Detail), g.Verb, g.names[0]
	if g.isMixed {
		object, detail = g.Class, ""
	}
	if g.count > 1 {
		first, rest, _ := strings.Cut(verb, " ")
		verb, subject = strings.TrimSpace(cmp.Or(plurals[first], strings.TrimSuffix(first, "s"))+" "+rest), fmt.Sprintf("%d %ss", g.count, render.Printable(string(g.Kind)))
	} else if g.Kind != kindThread {
		subject = render.Printable(string(g.Kind)) + " " + subject
	}
	return subject + " " + render.Printable(sentence(verb, object, detail))
}

// circumstances says who, since when and in which call, as far as the headline does not.
func (g *group) circumstances() string {
	var parts []string
	if g.Kind != kindThread {
		parts = append(parts, "in "+g.process)
	}
	if g.count > 1 && g.Kind != kindGoroutine {
		parts = append(parts, words.First(g.names, g.count))
	}
	switch least, most := roughly(g.shortest), roughly(g.longest); {
	case g.shortest == 0:
	case g.AtLeast:
		parts = append(parts, "for at least "+least)
	case least == most:
		parts = append(parts, "for "+least)
	default:
		parts = append(parts, "for "+least+" to "+most)
	}
	if g.Call != "" {
		parts = append(parts, "in "+render.Printable(string(g.Call)))
	}
	if g.Problem != "" {
		parts = append(parts, render.Printable(string(g.Problem)))
	}
	return strings.Join(parts, "; ")
}

// roughly keeps to what the scheduler's clock can tell.
func roughly(d time.Duration) string {
	switch {
	case d >= 10*time.Second:
		return d.Round(time.Second).String()
	case d >= time.Second:
		return d.Round(100 * time.Millisecond).String()
	case d >= 10*time.Millisecond:
		return d.Round(10 * time.Millisecond).String()
	}
	return "under 10ms"
}

func (r *textReport) appendGroup(dst []byte, g *group, indent string) []byte {
	const under, frameIndent = "    ", "      "
	line := func(indent, text string) {
		if text != "" {
			dst = append(append(append(dst, indent...), text...), '\n')
		}
	}
	line(indent, g.headline())
	line(indent+under, g.circumstances())
	if g.kernel != "" && (!r.view.Brief || g.State == string(tasks.Uninterruptible) || g.user == "") {
		line(indent+frameIndent, "kernel: "+g.kernel)
	}
	for frame := range strings.SplitSeq(g.user, "\n") {
		line(indent+frameIndent, frame)
	}
	if g.CreatedBy != nil {
		line(indent+frameIndent, "created by "+render.FrameText(g.CreatedBy))
	}
	return dst
}
