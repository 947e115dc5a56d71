// Package probe names the places where a script can run: the table of probe
// kinds, patterns as scripts write them, and the sites that patterns match.
//
// Other programs meet Kind and its Traits in an event's schema; the rest serves lang and trace.
package probe

import (
	"slices"
	"strings"
)

// Kind is a kind of probe, by its full name in the language.
type Kind string

// The probe kinds.
const (
	Begin         Kind = "begin"
	End           Kind = "end"
	Interval      Kind = "interval"
	Self          Kind = "self"
	Kprobe        Kind = "kprobe"
	Kretprobe     Kind = "kretprobe"
	Fentry        Kind = "fentry"
	Fexit         Kind = "fexit"
	Tracepoint    Kind = "tracepoint"
	RawTracepoint Kind = "rawtracepoint"
	Uprobe        Kind = "uprobe"
	Uretprobe     Kind = "uretprobe"
	USDT          Kind = "usdt"
	Profile       Kind = "profile"
	Software      Kind = "software"
	Hardware      Kind = "hardware"
	Watchpoint    Kind = "watchpoint"
	Iter          Kind = "iter"
	Test          Kind = "test"
	Bench         Kind = "bench"
)

// BenchRounds is how often a bench probe's program runs its action.
const BenchRounds = 1000

// Shape is what a probe's context holds. The compiler switches on it, never on the kind.
type Shape int

// The context shapes.
const (
	None      Shape = iota // nothing: ktrace itself runs the program
	Registers              // a function's registers
	Typed                  // a function's or raw tracepoint's arguments, without registers
	Record                 // a tracepoint's record
	Operands               // registers, and a note that says where each operand is
	Sample                 // the registers at a perf event
	Cursor                 // an iterator's current object
)

// Traits is one row of the table of kinds.
type Traits struct {
	Aliases []string
	Shape   Shape
	// Returns is set where the probe fires as a function returns.
	Returns bool
	// User is set where the probe fires in a program's own code.
	User bool
	// Function is set where the site is a function, so that it has a name.
	Function bool

	// Listed is set if a search of all probes shows this kind. One of User code is shown only for a given process.
	Listed bool
	// Forms is what a listing shows where the probes are not places to be found.
	Forms []string

	// usage is how the parts after the kind's name are written, and parse reads them.
	usage string
	parse func(p *parser, parts []string) error
}

var timerForms = []string{"hz:", "ms:", "s:", "us:"}

const timerUsage = ":1s, :ms:100 or :hz:99"

// kinds is the table. Beside its row, a kind needs a search in bpf/find and a mechanism in runtime/internal/kernel/attach.
var kinds = map[Kind]Traits{
	Begin: {Aliases: []string{"BEGIN"}, parse: parseBare},
	End:   {Aliases: []string{"END"}, parse: parseBare},
	Test:  {usage: ":name", parse: parseNamed},
	Bench: {usage: ":name", parse: parseNamed},
	Interval: {
		Aliases: []string{"i"},
		Listed:  true, Forms: timerForms, usage: timerUsage, parse: parseTimer,
	},
	Self: {
		Listed: true, Forms: []string{"signal:SIGHUP", "signal:SIGUSR1", "signal:SIGUSR2"}, usage: ":signal:SIGUSR1", parse: parseSelf,
	},
	Kprobe: {
		Aliases: []string{"k"}, Shape: Registers, Function: true,
		Listed: true, usage: "[:module]:function[+offset]", parse: parseKprobe,
	},
	Kretprobe: {
		Aliases: []string{"kr"}, Shape: Registers, Function: true, Returns: true,
		usage: "[:module]:function", parse: parseKprobe,
	},
	Fentry: {
		Aliases: []string{"f", "kfunc"}, Shape: Typed, Function: true,
		Listed: true, usage: "[:module]:function", parse: parseFentry,
	},
	Fexit: {
		Aliases: []string{"fr", "kretfunc"}, Shape: Typed, Function: true, Returns: true,
		usage: "[:module]:function", parse: parseFentry,
	},
	Tracepoint: {
		Aliases: []string{"t"}, Shape: Record,
		Listed: true, usage: ":category:event", parse: parseTracepoint,
	},
	RawTracepoint: {
		Aliases: []string{"rt"}, Shape: Typed,
		Listed: true, usage: "[:module]:event", parse: parseInModule,
	},
	Uprobe: {
		Aliases: []string{"u"}, Shape: Registers, Function: true, User: true,
		Listed: true, usage: ":program:function[+offset]", parse: parseUprobe,
	},
	Uretprobe: {
		Aliases: []string{"ur"}, Shape: Registers, Function: true, User: true, Returns: true,
		usage: ":program:function", parse: parseUprobe,
	},
	USDT: {
		Aliases: []string{"U"}, Shape: Operands, User: true,
		Listed: true, usage: ":program[:provider]:name", parse: parseUSDT,
	},
	Profile: {
		Aliases: []string{"p"}, Shape: Sample,
		Listed: true, Forms: timerForms, usage: timerUsage, parse: parseTimer,
	},
	Software: {
		Aliases: []string{"s"}, Shape: Sample,
		Listed: true, usage: ":event[:count]", parse: parseCounter,
	},
	Hardware: {
		Aliases: []string{"h"}, Shape: Sample,
		Listed: true, usage: ":event[:count]", parse: parseCounter,
	},
	Watchpoint: {
		Aliases: []string{"w"}, Shape: Sample,
		Listed: true, Forms: []string{"ADDRESS:LENGTH:rw", "ADDRESS:LENGTH:w", "ADDRESS:LENGTH:x"}, usage: ":address:length:mode", parse: parseWatchpoint,
	},
	Iter: {
		Aliases: []string{"it"}, Shape: Cursor,
		Listed: true, usage: ":task, :task_file or :task_vma, and then perhaps :pin", parse: parseIter,
	},
}

// Traits returns the kind's row of the table.
func (k Kind) Traits() Traits { return kinds[k] }

// LookupKind finds a kind by its full name or an alias. Case matters only
// where it tells two kinds apart, as with u and U.
func LookupKind(name string) (Kind, bool) {
	for _, spelling := range []string{name, strings.ToLower(name)} {
		for kind, traits := range kinds {
			if spelling == string(kind) || slices.Contains(traits.Aliases, spelling) {
				return kind, true
			}
		}
	}
	return "", false
}

// KindNames lists the full names of the kinds, sorted.
func KindNames() []string {
	names := make([]string, 0, len(kinds))
	for kind := range kinds {
		names = append(names, string(kind))
	}
	slices.Sort(names)
	return names
}
