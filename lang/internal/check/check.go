// Package check gives a script its types and lowers it to the typed tree.
//
// A variable or map has one type, wide enough for every assignment to it, and
// may be read before the assignment that decides it. So the checker goes over
// the script again and again, building a new tree each time, until no type
// changes. Only the last pass's tree and errors count. Macros are expanded on
// the way, and builtins lower themselves.
package check

import (
	"slices"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/lang/internal/cdefs"
	"github.com/ktrace/ktrace/lang/internal/ir"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

// Limits on what a script expands to, all far above real use.
const (
	// MaxNodes bounds the expressions in a script after macros and unroll.
	MaxNodes      = 100_000
	MaxMacroDepth = 100
	MaxUnroll     = 100
	// MaxLoopDepth comes from the kernel's limit of 8 nested calls.
	MaxLoopDepth = 4

	maxWork   = 10 * MaxNodes
	maxErrors = 20
)

// Input is a parsed script, and what it is checked against.
type Input struct {
	Sources diag.Sources
	// Files has imported files before those that import them, so the script itself is last.
	Files []*syntax.File
	// Prelude parses the library's macros, and Walks those that go over the kernel's containers.
	Prelude     func() *syntax.File
	Walks       func() *syntax.File
	Definitions *cdefs.Set
	Finder      *find.Finder
	Getenv      func(string) string
	Parameters  []string
	// Portable leaves parameters and the kernel's enumerators to be bound at load.
	Portable bool
	// Foreign does the same with what differs between kinds of CPU.
	Foreign bool
	Unsafe  bool
}

type checker struct {
	Input
	config   object.Config
	settings map[string]string
	blocks   []*block
	nameSize int
	macros   map[string][]*syntax.Macro
	library  map[string][]*syntax.Macro

	// What inference has learnt, which lasts from pass to pass.
	maps       map[string]*mapState
	mapOrder   []*mapState
	vars       map[varKey]*varState
	expansions map[expansionKey]*expansion
	settled    map[comptimeKey]bool
	hoisted    map[*syntax.If][]string
	work       int

	pass
	place
}

// pass is what one go over the script finds.
type pass struct {
	errors, warnings diag.List
	changed          bool
	waits            []wait
	unsettled        []comptimeKey
	undecided        []*varState
	nodes            int
	// inferred counts reads of inferred types, and writes counts assignments to variables.
	inferred, writes int
	// looping counts loops, and the jumps that belong to one.
	looping int

	programs    []*ir.Program
	options     []object.Option
	assumptions []object.Assumption
	unsafe      []string
}

// place is where in the script the checker is.
type place struct {
	instance *instance
	scope    *scope
	loops    int
	// invariants holds what is to be evaluated before the outermost loop.
	invariants *[]*ir.Assign
	onCPU      *onCPU
	// dead is set in a branch that a constant rules out, which is checked only for the types that it gives to maps.
	dead bool
}

// Script checks a script. Its errors are a diag.List.
func Script(input Input) (script *ir.Script, warnings diag.List, err error) {
	c := &checker{
		Input: input, macros: map[string][]*syntax.Macro{}, maps: map[string]*mapState{}, vars: map[varKey]*varState{},
		expansions: map[expansionKey]*expansion{}, settled: map[comptimeKey]bool{}, hoisted: map[*syntax.If][]string{},
	}
	defer func() {
		if r := recover(); r != nil {
			limit, ours := r.(overLimit)
			if !ours {
				panic(r)
			}
			script, err = nil, diag.List{limit.Message}
		}
	}()
	if c.declarations(); len(c.errors) > 0 {
		return nil, nil, c.errors
	}
	for again := true; again; again = c.changed || len(c.errors) == 0 && c.unblock() {
		c.pass = pass{}
		for _, b := range c.blocks {
			c.block(b)
		}
	}
	if len(c.errors) == 0 {
		for _, w := range c.waits {
			c.report(w.message())
		}
	}
	if len(c.errors) > 0 {
		return nil, nil, c.errors
	}
	script = c.result()
	return script, c.warnings, nil
}

func (c *checker) result() *ir.Script {
	for _, v := range c.undecided {
		assumeZero(&v.Type)
	}
	slices.Sort(c.unsafe)
	script := &ir.Script{
		Config: c.config, Programs: c.programs, Kernel: c.Finder.Kernel(),
		Manifest: &object.Manifest{
			Version: object.Version, Sources: c.Sources, Config: c.settings,
			Options: c.options, Assumptions: c.assumptions, Unsafe: slices.Compact(c.unsafe),
		},
	}
	for _, b := range c.blocks {
		script.Manifest.Blocks = append(script.Manifest.Blocks, object.Block{Probes: b.probes})
	}
	for _, m := range c.mapOrder {
		if m.finish() {
			script.Maps = append(script.Maps, &m.Map)
		} else if m.Entries > 0 {
			c.warn(m.Span, "%s is declared but never assigned", m.Name)
		}
	}
	return script
}
