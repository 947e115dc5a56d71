package builtin

import (
	"math"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

var printing = []Builtin{
	{
		Name: "out", Signatures: sigs("void out(value, name = value, ...)"), MaxArgs: Many, Labels: true, Lower: out,
		Doc: "Sends one structured record. It takes any value: `args`, `retval`, a struct, a pointer, a tuple, a stack or a map. " +
			"Pointers are followed `--depth` levels, and flags and errors are shown by name. See [output](output.md).",
		Example: `tracepoint:syscalls:sys_enter_openat < out(args, cpu) >`,
	},
	{
		Name: "printf", Signatures: sigs("void printf(const string format, ...)"), MinArgs: 1, MaxArgs: Many, Lower: formatted(object.Printf),
		Doc: "Prints as C's `printf` does. `%s` takes any value that has a name or a shape, `%r`, `%rx` and `%rh` take a buffer, " +
			"and `%gr` takes GFP flags. `%d` keeps 32 bits, and the summary at exit counts the numbers that needed `%ld`.",
		Example: `begin { printf("%-4s|%5d|%x\n", "ab", -3, 255); exit() }`, Output: "ab  |   -3|ff\n",
	},
	{
		Name: "print", Signatures: sigs("void print(value)", "void print(@map, uint64 top, uint64 div)"), MinArgs: 1, MaxArgs: 3, Lower: printValue,
		Doc: "Prints a value, or a map as it is when user space gets to it. `top` keeps the greatest values, and `div` divides them. " +
			"`print(@m); clear(@m)` neither drops nor repeats an update.",
		Example: `begin { print((1, "a")); @m[1] = 30; @m[2] = 10; print(@m, 1, 10); clear(@m); exit() }`, Output: "(1, a)\n@m[1]: 3\n",
	},
	{
		Name: "warnf", Signatures: sigs("void warnf(const string format, ...)"), MinArgs: 1, MaxArgs: Many, Lower: formatted(object.Warnf),
		Doc:     "Prints a warning, with its place in the script, on standard error. `--no-warnings` hides it.",
		Example: `begin { warnf("%d is odd", 3); exit() }`,
	},
	{
		Name: "errorf", Signatures: sigs("void errorf(const string format, ...)"), MinArgs: 1, MaxArgs: Many, Lower: formatted(object.Errorf),
		Doc:     "Prints an error, with its place in the script, on standard error. The script goes on.",
		Example: `begin { errorf("%d is odd", 3); exit() }`,
	},
	{
		Name: "debugf", Signatures: sigs("void debugf(const string format, ...)"), MinArgs: 1, MaxArgs: Many, Lower: debugf,
		Doc: "Has the kernel print into its own trace buffer, `/sys/kernel/tracing/trace`, which it announces in its log. " +
			"It takes up to 12 numbers and strings, cuts a line at 1,024 bytes, and escapes nothing.",
		Example: `kprobe:vfs_open { debugf("opened by %s", comm) }`,
	},
	{
		Name: "cat", Signatures: sigs("void cat(const string format, ...)"), MinArgs: 1, MaxArgs: Many, Lower: formatted(object.Cat),
		Doc:     "Prints the file whose name the format gives, up to `max_cat_bytes`.",
		Example: `begin { cat("/proc/sys/kernel/%s", "ostype"); exit() }`, Output: "Linux\n",
	},
	{
		Name: "system", Signatures: sigs("void system(const string format, ...)"), MinArgs: 1, MaxArgs: Many, Unsafe: true, Lower: formatted(object.System),
		Doc:     "Runs a shell command and prints its output. Traced text that is formatted into it reaches the shell as data.",
		Example: `begin { system("echo %d", 6 * 7); exit() }`, Output: "42\n",
	},
	{
		Name: "join", Signatures: sigs("void join(char *array[], const string separator = \" \")"), MinArgs: 1, MaxArgs: 2, Lower: join,
		Doc:     "Prints an array of strings that a NULL ends, on one line. It marks a cut after 256 strings, 8 KiB, or a string of 1,024 bytes.",
		Example: `tracepoint:syscalls:sys_enter_execve { join(args.argv) }`,
	},
}

func emit(c Call, action object.Action, format string, values ...ir.Expr) *ir.Emit {
	if c.Program().Pinned {
		c.Fail(Whole, "", "a pinned iterator runs without ktrace, so it can only printf")
	}
	fields := make([]object.Field, len(values))
	for i, value := range values {
		if from, ok := value.(*ir.From); ok {
			fields[i].Owner, fields[i].Member = from.Owner, from.Member
		}
	}
	return &ir.Emit{Record: object.Record{Action: action, Span: c.Span(), Format: format, Fields: fields}, Values: values}
}

// byAddress leaves a value for the capture plan to read, by the running
// kernel's layout, and with a marker in its place if the read fails.
func byAddress(value ir.Expr) ir.Expr {
	at := ir.As(&ir.Type{Kind: ir.Marked, Mark: typetag.At, Elem: value.Type()}, ir.Address(value))
	if from, ok := value.(*ir.From); ok {
		return &ir.From{X: at, Owner: from.Owner, Member: from.Member}
	}
	return at
}

// printable gives a value the form in which it travels.
func printable(c Call, value ir.Expr, anyLoad bool) ir.Expr {
	if args, isArgs := value.(*ir.Arguments); isArgs && args.Locals {
		c.Program().Values = true
		return ir.C(&ir.Type{Kind: ir.Marked, Mark: typetag.Locals}, "locate.h", "kt_address_of({values})")
	} else if isArgs {
		return wholeArguments(c)
	}
	t := value.Type()
	load, isLoad := ir.Bare(value).(*ir.Load)
	if t.Kind == ir.Struct || isLoad && (t.Kind == ir.Array || anyLoad && t.IsScalar() && load.Bits == 0) {
		return byAddress(value)
	}
	return value
}

func out(c Call) ir.Expr {
	values := make([]ir.Expr, c.Len())
	for i := range values {
		values[i] = printable(c, c.ForRecord(i, true), true)
	}
	e := emit(c, object.Out, "", values...)
	seen := map[string]bool{}
	for i := range values {
		name := c.Label(i)
		if seen[name] {
			c.Fail(i, "give it a name of its own, as in out(x, again = x)", "%s is in this record twice", name)
		}
		seen[name], e.Record.Fields[i].Name = true, name
	}
	return e
}

func printValue(c Call) ir.Expr {
	value := c.ForRecord(0, false)
	if _, isMap := value.(*ir.MapGeneration); !isMap {
		if c.Len() > 1 {
			c.Fail(1, "", "top and div are only for printing a whole map")
		}
		return emit(c, object.Print, "", printable(c, value, false))
	}
	values := list(value, ir.Number(ir.Uint64, 0), ir.Number(ir.Uint64, 0))
	for i := 1; i < c.Len(); i++ {
		values[i] = ir.As(ir.Uint64, integer(c, i))
		if _, known := values[i].(*ir.Const); known {
			constant(c, i, 0, math.MaxInt64)
		}
	}
	return emit(c, object.PrintMap, "", values...)
}

func formatted(action object.Action) func(Call) ir.Expr {
	return func(c Call) ir.Expr {
		format := literal(c, 0)
		values := formatValues(c, format)
		if c.Program().Pinned && action == object.Printf {
			return kernelPrintf(c, "KT_SEQ_PRINTF", format, values)
		}
		for i, value := range values {
			values[i] = printable(c, value, false)
		}
		return emit(c, action, format, values...)
	}
}

func join(c Call) ir.Expr {
	const room = 9 << 10
	separator := " "
	if c.Len() == 2 {
		separator = literal(c, 1)
	}
	t := &ir.Type{Kind: ir.Marked, Mark: typetag.Argv, Size: room}
	return emit(c, object.Join, separator, codef(t, "argv.h", list(address(c, 0), ir.Faults(c.Span())), "kt_read_argv({dst}, %d, {0}, {1})", t.Words()))
}
