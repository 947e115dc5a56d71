package cgen

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

const (
	// maxLines keeps a program within the million instructions that the verifier will look at. clang would take long to find that out.
	maxLines = 20_000
	// maxLoops leaves the rest of a program's 256 functions to its parts and to support code.
	maxLoops = 150
)

// generator writes one program.
type generator struct {
	*unit
	source *ir.Program
	entry  object.Program
	frame  string

	out    []line
	indent int
	origin origin
	names  map[string]int
	vars   map[*ir.Var]string
	// windows holds both ends of each print that a clear follows.
	windows map[*ir.MapGeneration]*window
	// openWindows counts those whose print has been written, and whose clear has not.
	openWindows int
	stamp       stamp

	// whole is the frame, and region the part of it for the statement at hand.
	whole, region *region
	needsScratch  bool
	// entryArgs is a pointer to the function's kept arguments, or 0.
	entryArgs string
	// copied is a pointer to where the copies of its consumed arguments are, if it can have any.
	copied string
	// values is a pointer to its locals or results.
	values string
	// returned is the flag by which a return leaves the loops around it.
	returned  string
	loopDepth int
	// jumps counts break, continue and return, and returns those of the last that are in loops.
	jumps, returns int
	// isLong is set if runs of statements become functions.
	isLong bool
	// functions counts the parts and the loops' bodies. Some of the parts are asides.
	functions, loops, outlined int
}

func (g *generator) printf(format string, args ...any) {
	const deepest = 20
	g.out = append(g.out, line{strings.Repeat("\t", min(g.indent, deepest)) + fmt.Sprintf(format, args...), g.origin})
}

// capture returns the lines that write emits, one level further in, and leaves the output as it was.
func (g *generator) capture(write func()) []line {
	saved := g.out
	g.out = nil
	g.indent++
	write()
	captured := g.out
	g.out = saved
	g.indent--
	return captured
}

// function adds a function to the file.
func (g *generator) function(heading string, body []line) {
	g.code = append(g.code, line{}, line{heading, g.origin}, line{"{", g.origin})
	g.code = append(append(g.code, body...), line{"}", g.origin})
}

func (g *generator) relocation(relocation object.Relocation) int {
	if !slices.Contains(g.entry.Relocations, relocation) {
		g.entry.Relocations = append(g.entry.Relocations, relocation)
	}
	return object.FirstRelocation + slices.Index(g.entry.Relocations, relocation)
}

// program returns its entry in the manifest, and how many lines the body has.
func (u *unit) program(source *ir.Program) (object.Program, int) {
	block := &u.manifest.Blocks[source.Block]
	name := fmt.Sprintf("%s_%d", source.Kind, u.serial("program"))
	whole := &region{}
	g := &generator{
		unit: u, source: source, frame: name + "_frame", origin: u.lines.origin(block.Probes[0].Span),
		names: map[string]int{}, vars: map[*ir.Var]string{}, windows: map[*ir.MapGeneration]*window{}, whole: whole, region: whole, entryArgs: "0", needsScratch: source.Loops || u.lessons.long[source],
		isLong: u.lessons.long[source],
		entry: object.Program{
			Name: "kt_" + name, Number: u.serials["program"] - 1, Kind: source.Kind, Needs: source.Needs, Registers: source.Registers,
			EntryArgs: source.EntryArgs, Loops: source.Loops, Stacks: source.Stacks,
			PairsCalls: source.PairsCalls, Locates: u.mayLocate(source.Kind) && (source.Arguments || source.Values),
		},
	}
	patterns := make([]string, len(block.Probes))
	for i, p := range block.Probes {
		patterns[i], _ = probe.CutDebugUse(p.Pattern)
	}
	u.code = append(u.code, line{}, line{text: heading(fmt.Sprintf("line %d: %s", g.origin.line, comment(strings.Join(patterns, ", "))))})

	before := len(u.code)
	body := g.capture(g.body)
	lines := len(body) + len(u.code) - before
	if lines > maxLines && !g.isLong {
		u.errorf(block.Probes[0].Span, "split the block in two, or use a for loop", "this block makes %d lines of C, and the limit for one BPF program is %d", lines, maxLines)
	}
	if g.loops > maxLoops {
		u.errorf(block.Probes[0].Span, "split the block in two", "this block has %d loops, and the limit is %d", g.loops, maxLoops)
	}
	size := whole.total()
	if size > maxFrame {
		u.errorf(block.Probes[0].Span, "use fewer or shorter strings, or split the block", "this block needs %d bytes for its values, and the limit is %d", size, maxFrame)
	}
	g.needsScratch = g.needsScratch || size > maxStackFrame
	g.declareFrame()
	g.function(fmt.Sprintf("KT_INLINE void %s(void *ctx, struct %s *f)", name, g.frame), body)
	g.function(fmt.Sprintf(`SEC("kprobe") int %s(void *ctx)`, g.entry.Name), g.capture(func() { g.entryPoint(name) }))
	block.Programs = append(block.Programs, g.entry)
	return g.entry, lines
}

// mayLocate reports whether values can be out of their usual places. That holds for all kprobes if it does for one, as blocks share their sites.
func (u *unit) mayLocate(kind probe.Kind) bool {
	usesDebugFile := func(p object.Probe) bool {
		_, use := probe.CutDebugUse(p.Pattern)
		return use != probe.NoDebugFile
	}
	return kind.Traits().User ||
		kind == probe.Kprobe && slices.ContainsFunc(u.manifest.Blocks, func(b object.Block) bool { return slices.ContainsFunc(b.Probes, usesDebugFile) })
}

func (g *generator) body() {
	for _, early := range g.source.Early {
		g.vars[early.Var] = g.temporary(early.Var.Type, early.Var.Name)
		g.store(g.vars[early.Var], early.Var.Type, early.Value)
	}
	g.gatherValues()
	if g.source.Loops {
		g.include("scratch.h")
		g.printf("struct kt_loop state = {ctx, f}, *%s = &state;", loopState)
	}
	if g.source.Loops || g.isLong {
		g.returned = g.reserve("u64", "returned", 8)
		g.printf("%s = 0;", g.returned)
	}
	g.effect(g.source.Body)
}

// gatherValues readies what the block reads of its function's own values.
func (g *generator) gatherValues() {
	faults := func() int { return g.counter(object.ReadFault, &g.manifest.Blocks[g.source.Block].Probes[0].Span, "") }
	header, kept := "args_entry.h", "kt_entry_args"
	if g.source.Kind == probe.Uretprobe {
		header, kept = "user_return.h", "kt_call_args"
		g.include(header)
		g.counter(object.ReturnTooDeep, nil, "")
	}
	switch {
	case g.source.EntryArgs:
		g.include(header)
		g.entryArgs = "&" + g.work("struct kt_area")
		lacking := fmt.Sprintf("!%s(ctx, %s)", kept, g.entryArgs)
		if g.lessons.consuming[g.source] {
			g.copied = g.reserve("struct { struct kt_copied all[2 * KT_MAX_CONSUMED]; }", "copied", 2*probe.MaxConsumed*24) + ".all"
			lacking += fmt.Sprintf(" || !kt_find_consumed(ctx, %s)", g.copied)
		}
		g.printf("if (%s) {", lacking)
		g.printf("\tkt_count(%d);", g.counter(object.NoEntryArgs, nil, ""))
		g.printf("\treturn;")
		g.printf("}")
	case g.source.Arguments && g.entry.Locates:
		g.include("locate.h")
		area := "&" + g.work("struct kt_area")
		g.printf("kt_locate_args(ctx, %s, %d);", area, faults())
		g.entryArgs = "KT_LOCATED(" + area + ")"
	}
	if g.source.Values {
		g.include("locate.h")
		g.values = "&" + g.work("struct kt_values")
		g.printf("kt_locate_values(ctx, %s, %d);", g.values, faults())
	}
}

func (g *generator) declareFrame() {
	var c strings.Builder
	fmt.Fprintf(&c, "struct %s {\n", g.frame)
	if g.needsScratch {
		c.WriteString("\tu64 busy;\n")
		g.frames = append(g.frames, g.frame)
	}
	g.whole.write(&c, "\t")
	g.declarations = append(g.declarations, c.String()+"};\n")
}

func (g *generator) entryPoint(body string) {
	// A tracepoint's program that returns 0 hides the event from perf's other users.
	done := "return 0;"
	if g.source.Kind.Traits().Shape == probe.Record {
		done = "return 1;"
	}
	if first := g.source.Prologue; first != nil {
		g.include(first.Header)
		g.printf("%s;", first.Code)
	}
	shape := g.source.Kind.Traits().Shape
	inTask := shape != probe.None && shape != probe.Cursor
	if inTask {
		g.include("follow.h")
	}
	switch {
	case g.source.Kind == probe.Begin || g.source.Kind == probe.End || g.source.Pinned:
	case !inTask || g.source.AnyTask:
		g.printf("if (kt_state != KT_LIVE)")
		g.printf("\t%s", done)
	default:
		g.printf("if (!kt_wanted())")
		g.printf("\t%s", done)
	}
	if inTask {
		g.printf("if (!%s[%d])", object.VarFired, g.entry.Number)
		g.printf("\t%s[%d] = 1;", object.VarFired, g.entry.Number)
	}
	if !g.needsScratch {
		g.printf("struct %s frame = {};", g.frame)
		g.printf("%s(ctx, &frame);", body)
		g.printf("%s", done)
		return
	}
	g.include("scratch.h")
	g.printf("struct %s *frame = kt_claim(&%s);", g.frame, object.MapScratch)
	g.printf("if (!frame) {")
	g.printf("\tkt_count(%d);", g.counter(object.NoScratch, nil, ""))
	g.printf("\t%s", done)
	g.printf("}")
	g.printf("%s(ctx, frame);", body)
	g.printf("kt_release(frame);")
	g.printf("%s", done)
}
