package probe

import "strings"

// DebugUse says how far a kprobe goes by the kernel's debug file. The compiler decides, since a program
// must be made to find values that are not in their usual places, and tells the runtime in the pattern's text.
type DebugUse int

// Each takes in those before it.
const (
	NoDebugFile DebugUse = iota
	// DebugNames is for a name that may have no symbol. A debug file that is installed is asked, and none is fetched.
	DebugNames
	// DebugValues is for a line, and for the values at an offset or in a function that BTF lacks.
	DebugValues
	// DebugInlined adds the copies and the inlined calls of a function that has a symbol.
	DebugInlined
)

// A script cannot write these, as a blank ends its probe.
var debugMarks = [...]string{DebugNames: " [names]", DebugValues: " [values]", DebugInlined: " [inlined]"}

// Mark returns a pattern's text such that Parse gives it this use.
func (use DebugUse) Mark(text string) string { return text + debugMarks[use] }

// CutDebugUse undoes Mark.
func CutDebugUse(marked string) (text string, use DebugUse) {
	for use = DebugNames; use <= DebugInlined; use++ {
		if text, found := strings.CutSuffix(marked, debugMarks[use]); found {
			return text, use
		}
	}
	return marked, NoDebugFile
}
