// Package probe names the places where a script can run: the table of probe
// kinds, patterns as scripts write them, and the sites that patterns match.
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
)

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
}

var kinds = map[Kind]Traits{
	Begin:         {Aliases: []string{"BEGIN"}},
	End:           {Aliases: []string{"END"}},
	Interval:      {Aliases: []string{"i"}},
	Self:          {},
	Kprobe:        {Aliases: []string{"k"}, Shape: Registers, Function: true},
	Kretprobe:     {Aliases: []string{"kr"}, Shape: Registers, Function: true, Returns: true},
	Fentry:        {Aliases: []string{"f", "kfunc"}, Shape: Typed, Function: true},
	Fexit:         {Aliases: []string{"fr", "kretfunc"}, Shape: Typed, Function: true, Returns: true},
	Tracepoint:    {Aliases: []string{"t"}, Shape: Record},
	RawTracepoint: {Aliases: []string{"rt"}, Shape: Typed},
	Uprobe:        {Aliases: []string{"u"}, Shape: Registers, Function: true, User: true},
	Uretprobe:     {Aliases: []string{"ur"}, Shape: Registers, Function: true, User: true, Returns: true},
	USDT:          {Aliases: []string{"U"}, Shape: Operands, User: true},
	Profile:       {Aliases: []string{"p"}, Shape: Sample},
	Software:      {Aliases: []string{"s"}, Shape: Sample},
	Hardware:      {Aliases: []string{"h"}, Shape: Sample},
	Watchpoint:    {Aliases: []string{"w"}, Shape: Sample},
	Iter:          {Aliases: []string{"it"}, Shape: Cursor},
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
