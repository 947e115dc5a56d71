package recording

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ktrace/ktrace/runtime/event"
)

// Filter selects events. Each field that is set must be met, by any one of its
// values. Maps and the output of commands belong to no probe or process, so only
// the time range applies to them; messages and losses pass whatever is of their node.
type Filter struct {
	// Probes and Comms may hold the wildcards * and ?. A probe's pattern may
	// leave out leading parts, so "vfs_*" selects "kprobe:vfs_read".
	Probes, Comms []string
	PIDs          []uint32
	// Names adds to PIDs each process from the first time that one of its threads has such a name.
	Names []string
	// Nodes are patterns too, for the machines of a fleet.
	Nodes []string
	// The range includes Since, and ends before Until.
	Since, Until time.Time
}

// Selector returns a function that must see every event of one stream in order,
// and says which of them pass.
func (f Filter) Selector() func(event.Event) bool { return f.selector("") }

// selector takes the node of a stream that names none.
func (f Filter) selector(node string) func(event.Event) bool {
	nodes := wildcards("^", f.Nodes)
	onNode := len(f.Nodes) == 0 || nodes.MatchString(node)
	probes, comms := wildcards("(^|:)", f.Probes), wildcards("^", f.Comms)
	probeMatches := map[*event.Schema]bool{}
	var clock event.Clock
	var latest uint64
	inRange := func() bool {
		return (f.Since.IsZero() || !clock.Time(latest).Before(f.Since)) && (f.Until.IsZero() || clock.Time(latest).Before(f.Until))
	}
	fromProbe := func(schema *event.Schema) bool {
		matches, known := probeMatches[schema]
		if !known {
			matches = probes.MatchString(schema.Probe)
			probeMatches[schema] = matches
		}
		return matches
	}
	type process struct {
		node string
		pid  uint32
	}
	named := map[process]bool{}
	isChosen := func(pid uint32, comm []byte) bool {
		const longestComm = 15
		if slices.ContainsFunc(f.Names, func(name string) bool { return name[:min(len(name), longestComm)] == string(comm) }) {
			named[process{clock.Node, pid}] = true
		}
		isProcess := len(f.PIDs)+len(f.Names) == 0 || slices.Contains(f.PIDs, pid) || named[process{clock.Node, pid}]
		return isProcess && (len(f.Comms) == 0 || comms.Match(comm))
	}
	return func(e event.Event) bool {
		if changed, isClock := e.(*event.Clock); isClock {
			clock, onNode = *changed, len(f.Nodes) == 0 || nodes.MatchString(cmp.Or(changed.Node, node))
		}
		if !onNode {
			return false
		}
		switch e := e.(type) {
		case *event.Map:
			latest = e.Time
			return inRange()
		case *event.Finding:
			latest = e.Time
			return e.PID == 0 || isChosen(e.PID, []byte(e.Comm)) && inRange()
		case *event.Output:
			return inRange() // it has no time of its own
		case *event.Record:
			latest = e.Time()
			return isChosen(e.PID(), e.Comm()) && inRange() && (len(f.Probes) == 0 || fromProbe(e.Schema))
		}
		return true
	}
}

// wildcards makes an expression for texts in which one of the patterns runs from start to the end.
func wildcards(start string, patterns []string) *regexp.Regexp {
	choices := make([]string, len(patterns))
	for i, pattern := range patterns {
		quoted := regexp.QuoteMeta(string([]rune(pattern))) // the expression must be valid UTF-8
		choices[i] = strings.NewReplacer(`\\`, `\\`, `\*`, ".*", `\?`, ".").Replace(quoted)
	}
	return regexp.MustCompile("(?s)" + start + "(" + strings.Join(choices, "|") + ")$")
}
