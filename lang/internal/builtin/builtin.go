// Package builtin is the language's library. Each builtin is one entry in a
// table: its name, its documentation, where it may be used, and how a call
// becomes a typed tree. What can be a macro is in prelude.kt instead.
package builtin

import (
	"slices"
	"strings"
	"sync"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

// Builtin is one name of the library.
type Builtin struct {
	// Name ends in N for a family such as arg0, arg1 and so on.
	Name       string
	Signatures []string
	Doc        string
	// Example is a script. With Output, which is what it prints, it is run as a test; else it is compiled.
	Example, Output string

	MinArgs, MaxArgs int
	Where            *Context
	Unsafe           bool
	// Labels is set if arguments may be given names.
	Labels bool
	// Lower is nil for a macro of the prelude.
	Lower func(Call) ir.Expr
	// Whole, if set, is the lowering for a value that goes straight into out().
	Whole func(Call) ir.Expr
}

// Exists reports whether a name is that of a builtin.
func Exists(name string) bool { return Lookup(name) != nil }

// Many is the MaxArgs of a builtin that takes any number of arguments.
const Many = 1000

// Context is a set of probe kinds.
type Context struct {
	Name   string
	Allows func(probe.Traits) bool
}

// Whole is the argument index that stands for the call itself.
const Whole = -1

// Call is one use of a builtin, and the checker's services. Arguments are checked when they are asked for.
type Call interface {
	Span() diag.Span
	Len() int
	// Number is the N of a name such as arg3.
	Number() int
	// Discarded reports whether nobody reads the result.
	Discarded() bool

	// Arg returns an argument's value.
	Arg(i int) ir.Expr
	// InPlace is Arg for a builtin that wants where a value is, not a copy of it.
	InPlace(i int) ir.Expr
	// ForRecord is InPlace, but gives a whole map or args as it is; with whole, also what has a Whole lowering.
	ForRecord(i int, whole bool) ir.Expr
	// OnCPU is InPlace for a per-CPU object. shift gives the address of the copy that is wanted.
	OnCPU(i int, shift func(address ir.Expr) ir.Expr) ir.Expr
	// AsText gives the text of a string of Go, Rust or C++, or of a pointer to one, and any other value as it is.
	AsText(e ir.Expr) ir.Expr
	// Word returns an argument that is a bare name, or "".
	Word(i int) string
	// Label returns the name given to an argument, or else its source text.
	Label(i int) string
	// Parameter returns the text of an argument that is $1 or $1 + n.
	Parameter(i int) (ir.Expr, bool)
	// Map returns an argument that must be a map, and the key written with it, if any.
	Map(i int) (m *ir.Map, key ir.Expr)
	IsMap(i int) bool
	// Key returns an argument as a key of m. An i past the end says that m has no keys.
	Key(m *ir.Map, i int) ir.Expr

	// Fail abandons the call with an error at an argument.
	Fail(i int, hint, format string, args ...any)
	// Unfit is Fail for what only some sites lack: a wildcard leaves those out.
	Unfit(hint, format string, args ...any)

	Program() *ir.Program
	// Site returns a site that the program is for, or nil if they are chosen at load.
	Site() *probe.Site
	// Signature returns the site's types, and makes the program depend on the one named. It may be nil.
	Signature(need string) *probe.Signature
	// Results reads those of a site whose signature has them.
	Results() ir.Expr
	// NeedFact makes the program depend on the site's answer to a question; see probe.Site.Fact.
	NeedFact(key string)
	// Early evaluates e once, before the predicate.
	Early(name string, e ir.Expr) ir.Expr
	// OutsideLoops evaluates e once, before the outermost loop that the call is in.
	OutsideLoops(e ir.Expr) ir.Expr
	// NameSize is the capacity of the names of the script's probes and functions.
	NameSize() int

	Config() *object.Config
	Finder() *find.Finder
	DeclareOption(option object.Option)
	KernelType(kind, name string) *ir.Type
	TypeOf(t btf.Type, signature *probe.Signature) *ir.Type
}

// Family is a section of the reference.
type Family struct {
	Title    string
	Builtins []Builtin
}

// Families returns the library, with the prelude's macros in their families.
func Families() []Family {
	families := []Family{
		{"Printing", printing}, {"Maps", mapFunctions}, {"Aggregates", aggregates}, {"Probe context", slices.Concat(context, currentCall)},
		{"Tasks and the system", tasks}, {"Time", clocks}, {"Strings and memory", stringFunctions}, {"Network", network},
		{"Stacks and symbols", symbols}, {"Names of numbers", numberNames}, {"Control", control}, {"Compile time", compileTime},
	}
	macros := preludeEntries()
	for i, family := range families {
		families[i].Builtins = slices.Concat(family.Builtins, macros[family.Title])
		slices.SortFunc(families[i].Builtins, func(a, b Builtin) int { return strings.Compare(a.Name, b.Name) })
	}
	return families
}

var byName = sync.OnceValue(func() map[string]*Builtin {
	table := map[string]*Builtin{}
	for _, family := range Families() {
		for i := range family.Builtins {
			table[family.Builtins[i].Name] = &family.Builtins[i]
		}
	}
	return table
})

// Lookup finds a builtin, or returns nil.
func Lookup(name string) *Builtin {
	if stem := strings.TrimRight(name, "0123456789"); stem != name {
		return byName()[stem+"N"]
	}
	if strings.HasSuffix(name, "N") {
		return nil
	}
	return byName()[name]
}

// Names yields every builtin's name.
func Names(yield func(string) bool) {
	for name := range byName() {
		if !yield(name) {
			return
		}
	}
}

// Unsupported says what to use in place of one of bpftrace's names that ktrace leaves out.
func Unsupported(name string) (hint string, is bool) {
	if strings.HasPrefix(name, "__builtin_") {
		return "it is one of bpftrace's private names: try " + strings.TrimPrefix(name, "__builtin_"), true
	}
	return "", false
}
