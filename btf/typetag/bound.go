package typetag

import (
	"strconv"
	"strings"

	"github.com/cilium/ebpf/btf"
)

// A Verb starts a tag in bound BTF, whose name is "@", the verb, and arguments
// after spaces. Bound BTF has no other typedefs.
type Verb string

// The verbs, with their arguments and the type that they are put on.
const (
	AsTagged   Verb = "mark"    // TAG TEXT, on bytes: a value of the language
	AsTuple    Verb = "tuple"   // on a struct
	AsBare     Verb = "bare"    // on a struct that only wraps its one member
	AsSize     Verb = "size"    // BYTES, on any type: it is stored in that many
	AsAbsent   Verb = "absent"  // REASON, on void
	AsStyle    Verb = "style"   // NAME, on an integer
	AsKnown    Verb = "known"   // NAME, on a struct that has a meaning
	AsString   Verb = "string"  // LIMIT, on a pointer
	AsArgv     Verb = "argv"    // LIMIT, on a pointer
	AsCounted  Verb = "counted" // LIMIT DISTANCE WIDTH, on a pointer whose length is in an integer nearby
	AsAt       Verb = "at"      // on a pointer that stands for its target
	AsArgs     Verb = "args"    // likewise, for a site's arguments
	AsDataLoc  Verb = "dataloc" // on a pointer to an empty array: a tracepoint's 4-byte locator
	AsIndirect Verb = "peek"    // ROLE OPERATIONS LABEL, on the type of a member that is none: see Indirect
	AsPartial  Verb = "partial" // on a struct of which members were left out
	AsCode     Verb = "code"    // CPU, on a word that may be an address in the kernel's code
	AsRelLoc   Verb = "relloc"  // like dataloc
	AsSwapped  Verb = "swapped" // on an integer that is big-endian
	AsFormat   Verb = "format"  // JSON, on a value that is shown by a printfmt.Format
	AsError    Verb = "error"   // on a Go interface whose type is error
	AsObject   Verb = "object"  // CPU, on a followed pointer whose target cannot be told from others of its kind
)

// Apply returns a type under a tag.
func Apply(t btf.Type, v Verb, arguments ...string) btf.Type {
	return &btf.Typedef{Name: strings.Join(append([]string{"@" + string(v)}, arguments...), " "), Type: t}
}

// ApplyNumbers is Apply for arguments that are numbers.
func ApplyNumbers(t btf.Type, v Verb, numbers ...int) btf.Type {
	arguments := make([]string, len(numbers))
	for i, n := range numbers {
		arguments[i] = strconv.Itoa(n)
	}
	return Apply(t, v, arguments...)
}

// ParseBound takes apart the name of a tag in bound BTF.
func ParseBound(name string) (v Verb, arguments string) {
	word, arguments, _ := strings.Cut(strings.TrimPrefix(name, "@"), " ")
	return Verb(word), arguments
}
