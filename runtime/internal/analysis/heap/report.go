package heap

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
	"github.com/ktrace/ktrace/runtime/internal/analysis/frames"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

type report struct {
	view analysis.View
	// These are about the process in hand: how many of its stacks are to come, and those that have.
	awaited int
	lines   map[lineKey]*line
}

// A line adds up the stacks that look alike.
type line struct {
	lineKey
	entry
}

type lineKey struct {
	kind  kind
	stack string
}

func newReport(view analysis.View) analysis.Report {
	return &report{view: view, lines: map[lineKey]*line{}}
}

func (r *report) Add(dst []byte, f *event.Finding) ([]byte, error) {
	var e entry
	if err := json.Unmarshal(f.Data, &e); err != nil {
		return dst, err
	}
	if !slices.Contains([]kind{kindTotal, kindBlocks, kindMappings, kindPages, kindDescriptors, kindThreads}, e.Kind) {
		return dst, errors.New("it is of an unknown kind")
	}
	if r.view.JSON {
		return r.appendJSON(dst, f, &e)
	}
	if e.Kind == kindTotal {
		r.awaited = e.Stacks
		return appendTotal(r.End(dst), f, &e), nil
	}
	key := lineKey{e.Kind, r.stackText(f)}
	if r.lines[key] == nil {
		r.lines[key] = &line{lineKey: key, entry: entry{Kind: e.Kind}}
	}
	r.lines[key].add(&e)
	if r.awaited--; r.awaited == 0 {
		dst = r.End(dst)
	}
	return dst, nil
}

func (e *entry) add(other *entry) {
	e.Bytes, e.Count, e.Rate, e.Samples = e.Bytes+other.Bytes, e.Count+other.Count, e.Rate+other.Rate, e.Samples+other.Samples
	e.IsEstimate, e.Example = e.IsEstimate || other.IsEstimate, cmp.Or(e.Example, other.Example)
}

// End prints the lines of the process in hand.
func (r *report) End(dst []byte) []byte {
	const most = 10
	lines := slices.SortedFunc(maps.Values(r.lines), func(a, b *line) int {
		return cmp.Or(a.compare(&b.entry), strings.Compare(a.stack, b.stack))
	})
	clear(r.lines)
	for _, sort := range kindsInOrder(lines) {
		count, rest := 0, entry{Kind: sort}
		for _, l := range lines {
			if l.Kind.group() != sort.group() {
				continue
			}
			if count++; count <= most || !r.view.Brief {
				dst = appendRow(dst, &l.entry, l.stack)
			} else {
				rest.add(&l.entry)
			}
		}
		if rest.Count > 0 {
			rest.Example = ""
			dst = appendRow(dst, &rest, "from "+counted(uint64(count-most), "more stacks")+", which --view full shows")
		}
	}
	return dst
}

// kindsInOrder puts pages before blocks only if those explain next to nothing, since a page may blame the wrong code.
func kindsInOrder(lines []*line) []kind {
	const farMore = 10
	bytes := map[int]float64{}
	for _, l := range lines {
		bytes[l.Kind.group()] += float64(l.Bytes)
	}
	if bytes[kindPages.group()] > farMore*bytes[kindBlocks.group()] {
		return []kind{kindPages, kindBlocks, kindDescriptors, kindThreads}
	}
	return []kind{kindBlocks, kindPages, kindDescriptors, kindThreads}
}

// briefly keeps the frames that fit on a line.
func briefly(stack []event.Frame) []event.Frame {
	const most = 6
	stack = slices.DeleteFunc(slices.Clone(shown(stack)), func(f event.Frame) bool { return f.Glue })
	if len(stack) > most {
		stack = append(stack[:most], event.Frame{Marker: "…"})
	}
	return stack
}

func (r *report) stackText(f *event.Finding) string {
	_, user := f.Stacks(r.view.Names)
	stack := user.Frames
	if len(stack) == 0 {
		return "[no stack]"
	}
	if r.view.Brief {
		stack = briefly(stack)
	} else {
		stack = shown(stack)
	}
	return render.Printable(strings.Join(frames.Texts(stack), " ← "))
}

// size has three digits at most, in decimal units.
func size(bytes float64) string {
	units := []string{"B", "kB", "MB", "GB", "TB"}
	for ; math.Abs(bytes) >= 999.5 && len(units) > 1; units = units[1:] {
		bytes /= 1000
	}
	if math.Abs(bytes) < 9.95 && units[0] != "B" {
		return fmt.Sprintf("%.1f %s", bytes, units[0])
	}
	return fmt.Sprintf("%.0f %s", bytes, units[0])
}

func signed(bytes float64) string {
	if bytes < 0 {
		return size(bytes)
	}
	return "+" + size(bytes)
}

func counted(count uint64, plural string) string {
	if count == 1 {
		return "1 " + strings.TrimSuffix(plural, "s")
	}
	return fmt.Sprintf("%d %s", count, plural)
}

func (e *entry) tilde() string {
	if e.IsEstimate {
		return "~"
	}
	return ""
}

func appendTotal(dst []byte, f *event.Finding, e *entry) []byte {
	dst = fmt.Appendf(dst, "%s/%d still holds %s%s that it gained in %v: %s/s\n",
		render.Printable(string(f.Comm)), f.PID, e.tilde(), size(float64(e.Bytes)), time.Duration(e.NS).Round(10*time.Millisecond), signed(e.Rate))
	if e.Resident == nil {
		return dst
	}
	dst = fmt.Appendf(dst, "resident memory: %s, or %s/s", signed(float64(e.Resident.Bytes)), signed(e.Resident.Rate))
	if unexplained := e.Resident.Rate - e.Rate; unexplained > e.Resident.Rate/10 && e.Resident.Rate > 0 {
		dst = fmt.Appendf(dst, ", of which %s/s is not explained", size(unexplained))
	}
	return append(dst, '\n')
}

func appendRow(dst []byte, e *entry, stack string) []byte {
	rate, amount := fmt.Sprintf("%+.1f/s", e.Rate), counted(e.Count, string(e.Kind))
	if e.Kind.isMemory() {
		rate, amount = signed(e.Rate)+"/s", e.tilde()+size(float64(e.Bytes))+" in "+e.tilde()+amount
	}
	if e.Samples > 0 {
		amount += fmt.Sprintf(" (%d seen)", e.Samples)
	}
	if e.Kind == kindPages {
		stack = touchedBy + " " + stack
	}
	if e.Example != "" {
		stack += "  such as " + render.Printable(string(e.Example))
	}
	return fmt.Appendf(dst, "%11s  %-24s  %s\n", rate, amount, stack)
}

func (r *report) appendJSON(dst []byte, f *event.Finding, e *entry) ([]byte, error) {
	example := e.Example
	e.Example = "" // it is written as all traced text is
	figures, err := json.Marshal(e)
	if err != nil {
		return dst, err
	}
	dst = append(dst, `{"type":"leaks",`...)
	if r.view.Clock.Node != "" {
		dst = append(render.AppendJSONString(append(dst, `"node":`...), r.view.Clock.Node), ',')
	}
	dst = render.AppendJSONString(fmt.Appendf(dst, `"pid":%d,"comm":`, f.PID), string(f.Comm))
	dst = append(append(dst, ','), figures[1:len(figures)-1]...)
	if example != "" {
		dst = render.AppendJSONString(append(dst, `,"example":`...), string(example))
	}
	if e.Kind != kindTotal {
		_, user := f.Stacks(r.view.Names)
		dst = render.AppendStackJSON(append(dst, `,"stack":`...), user)
	}
	return append(dst, "}\n"...), nil
}
