package decode

import (
	"strconv"
	"strings"

	"github.com/cilium/ebpf/btf"
)

// A note is a typedef in bound BTF that says what the type under it means. Its
// name is "@", a verb, and arguments after spaces. Bound BTF has no other
// typedefs. Recordings keep notes, so none may change its meaning.
type verb string

// The verbs, with their arguments and the type that they are put on.
const (
	noteMark    verb = "mark"    // MARKER TEXT, on bytes: a value of the language
	noteTuple   verb = "tuple"   // on a struct
	noteBare    verb = "bare"    // on a struct that only wraps its one member
	noteSize    verb = "size"    // BYTES, on any type: it is stored in that many
	noteAbsent  verb = "absent"  // REASON, on void
	noteStyle   verb = "style"   // NAME, on an integer
	noteKnown   verb = "known"   // NAME, on a struct that has a meaning
	noteString  verb = "string"  // LIMIT, on a pointer
	noteArgv    verb = "argv"    // LIMIT, on a pointer
	noteCounted verb = "counted" // LIMIT DISTANCE WIDTH, on a pointer whose length is in an integer nearby
	noteAt      verb = "at"      // on a pointer that stands for its target
	noteArgs    verb = "args"    // likewise, for a site's arguments
	noteDataLoc verb = "dataloc" // on a pointer to an empty array: a tracepoint's 4-byte locator
	notePeek    verb = "peek"    // ROLE OPERATIONS LABEL, on the type of a member that is none: see peek.go
	notePartial verb = "partial" // on a struct of which members were left out
	noteCode    verb = "code"    // CPU, on a word that may be an address in the kernel's code
	noteRelLoc  verb = "relloc"  // likewise
	noteSwapped verb = "swapped" // on an integer that is big-endian
	noteFormat  verb = "format"  // JSON, on a value that is shown by a printfmt.Format
	noteError   verb = "error"   // on a Go interface whose type is error
	noteObject  verb = "object"  // CPU, on a followed pointer whose target cannot be told from others of its kind
)

func note(t btf.Type, v verb, arguments ...string) btf.Type {
	return &btf.Typedef{Name: strings.Join(append([]string{"@" + string(v)}, arguments...), " "), Type: t}
}

func noteNumbers(t btf.Type, v verb, numbers ...int) btf.Type {
	arguments := make([]string, len(numbers))
	for i, n := range numbers {
		arguments[i] = strconv.Itoa(n)
	}
	return note(t, v, arguments...)
}

func parseNote(name string) (v verb, arguments string) {
	word, arguments, _ := strings.Cut(strings.TrimPrefix(name, "@"), " ")
	return verb(word), arguments
}
