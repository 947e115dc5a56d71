package calls

import "strings"

// Edge says which end of a call a probe sees.
type Edge uint8

// The edges.
const (
	Instant Edge = iota
	Entry
	Return
)

// Call is what an entry probe and its return probe have in common.
type Call struct {
	// Name labels the slice.
	Name string
	// Place tells apart calls of one name, such as functions of two libraries.
	Place string
}

const inKernel = "kernel"

// tracepointPairs holds the ways in which the kernel names the two ends of something.
var tracepointPairs = []struct {
	suffix string
	edge   Edge
}{{"_enter", Entry}, {"_entry", Entry}, {"_exit", Return}, {"_begin", Entry}, {"_end", Return}}

// Classify tells from a probe's full name which end of which call it sees.
func Classify(probe string) (Call, Edge) {
	kind, target, _ := strings.Cut(probe, ":")
	place, name, _ := strings.Cut(target, ":")
	if name == "" {
		place, name = "", target
	}
	switch kind {
	case "kprobe", "fentry":
		return Call{name, inKernel}, Entry
	case "kretprobe", "fexit":
		return Call{name, inKernel}, Return
	case "uprobe":
		return Call{name, place}, Entry
	case "uretprobe":
		return Call{name, place}, Return
	case "tracepoint", "rawtracepoint":
		return classifyTracepoint(place, name)
	}
	return Call{}, Instant
}

func classifyTracepoint(group, name string) (Call, Edge) {
	if call, ok := strings.CutPrefix(name, "sys_enter_"); ok {
		return Call{call, group}, Entry
	}
	if call, ok := strings.CutPrefix(name, "sys_exit_"); ok {
		return Call{call, group}, Return
	}
	for _, pair := range tracepointPairs {
		if call, ok := strings.CutSuffix(name, pair.suffix); ok {
			return Call{call, group}, pair.edge
		}
	}
	return Call{}, Instant
}
